//! How long the work on volumes has taken, under the kubelet's names.

use std::time::Duration;

use podwright_core::metric::{Metric, Type};

const BOUNDS: &[f64] = &[0.1, 0.25, 0.5, 1., 2.5, 5., 10., 15., 25., 50., 120., 300., 600.];

/// The metric for [`VolumeHost::operations`](crate::VolumeHost::operations).
/// [`Csi`](crate::csi::Csi) keeps its own part of it.
pub fn operations_metric() -> Metric {
    Metric::new(
        "storage_operation_duration_seconds",
        Type::Histogram(BOUNDS),
        &["migrated", "operation_name", "status", "volume_plugin"],
        "How long work on volumes took",
    )
}

/// Counts one operation, such as `volume_mount`, in an [`operations_metric`].
pub(crate) fn observe(
    metric: &Metric,
    name: &str,
    (plugin, is_migrated): (&str, bool),
    took: Duration,
    is_success: bool,
) {
    let migrated = if is_migrated { "true" } else { "false" };
    let status = if is_success { "success" } else { "fail-unknown" };
    metric.observe(&[migrated, name, status, plugin], took);
}
