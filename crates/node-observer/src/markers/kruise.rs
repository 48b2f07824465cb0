//! What sets OpenKruise's own `PodProbeMarker` apart.

use serde_json::Value;

use super::spec::MarkerProbe;

pub(super) const GROUP: &str = "apps.kruise.io";
/// Kruise's controller puts it on each marker that it acts on.
const FINALIZER: &str = "kruise.io/node-pod-probe-cleanup";

/// As in the record on a pod, where a marker of ours has its bare name.
pub(super) fn qualified(name: &str) -> String {
    format!("{GROUP}/{name}")
}

pub(super) fn is_qualified(name: &str) -> bool {
    name.contains('/')
}

pub(super) fn has_claimed(metadata: &Value) -> bool {
    metadata["finalizers"].as_array().is_some_and(|all| all.iter().any(|it| it == FINALIZER))
}

/// Fills in Kruise's defaults, and drops what it takes and ignores.
pub(super) fn adapt(MarkerProbe { probe, marker_policy, .. }: &mut MarkerProbe) {
    for field in [&mut probe.period_seconds, &mut probe.failure_threshold] {
        *field = field.filter(|value| *value != 0).or(Some(1));
    }
    probe.termination_grace_period_seconds = None;
    marker_policy.retain(|policy| !(policy.labels.is_empty() && policy.annotations.is_empty()));
}
