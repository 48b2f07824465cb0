//! What hooks show on `/metrics`.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

use crate::Context;

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
pub(super) struct Metrics {
    runs: Family<Labels, Counter>,
    seconds: Family<Labels, Counter<f64, AtomicU64>>,
    filter_errors: Family<Labels, Counter>,
    metric_errors: Family<Labels, Counter>,
    length: Family<Labels, Gauge>,
    merged: Family<Labels, Counter>,
    overflows: Family<Labels, Counter>,
}

#[derive(Default)]
pub(super) struct HookMetrics {
    pub(super) succeeded: Counter,
    pub(super) failed: Counter,
    pub(super) timed_out: Counter,
    pub(super) seconds: Counter<f64, AtomicU64>,
    pub(super) filter_errors: Counter,
    pub(super) metric_errors: Counter,
}

pub(super) struct QueueMetrics {
    pub(super) length: Gauge,
    pub(super) merged: Counter,
    pub(super) overflows: Counter,
}

impl Metrics {
    pub(super) fn register(context: &Context) -> Self {
        let metrics = Self::default();
        for (name, help, counters) in [
            ("hook_runs", "Runs of a hook, by outcome", &metrics.runs),
            ("hook_filter_errors", "States that a jqFilter failed on", &metrics.filter_errors),
            ("hook_metric_errors", "Refused writes to METRICS_PATH", &metrics.metric_errors),
            ("hook_events_merged", "Modified events merged in a backlog", &metrics.merged),
            ("hook_queue_overflows", "Backlogs replaced by a Synchronization", &metrics.overflows),
        ] {
            context.register(name, help, counters.clone());
        }
        context.register("hook_run_seconds", "Time spent in a hook", metrics.seconds.clone());
        context.register("hook_queue_length", "Runs that wait in a queue", metrics.length.clone());
        metrics
    }

    /// Each series exists from the start, so that `rate()` sees its first step.
    pub(super) fn of_hook(&self, name: &str) -> HookMetrics {
        let hook = label("hook", name);
        let runs = |outcome| {
            self.runs.get_or_create_owned(&[hook.clone(), label("outcome", outcome)].concat())
        };
        HookMetrics {
            succeeded: runs("succeeded"),
            failed: runs("failed"),
            timed_out: runs("timed_out"),
            seconds: self.seconds.get_or_create_owned(&hook),
            filter_errors: self.filter_errors.get_or_create_owned(&hook),
            metric_errors: self.metric_errors.get_or_create_owned(&hook),
        }
    }

    pub(super) fn of_queue(&self, name: &str) -> QueueMetrics {
        let queue = label("queue", name);
        QueueMetrics {
            length: self.length.get_or_create_owned(&queue),
            merged: self.merged.get_or_create_owned(&queue),
            overflows: self.overflows.get_or_create_owned(&queue),
        }
    }
}

fn label(key: &'static str, value: &str) -> Labels {
    vec![(key, value.into())]
}
