//! Durations run on the monotonic clock. The wall clock only labels what happened.

use std::time::Duration;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use tokio::time::Instant;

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

/// A pod's count of seconds, in a range that can safely be added to an instant.
pub(crate) fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().clamp(0, u32::MAX.into()).unsigned_abs())
}

/// A wait that doubles with each failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) max: Duration,
}

impl Backoff {
    /// For calls to a runtime that is away.
    pub(crate) const RUNTIME: Self =
        Self { first: Duration::from_millis(100), max: Duration::from_secs(2) };

    pub(crate) const fn from_secs(first: u64, max: u64) -> Self {
        Self { first: Duration::from_secs(first), max: Duration::from_secs(max) }
    }

    pub(crate) fn after(self, failures: u32) -> Duration {
        match failures.checked_sub(1) {
            None => Duration::ZERO,
            Some(doublings) => {
                self.first.saturating_mul(2_u32.saturating_pow(doublings)).min(self.max)
            }
        }
    }
}

/// A duration as the kubelet's messages print it, such as `1m20s` or `235ms`.
pub(crate) fn go_format(duration: Duration) -> String {
    let (minutes, millis) = (duration.as_secs() / 60, duration.as_millis() % 60_000);
    let seconds = millis as f64 / 1000.0;
    match minutes {
        0 if (1..1000).contains(&millis) => format!("{millis}ms"),
        0 => format!("{seconds}s"),
        1..60 => format!("{minutes}m{seconds}s"),
        _ => format!("{}h{}m{seconds}s", minutes / 60, minutes % 60),
    }
}

/// Sleeps until `deadline`, or for ever, with no timer, if there is none.
pub(crate) async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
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

    #[test]
    fn durations_read_like_the_kubelets() {
        let texts = [235, 1500, 10_000, 80_000, 300_000]
            .map(|millis| go_format(Duration::from_millis(millis)));
        assert_eq!(texts, ["235ms", "1.5s", "10s", "1m20s", "5m0s"]);
    }

    #[test]
    fn a_time_in_the_future_counts_as_now() {
        let now = Now::read();
        assert_eq!(now.instant_of(Some(Timestamp::MAX)), now.instant);
        assert_eq!(now.instant_of(Some(now.wall - seconds(5))), now.instant - seconds(5));
    }
}
