//! The markers' counters.

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

use crate::Context;

pub(super) struct Metrics {
    pub(super) scheduled: Gauge,
    pub(super) successes: Counter,
    pub(super) failures: Counter,
    pub(super) errors: Counter,
    pub(super) written: Counter,
    pub(super) outdated: Counter,
    pub(super) unwritten: Counter,
}

impl Metrics {
    pub(super) fn new(context: &Context) -> Self {
        let by_result = |name, help, results: [&'static str; 3]| {
            let family = Family::<[(&str, &str); 1], Counter>::default();
            context.register(name, help, family.clone());
            results.map(|result| family.get_or_create(&[("result", result)]).clone())
        };
        let [successes, failures, errors] =
            by_result("marker_probes", "Probes made for markers", ["success", "failure", "error"]);
        let [written, outdated, unwritten] =
            by_result("marker_writes", "Patches of pods' marks", ["success", "conflict", "error"]);
        let scheduled = Gauge::default();
        let help = "Probes that markers have scheduled on this node";
        context.register("marker_probes_scheduled", help, scheduled.clone());
        Self { scheduled, successes, failures, errors, written, outdated, unwritten }
    }
}
