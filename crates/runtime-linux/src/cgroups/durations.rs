//! How long the work on cgroups takes.

use podwright_core::metric::{DEFAULT_BOUNDS, Metric, Type};

pub(crate) struct Durations(pub(crate) Metric);

impl Default for Durations {
    fn default() -> Self {
        Self(Metric::new(
            "kubelet_cgroup_manager_duration_seconds",
            Type::Histogram(DEFAULT_BOUNDS),
            &["operation_type"],
            "How long it took to create, update or destroy a cgroup",
        ))
    }
}
