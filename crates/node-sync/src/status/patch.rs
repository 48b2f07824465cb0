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
const OWNED_CONDITIONS: [&str; 5] =
    ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];

const OPTIONAL_IN_CONDITION: [&str; 4] =
    ["lastProbeTime", "message", "observedGeneration", "reason"];

/// A status to be written, with a null for each thing that must be cleared.
pub(super) struct StatusPatch(Value);

impl StatusPatch {
    pub(super) fn new(status: &PodStatus) -> Self {
        let mut status = json!(status);
        clear_missing(&mut status, &OWNED_FIELDS);
        if let Some(Value::Array(conditions)) = status.get_mut("conditions") {
            for condition in conditions {
                clear_missing(condition, &OPTIONAL_IN_CONDITION);
            }
        }
        Self(status)
    }

    /// Whether it would change `stored`.
    pub(super) fn changes(&self, stored: Option<&PodStatus>) -> bool {
        let stored = json!(stored);
        let mut fields = self.0.as_object().into_iter().flatten();
        let types = items(&self.0["conditions"]).iter().filter_map(|one| one["type"].as_str());
        fields.any(|(key, value)| key != "conditions" && !equivalent(value, &stored[key]))
            || types
                .chain(OWNED_CONDITIONS)
                .any(|type_| !equivalent(condition(&self.0, type_), condition(&stored, type_)))
    }

    /// The strategic merge patch. It gives the same result whatever the server holds, so no read
    /// comes before it. A UID cannot change, so it fails on another pod of the same name.
    pub(super) fn into_body(self, uid: &str) -> Value {
        let mut status = self.0;
        let missing =
            OWNED_CONDITIONS.into_iter().filter(|type_| condition(&status, type_).is_null());
        let removals: Vec<_> =
            missing.map(|type_| json!({"type": type_, "$patch": "delete"})).collect();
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
