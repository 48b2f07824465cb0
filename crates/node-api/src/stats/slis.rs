//! The results of the checks of `/healthz`.

use podwright_core::metric::{Metric, Type};

use super::Exposition;

pub(crate) struct HealthMetrics {
    last: Metric,
    counts: Metric,
}

impl Default for HealthMetrics {
    fn default() -> Self {
        Self {
            last: Metric::new(
                "kubernetes_healthcheck",
                Type::Gauge,
                &["name", "type"],
                "Whether a check passed when it was last made",
            ),
            counts: Metric::new(
                "kubernetes_healthchecks_total",
                Type::Counter,
                &["name", "status", "type"],
                "The checks made, by their result",
            ),
        }
    }
}

impl HealthMetrics {
    pub(crate) fn record(&self, check: &str, has_passed: bool) {
        self.last.set(&[check, "healthz"], has_passed.into());
        self.counts.add(&[check, if has_passed { "success" } else { "error" }, "healthz"], 1.0);
    }

    pub(super) fn write(&self, page: &mut Exposition) {
        page.metric(&self.last);
        page.metric(&self.counts);
    }
}
