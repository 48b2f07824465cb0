//! Durations run on the monotonic clock. The wall clock only labels what happened.

use std::{fmt::Display, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use podwright_core::backoff::Backoff;
use tokio::time::Instant;

/// For calls to a runtime that is away.
pub(crate) const RUNTIME_BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(100), max: Duration::from_secs(2) };

/// One moment, on both clocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub(crate) instant: Instant,
    pub(crate) wall: Timestamp,
}

impl Now {
    pub(crate) fn read() -> Self {
        #[cfg(not(test))]
        let wall = Timestamp::now();
        #[cfg(test)]
        let wall = crate::simulation::clock::wall();
        Self { instant: Instant::now(), wall }
    }

    /// Moves a past wall time to the monotonic clock. Do it once, so that a later jump of the wall
    /// clock changes nothing.
    pub(crate) fn instant_of(self, past: Option<Timestamp>) -> Instant {
        let age = past.and_then(|past| Duration::try_from(self.wall.duration_since(past)).ok());
        self.instant.checked_sub(age.unwrap_or_default()).unwrap_or(self.instant)
    }

    /// Whether the wall clock was set between `earlier` and now.
    pub(crate) fn has_jumped_since(self, earlier: Self) -> bool {
        let by_wall = self.wall.duration_since(earlier.wall).as_secs_f64();
        (by_wall - (self.instant - earlier.instant).as_secs_f64()).abs() > 1.0
    }
}

/// A time as the API server gives it back: in whole seconds.
pub(crate) fn api_time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

/// Sleeps until `deadline`, or for ever, with no timer, if there is none.
pub(crate) async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// Tries until it succeeds. Only the first failure is logged.
pub(crate) async fn retry<T, E: Display, F: Future<Output = Result<T, E>>>(
    backoff: Backoff,
    complaint: &str,
    attempt: impl Fn() -> F,
) -> T {
    let mut failures = 0_u32;
    loop {
        match attempt().await {
            Ok(done) => return done,
            Err(error) if failures == 0 => tracing::warn!("{complaint}: {error}"),
            Err(_) => {}
        }
        failures = failures.saturating_add(1);
        tokio::time::sleep(backoff.after(failures)).await;
    }
}

#[cfg(test)]
mod tests {
    use podwright_core::duration::seconds;

    use super::*;

    #[test]
    fn a_time_in_the_future_counts_as_now() {
        let now = Now::read();
        assert_eq!(now.instant_of(Some(Timestamp::MAX)), now.instant);
        assert_eq!(now.instant_of(Some(now.wall - seconds(5))), now.instant - seconds(5));
    }
}
