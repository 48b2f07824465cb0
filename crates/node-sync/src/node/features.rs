//! What the Node tells of its runtime, so that it is sent only pods that it can run.

use std::collections::BTreeSet;

use pod_manager::runtime::{Feature, RuntimeStatus};
use serde_json::{Value, json};

use crate::json::items;

/// The scheduler's names for the features that it looks for in `declaredFeatures`.
const DECLARED: [(Feature, &str); 3] = [
    (Feature::RestartAllContainers, "RestartAllContainersOnContainerExits"),
    (Feature::UserNamespacesOnHostNetwork, "UserNamespacesHostNetworkSupport"),
    (Feature::BindMountOptions, "VolumeBindMountOptions"),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Features {
    /// As the Node lists them.
    handlers: Vec<Value>,
    has_strict_groups: bool,
    declared: Vec<&'static str>,
}

impl Features {
    pub(super) fn new(
        status: &RuntimeStatus,
        has_sessions: bool,
        has: &dyn Fn(Feature, Option<&str>) -> bool,
    ) -> Self {
        let declared = DECLARED.iter().filter(|it| has(it.0, None)).map(|it| it.1);
        let handler = |(name, can_recurse): (&String, &bool)| {
            let has_users = has(Feature::UserNamespaces, Some(name));
            let features =
                json!({"recursiveReadOnlyMounts": can_recurse, "userNamespaces": has_users});
            json!({"name": name, "features": features})
        };
        Self {
            handlers: status.handlers.iter().map(handler).collect(),
            has_strict_groups: status.has_strict_groups,
            // The API server then leaves it to the node to translate a session's WebSocket.
            declared: declared.chain(has_sessions.then_some("ExtendWebSocketsToKubelet")).collect(),
        }
    }

    /// Adds them to the Node's `status`, beside the features that it declares already.
    pub(super) fn publish(&self, status: &mut Value) {
        status["runtimeHandlers"] = self.handlers.clone().into();
        status["features"] =
            self.has_strict_groups.then(|| json!({"supplementalGroupsPolicy": true})).into();
        // The API server takes only a sorted list.
        let others = items(&status["declaredFeatures"]).iter().filter_map(Value::as_str);
        let declared = BTreeSet::from_iter(others.chain(self.declared.iter().copied()));
        if !declared.is_empty() {
            status["declaredFeatures"] = json!(declared);
        }
    }
}
