//! A token bucket.

use std::time::Duration;

use tokio::time::Instant;

/// Allows a burst, then one action in each interval.
#[derive(Clone, Copy)]
pub(super) struct Rate {
    pub(super) interval: Duration,
    pub(super) burst: u32,
}

/// Kept as the time at which it will be full again.
pub(super) struct Bucket(Instant);

impl Bucket {
    pub(super) fn full() -> Self {
        Self(Instant::now())
    }

    /// Takes a token, or says how long it is until there is one.
    pub(super) fn take(&mut self, rate: Rate) -> Result<(), Duration> {
        let now = Instant::now();
        let full_at = self.0.max(now) + rate.interval;
        let wait = (full_at - now).saturating_sub(rate.interval * rate.burst.max(1));
        if !wait.is_zero() {
            return Err(wait);
        }
        self.0 = full_at;
        Ok(())
    }
}
