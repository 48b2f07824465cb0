//! When to try again.

use std::time::Duration;

use podwright_core::{error::chain, text::printable};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::error::{Error, Result};
use crate::certificates::CertificateError;

const SECOND: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(32);
/// Between requests that leave an object behind in the cluster.
const LONGEST_REQUEST_PAUSE: Duration = Duration::from_secs(15 * 60);
const REMINDER_PERIOD: Duration = Duration::from_secs(300);

/// Keeps a job that fails, or whose result is never good enough, from flooding the cluster or the log.
pub(super) struct RequestBackoff {
    job: &'static str,
    pause: Duration,
    last_pause: Instant,
    last_line: Option<(Instant, String)>,
}

impl RequestBackoff {
    /// `job` completes the sentence "cannot ...".
    pub(super) fn new(job: &'static str) -> Self {
        Self { job, pause: SECOND, last_pause: Instant::now(), last_line: None }
    }

    /// Logs a failure, and waits: twice as long as last time, unless that was long ago.
    pub(super) async fn after(&mut self, outcome: Result<()>) {
        if self.last_pause.elapsed() > LONGEST_REQUEST_PAUSE {
            self.pause = SECOND;
        }
        let longest = match &outcome {
            Err(error) if left_no_request(error) => LONGEST_PAUSE,
            _ => LONGEST_REQUEST_PAUSE,
        };
        match outcome {
            Ok(()) => {}
            // These already tell their cause, and bound its length.
            Err(error @ (Error::Request(_) | Error::NotAccepted { .. })) => {
                self.log(printable(&error.to_string()))
            }
            Err(error) => self.log(printable(&chain(&error))),
        }
        let pause = self.pause.min(longest);
        sleep(pause).await;
        (self.pause, self.last_pause) = (pause * 2, Instant::now());
    }

    fn log(&mut self, why: String) {
        let last = self.last_line.as_ref();
        if !last.is_some_and(|(at, line)| *line == why && at.elapsed() < REMINDER_PERIOD) {
            warn!("cannot {}, and will keep trying: {why}", self.job);
            self.last_line = Some((Instant::now(), why));
        }
    }
}

fn left_no_request(error: &Error) -> bool {
    matches!(
        error,
        Error::Request(CertificateError::Unauthorized(_) | CertificateError::Unavailable(_))
            | Error::BootstrapClient(_)
            | Error::NotAccepted { .. }
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn pauses(backoff: &mut RequestBackoff, outcome: impl Fn() -> Result<()>) -> Vec<u64> {
        let mut pauses = Vec::new();
        for _ in 0..12 {
            let start = Instant::now();
            backoff.after(outcome()).await;
            pauses.push(start.elapsed().as_secs());
        }
        pauses
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_is_retried_soon_and_requests_do_not_pile_up() {
        let mut backoff = RequestBackoff::new("test");
        let away = || Err(CertificateError::Unavailable("away".into()).into());
        assert_eq!(pauses(&mut backoff, away).await[..8], [1, 2, 4, 8, 16, 32, 32, 32]);
        let denied = || Err(CertificateError::Denied("no".into()).into());
        assert_eq!(pauses(&mut backoff, denied).await[11], 900);
        // As when the clock is so far ahead that each new certificate is due at once.
        assert_eq!(pauses(&mut backoff, || Ok(())).await[0], 900);
        sleep(SECOND * 3600).await;
        assert_eq!(pauses(&mut backoff, || Ok(())).await[0], 1);
    }
}
