//! Guaranteed pods, for tests.

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

/// Each container is its name, its CPUs and its memory. Names that begin with `init` or `sidecar`
/// have those roles.
pub(crate) fn pod(uid: &str, containers: &[(&str, f64, u64)]) -> Pod {
    let container = |(name, cpus, memory): &(&str, f64, u64)| {
        let amounts = json!({"cpu": cpus.to_string(), "memory": memory.to_string()});
        let policy = name.starts_with("sidecar").then_some("Always");
        json!({"name": name, "restartPolicy": policy, "resources": {"requests": amounts, "limits": amounts}})
    };
    let is_init = |it: &Value| {
        it["restartPolicy"] == "Always" || it["name"].to_string().starts_with("\"init")
    };
    let (init, regular): (Vec<_>, Vec<_>) = containers.iter().map(container).partition(is_init);
    let spec = json!({"initContainers": init, "containers": regular});
    serde_json::from_value(json!({"metadata": {"uid": uid}, "spec": spec})).unwrap()
}
