//! A probe's time-out, which does not count the time for which the agent itself stood still.

use std::{pin::pin, time::Duration};

use tokio::time::{Instant, timeout};

/// Time is spent in slices, and one that ends late costs no more than the others.
const SLICE: Duration = Duration::from_millis(100);
/// A slice that takes this long was not merely late.
const STALL: Duration = Duration::from_millis(500);

pub(super) struct Timer {
    pub(super) limit: Duration,
    spent: Duration,
    pub(super) was_held_up: bool,
}

impl Timer {
    pub(super) fn new(limit: Duration) -> Self {
        Self { limit, spent: Duration::ZERO, was_held_up: false }
    }

    /// `None` if the time that is left runs out first.
    pub(super) async fn within<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        while self.spent < self.limit {
            let began = Instant::now();
            let result = timeout(SLICE, &mut work).await;
            self.spent += began.elapsed().min(SLICE);
            self.was_held_up |= began.elapsed() > STALL;
            if let Ok(done) = result {
                return Some(done);
            }
        }
        None
    }
}
