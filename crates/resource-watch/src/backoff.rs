//! How long to wait before the next attempt.

use std::time::Duration;

use podwright_core::backoff;

use crate::error::{ErrorKind, RequestError};

const FIRST: Duration = Duration::from_millis(500);
/// A 403 just after a pod is bound is the node authorizer catching up, which takes milliseconds.
const FIRST_IF_FORBIDDEN: Duration = Duration::from_millis(25);
const LONGEST: Duration = Duration::from_secs(20);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

/// Doubles with each failure, and spreads each wait from half to one and a half times its length.
#[derive(Default)]
pub(crate) struct Backoff {
    pub(crate) failures: u32,
}

impl Backoff {
    pub(crate) fn after(&mut self, failure: &RequestError) -> Duration {
        let first = if failure.kind == ErrorKind::Forbidden { FIRST_IF_FORBIDDEN } else { FIRST };
        self.failures = self.failures.saturating_add(1);
        let own = backoff::Backoff { first, max: LONGEST }.after(self.failures);
        // A server gives all its clients the same Retry-After, so that is spread too.
        let asked = failure.retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
        let spread = fastrand::f64();
        own.mul_f64(0.5 + spread).max(asked.mul_f64(1.0 + spread))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn five_thousand_nodes_do_not_return_in_step() {
        fastrand::seed(1);
        for retry_after in [None, Some(Duration::from_secs(1))] {
            let mut failure = RequestError::new(ErrorKind::Throttled, "");
            failure.retry_after = retry_after;
            let mut per_tenth_of_a_second = [0; 20];
            for _ in 0..5000 {
                let wait = Backoff::default().after(&failure);
                assert!(wait >= retry_after.unwrap_or(FIRST / 2));
                per_tenth_of_a_second[wait.as_millis() as usize / 100] += 1;
            }
            assert!(per_tenth_of_a_second.iter().all(|&n| n < 1200), "{per_tenth_of_a_second:?}");
        }
    }

    #[test]
    fn a_403_is_retried_quickly_at_first_and_slowly_in_the_end() {
        let (mut backoff, failure) =
            (Backoff::default(), RequestError::new(ErrorKind::Forbidden, ""));
        let waits: Vec<_> = (0..100).map(|_| backoff.after(&failure)).collect();
        assert!(waits[..3].iter().sum::<Duration>() < Duration::from_millis(300));
        assert!(waits[10..].iter().all(|wait| (10..30).contains(&wait.as_secs())));
    }

    #[test]
    fn an_absurd_retry_after_is_capped() {
        let mut failure = RequestError::new(ErrorKind::Throttled, "");
        failure.retry_after = Some(Duration::from_secs(u64::MAX));
        assert!(Backoff::default().after(&failure) <= LONGEST_RETRY_AFTER * 2);
    }
}
