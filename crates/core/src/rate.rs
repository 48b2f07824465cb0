//! A token bucket.

use std::time::{Duration, Instant};

/// Allows a burst, then one action in each interval.
#[derive(Clone, Copy, Debug)]
pub struct Rate {
    /// The time in which a token is gained. Zero sets no limit.
    pub interval: Duration,
    /// How many tokens can be saved up.
    pub burst: u32,
}

/// It starts full, and is kept as the time at which it will be full again.
#[derive(Debug, Default)]
pub struct Bucket(Option<Instant>);

impl Bucket {
    /// Takes a token, or says how long it is until there is one.
    pub fn take(&mut self, rate: Rate, now: Instant) -> Result<(), Duration> {
        let full_at = self.0.unwrap_or(now).max(now) + rate.interval;
        let wait = (full_at - now).saturating_sub(rate.interval * rate.burst.max(1));
        if !wait.is_zero() {
            return Err(wait);
        }
        self.0 = Some(full_at);
        Ok(())
    }
}
