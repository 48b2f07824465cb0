//! How long something has taken, as Prometheus counts it.

use std::time::Duration;

/// Durations, counted by the bounds that they stay within.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Histogram {
    /// How many there have been.
    pub count: u64,
    /// All of them together.
    pub sum: Duration,
    /// Each bound in seconds, and how many took no longer.
    pub buckets: Vec<(f64, u64)>,
}

impl Histogram {
    /// An empty one with these rising bounds, in seconds.
    pub fn new(bounds: impl IntoIterator<Item = f64>) -> Self {
        Self { buckets: bounds.into_iter().map(|bound| (bound, 0)).collect(), ..Self::default() }
    }

    /// Counts one duration.
    pub fn record(&mut self, took: Duration) {
        self.count += 1;
        self.sum = self.sum.saturating_add(took);
        for (bound, count) in &mut self.buckets {
            *count += u64::from(took.as_secs_f64() <= *bound);
        }
    }
}
