//! How long to wait before the next try.

use std::time::Duration;

/// A wait that doubles with each failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    /// The wait after the first failure.
    pub first: Duration,
    /// The longest wait.
    pub max: Duration,
}

impl Backoff {
    /// From `first` seconds up to `max`.
    pub const fn from_secs(first: u64, max: u64) -> Self {
        Self { first: Duration::from_secs(first), max: Duration::from_secs(max) }
    }

    /// The wait after so many failures in a row.
    pub fn after(self, failures: u32) -> Duration {
        match failures.checked_sub(1) {
            None => Duration::ZERO,
            Some(doublings) => {
                self.first.saturating_mul(2_u32.saturating_pow(doublings)).min(self.max)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_cap() {
        let waits = [0, 1, 2, 3, 5, 6, u32::MAX]
            .map(|failures| Backoff::from_secs(10, 300).after(failures).as_secs());
        assert_eq!(waits, [0, 10, 20, 40, 160, 300, 300]);
    }
}
