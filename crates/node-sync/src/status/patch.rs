//! The part of a pod's status that its node owns, and the patch that sets it.

use k8s_openapi::api::core::v1::PodStatus;
use serde_json::{Value, json};

use crate::json::{condition, equivalent, items, replace_list};

/// Cleared when the manager leaves them out. Other fields are written only when it sets them.
const OWNED_FIELDS: [&str; 10] = [
    "containerStatuses",
    "ephemeralContainerStatuses",
    "hostIP",
    "hostIPs",
    "initContainerStatuses",
    "message",
    "podIP",
    "podIPs",
    "reason",
    "startTime",
];

/// Removed when the manager leaves them out.
const OWNED_CONDITIONS: [&str; 7] = [
    "PodReadyToStartContainers",
    "Initialized",
    "Ready",
    "ContainersReady",
    "PodScheduled",
    "PodResizePending",
    "PodResizeInProgress",
];

const DISRUPTION: &str = "DisruptionTarget";

const OPTIONAL_IN_CONDITION: [&str; 4] =
    ["lastProbeTime", "message", "observedGeneration", "reason"];

/// A status to be written, with a null for each thing that must be cleared.
pub(super) struct StatusPatch {
    status: Value,
    /// The types of the conditions to remove.
    withdrawn: Vec<&'static str>,
}

impl StatusPatch {
    /// `shown` is the status in the pod's source.
    pub(super) fn new(status: &PodStatus, shown: Option<&PodStatus>) -> Self {
        let mut status = json!(status);
        clear_missing(&mut status, &OWNED_FIELDS);
        if let Some(Value::Array(conditions)) = status.get_mut("conditions") {
            for condition in conditions {
                clear_missing(condition, &OPTIONAL_IN_CONDITION);
            }
        }
        // Others set this condition too, with other reasons.
        let mut shown = shown.into_iter().flat_map(|it| it.conditions.iter().flatten());
        let has_own_disruption = shown.any(|it| {
            it.type_ == DISRUPTION && it.reason.as_deref() == Some("TerminationByKubelet")
        });
        let owned = OWNED_CONDITIONS.into_iter().chain(has_own_disruption.then_some(DISRUPTION));
        let withdrawn = owned.filter(|type_| condition(&status, type_).is_null()).collect();
        Self { status, withdrawn }
    }

    /// Whether it would change `stored`.
    pub(super) fn changes(&self, stored: Option<&PodStatus>) -> bool {
        let stored = json!(stored);
        let mut fields = self.status.as_object().into_iter().flatten();
        let types = items(&self.status["conditions"]).iter().filter_map(|one| one["type"].as_str());
        fields.any(|(key, value)| key != "conditions" && !equivalent(value, &stored[key]))
            || types
                .chain(self.withdrawn.iter().copied())
                .any(|type_| !equivalent(condition(&self.status, type_), condition(&stored, type_)))
    }

    /// The strategic merge patch. It gives the same result whatever the server holds, so no read
    /// comes before it. A UID cannot change, so it fails on another pod of the same name.
    pub(super) fn into_body(self, uid: &str) -> Value {
        let Self { mut status, withdrawn } = self;
        let removals = Vec::from_iter(
            withdrawn.iter().map(|type_| json!({"type": type_, "$patch": "delete"})),
        );
        match &mut status["conditions"] {
            Value::Array(conditions) => conditions.extend(removals),
            none => *none = removals.into(),
        }
        replace_list(status.get_mut("podIPs"));
        replace_list(status.get_mut("hostIPs"));
        let mut body = json!({"metadata": {"uid": uid}});
        body["status"] = status;
        body
    }
}

fn clear_missing(object: &mut Value, keys: &[&str]) {
    if let Value::Object(fields) = object {
        for key in keys {
            fields.entry(*key).or_insert(Value::Null);
        }
    }
}
