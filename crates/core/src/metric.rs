//! Counters, gauges and histograms that the code which records them owns. There is no registry.
//!
//! The client crates write only OpenMetrics, which has no counter named as `kubelet_evictions` is.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::{histogram::Histogram, sync::lock};

/// The buckets of Prometheus's clients, in seconds.
pub const DEFAULT_BOUNDS: &[f64] = &[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10.];

/// Further combinations of labels are not recorded.
const MAX_SERIES: usize = 1024;

/// The type of a metric.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    /// It only grows.
    Counter,
    /// It goes up and down.
    Gauge,
    /// Durations, counted by these rising bounds in seconds.
    Histogram(&'static [f64]),
}

/// A metric, with a series for each combination of its labels' values that has been recorded.
///
/// ```
/// use podwright_core::metric::{Metric, Type};
///
/// let calls = Metric::new("calls_total", Type::Counter, &["code"], "Calls, by their answer");
/// calls.add(&["200"], 1.0);
/// assert_eq!(calls.get(&["200"]).map(|series| series.value), Some(1.0));
/// ```
#[derive(Debug)]
pub struct Metric {
    /// As Prometheus sees it.
    pub name: &'static str,
    /// Its type.
    pub kind: Type,
    /// The names of its labels. Values are given in this order.
    pub labels: &'static [&'static str],
    /// What it measures, in one line.
    pub help: &'static str,
    series: Mutex<Vec<Series>>,
}

/// What has been recorded for one combination of labels.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Series {
    /// The labels' values.
    pub labels: Vec<String>,
    /// Of a counter or a gauge.
    pub value: f64,
    /// Of a histogram.
    pub durations: Histogram,
}

impl Metric {
    /// A metric with no series yet.
    pub const fn new(
        name: &'static str,
        kind: Type,
        labels: &'static [&'static str],
        help: &'static str,
    ) -> Self {
        Self { name, kind, labels, help, series: Mutex::new(Vec::new()) }
    }

    /// Shows this series before anything is recorded, so that `rate()` sees its first step.
    #[must_use]
    pub fn with_zero(self, labels: &[&str]) -> Self {
        self.update(labels, &|_| ());
        self
    }

    /// Adds to a counter.
    pub fn add(&self, labels: &[&str], amount: f64) {
        self.update(labels, &|series| series.value += amount);
    }

    /// Sets a gauge.
    pub fn set(&self, labels: &[&str], value: f64) {
        self.update(labels, &|series| series.value = value);
    }

    /// Counts a duration in a histogram.
    pub fn observe(&self, labels: &[&str], took: Duration) {
        self.update(labels, &|series| series.durations.record(took));
    }

    /// Observes the time from now until the result is dropped.
    pub fn timer<'a>(&'a self, labels: &'a [&'a str]) -> Timer<'a> {
        Timer { metric: self, labels, began: Instant::now() }
    }

    /// The series with these labels.
    pub fn get(&self, labels: &[&str]) -> Option<Series> {
        lock(&self.series).iter().find(|series| series.labels == labels).cloned()
    }

    /// Shows each series to `read`, which must not record in this metric.
    pub fn for_each(&self, read: impl FnMut(&Series)) {
        lock(&self.series).iter().for_each(read);
    }

    fn update(&self, labels: &[&str], change: &dyn Fn(&mut Series)) {
        debug_assert_eq!(labels.len(), self.labels.len(), "{}", self.name);
        let mut all = lock(&self.series);
        if let Some(series) = all.iter_mut().find(|series| series.labels == labels) {
            change(series);
        } else if all.len() < MAX_SERIES {
            let bounds = if let Type::Histogram(bounds) = self.kind { bounds } else { &[] };
            let mut series = Series {
                labels: labels.iter().map(|label| label.to_string()).collect(),
                value: 0.0,
                durations: Histogram::new(bounds.iter().copied()),
            };
            change(&mut series);
            // Each pod has metrics of its own, and most of them have one series.
            all.reserve_exact(1);
            all.push(series);
        }
    }
}

/// See [`Metric::timer`].
#[derive(Debug)]
#[must_use]
pub struct Timer<'a> {
    metric: &'a Metric,
    labels: &'a [&'a str],
    began: Instant,
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.metric.observe(self.labels, self.began.elapsed());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_only_known_series_are_recorded() {
        let calls = Metric::new("calls", Type::Histogram(&[1.0]), &["code"], "");
        for code in (0..=MAX_SERIES).chain([0]) {
            calls.observe(&[&code.to_string()], Duration::from_secs(code as u64));
        }
        assert_eq!(calls.get(&["0"]).unwrap().durations.buckets, [(1.0, 2)]);
        assert_eq!(calls.get(&["2"]).unwrap().durations.buckets, [(1.0, 0)]);
        assert_eq!(calls.get(&[&MAX_SERIES.to_string()]), None);
    }
}
