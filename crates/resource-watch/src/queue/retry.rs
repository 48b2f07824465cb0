//! How soon, and how often, failed keys are tried again.

use std::time::Duration;

use podwright_core::backoff::Backoff;

/// When a [`WorkQueue`](crate::WorkQueue) retries.
///
/// By default a key waits 100 ms, doubling to 5 min, and all keys together retry 10 times a
/// second, after a burst of 100.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Retry {
    backoff: Backoff,
    /// Between two retries, once the burst is spent.
    pub(super) interval: Duration,
    pub(super) burst: u32,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            backoff: Backoff { first: Duration::from_millis(100), max: Duration::from_secs(300) },
            interval: Duration::from_millis(100),
            burst: 100,
        }
    }
}

impl Retry {
    /// A key waits `first` after its first failure, and twice as long after each further one, up
    /// to `longest`. Up to a quarter is added at random, so that nodes do not retry in step.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { backoff: Backoff { first, max: longest }, ..self }
    }

    /// Limits the retries of all keys together. Zero counts as one.
    pub fn rate(self, per_second: u32, burst: u32) -> Self {
        Self { interval: Duration::from_secs(1) / per_second.max(1), burst: burst.max(1), ..self }
    }

    pub(super) fn wait(&self, earlier_failures: u32) -> Duration {
        jittered(self.backoff.after(earlier_failures.saturating_add(1)))
    }
}

/// `wait` and up to a quarter more.
pub(crate) fn jittered(wait: Duration) -> Duration {
    wait.saturating_add((wait / 4).mul_f64(fastrand::f64()))
}
