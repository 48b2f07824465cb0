//! Turns the short manifests of a scenario into whole ones.

use serde_json::{Value, json};

use super::scenario::Scenario;
use crate::support::{BUSYBOX, NODE};

pub(super) const SUBJECT: &str = "subject";
const PRELUDE: &str = include_str!("prelude.sh");

/// The pod that the scenario is about, if it has one.
pub(super) fn subject(scenario: &Scenario) -> Option<Value> {
    scenario.pod.as_ref().or(scenario.main.as_ref())?;
    let mut spec = scenario.pod.clone().unwrap_or(json!({}));
    if let Some(main) = &scenario.main {
        list(&mut spec["containers"]).insert(0, main.clone());
    }
    Some(json!({"kind": "Pod", "name": SUBJECT, "metadata": scenario.metadata, "spec": spec}))
}

/// Moves `name` into the metadata, and fills in the API version and a pod's defaults.
pub(super) fn complete(mut object: Value, scratch: &str) -> Value {
    object["metadata"]["name"] = take(&mut object, "name").expect("every object has a name");
    object["apiVersion"] = match object["kind"].as_str() {
        Some("ResourceClaim" | "ResourceClaimTemplate") => json!("resource.k8s.io/v1"),
        Some("Job") => json!("batch/v1"),
        Some("RuntimeClass") => json!("node.k8s.io/v1"),
        Some("StorageClass") => json!("storage.k8s.io/v1"),
        _ => json!("v1"),
    };
    match object["kind"].as_str() {
        Some("Pod") => complete_pod(&mut object["spec"], scratch),
        Some("Job") => complete_pod(&mut object["spec"]["template"]["spec"], scratch),
        _ => {}
    }
    object
}

fn complete_pod(spec: &mut Value, scratch: &str) {
    // Bound beforehand, so that the node and not the scheduler decides what fits.
    fill(spec, "nodeName", json!(NODE));
    fill(spec, "restartPolicy", json!("Never"));
    if complete_containers(spec) {
        list(&mut spec["volumes"]).push(json!({"name": "scratch", "hostPath": {"path": scratch}}));
    }
}

/// Returns whether any container uses `/scratch`.
pub(super) fn complete_containers(spec: &mut Value) -> bool {
    let mut uses_scratch = false;
    for kind in ["initContainers", "containers", "ephemeralContainers"] {
        for container in spec.get_mut(kind).map(list).into_iter().flatten() {
            if container.to_string().contains("/scratch") {
                let mount = json!({"name": "scratch", "mountPath": "/scratch"});
                list(&mut container["volumeMounts"]).push(mount);
                uses_scratch = true;
            }
            complete_container(container);
        }
    }
    uses_scratch
}

fn complete_container(container: &mut Value) {
    fill(container, "name", json!("main"));
    fill(container, "image", json!(BUSYBOX));
    if let Some(script) = take(container, "run") {
        container["command"] =
            json!(["sh", "-c", with_prelude(script.as_str().expect("a script"))]);
    }
    for kind in ["startupProbe", "livenessProbe", "readinessProbe"] {
        if let Some(probe) = container.get_mut(kind) {
            fill(probe, "periodSeconds", json!(1));
            // The default of one second fails good probes on a busy machine.
            fill(probe, "timeoutSeconds", json!(60));
        }
    }
}

pub(super) fn with_prelude(script: &str) -> String {
    let code = PRELUDE.lines().map(str::trim).filter(|line| !line.starts_with('#'));
    code.chain([script]).collect::<Vec<_>>().join("\n")
}

fn fill(object: &mut Value, key: &str, default: Value) {
    if object[key].is_null() {
        object[key] = default;
    }
}

fn take(object: &mut Value, key: &str) -> Option<Value> {
    object.as_object_mut()?.remove(key)
}

fn list(value: &mut Value) -> &mut Vec<Value> {
    if value.is_null() {
        *value = json!([]);
    }
    value.as_array_mut().expect("a list")
}
