//! The objects that the agents are given.

use serde_json::{Value, json};

use super::NODE_NAME;

pub(super) const IMAGE: &str = "127.0.0.1:5000/busybox:1";

/// Idle, and ends at once on SIGTERM.
pub(super) const SCRIPT: &str = "trap 'exit 0' TERM; sleep 86400 & wait";

/// Already bound, which keeps the scheduler out of the figures. The rest is left to the API
/// server's defaults, so the pod has a service account token.
pub(crate) fn plain_pod(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "nodeName": NODE_NAME,
            "containers": [{"name": "main", "image": IMAGE, "command": ["sh", "-c", SCRIPT]}],
        },
    })
}

/// Shows the ConfigMap of its own name at `/config`.
pub(super) fn configured_pod(name: &str) -> Value {
    let mut pod = plain_pod(name);
    pod["spec"]["volumes"] = json!([{"name": "config", "configMap": {"name": name}}]);
    pod["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "config", "mountPath": "/config"}]);
    pod
}

/// Has a ConfigMap and a Secret of its own name, and two HTTP probes a second.
pub(super) fn busy_pod(name: &str) -> Value {
    let mut pod = plain_pod(name);
    pod["spec"]["volumes"] = json!([
        {"name": "config", "configMap": {"name": name}},
        {"name": "secret", "secret": {"secretName": name}},
    ]);
    let container = &mut pod["spec"]["containers"][0];
    container["command"][2] = format!("httpd -p 8080 -h /config; {SCRIPT}").into();
    container["volumeMounts"] = json!([
        {"name": "config", "mountPath": "/config"},
        {"name": "secret", "mountPath": "/secret"},
    ]);
    for probe in ["readinessProbe", "livenessProbe"] {
        // Lenient, so that the crush of the start restarts nothing.
        container[probe] = json!({
            "httpGet": {"port": 8080, "path": "/value"},
            "periodSeconds": 1,
            "timeoutSeconds": 10,
            "failureThreshold": 30,
        });
    }
    pod
}

/// Runs a command every second, which adds one byte to `/tmp/probes`.
pub(super) fn probed_pod(name: &str) -> Value {
    let mut pod = plain_pod(name);
    pod["spec"]["containers"][0]["readinessProbe"] = json!({
        "exec": {"command": ["sh", "-c", "echo >>/tmp/probes"]},
        "periodSeconds": 1,
        "timeoutSeconds": 10,
    });
    pod
}

/// Has the claim of its own name at `/data`.
pub(super) fn stateful_pod(name: &str) -> Value {
    let mut pod = plain_pod(name);
    pod["spec"]["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    pod
}

pub(super) fn csi_volume(driver: &str, name: &str) -> String {
    let spec = json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": driver, "volumeHandle": name, "fsType": "ext4"},
    });
    json!({"metadata": {"name": name}, "spec": spec}).to_string()
}

/// On the volume of its own name.
pub(super) fn claim(name: &str) -> String {
    let resources = json!({"requests": {"storage": "1Gi"}});
    let spec =
        json!({"volumeName": name, "accessModes": ["ReadWriteOnce"], "resources": resources});
    json!({"metadata": {"name": name}, "spec": spec}).to_string()
}

pub(super) fn config_map(name: &str) -> String {
    json!({"metadata": {"name": name}, "data": {"value": "first"}}).to_string()
}

pub(super) fn secret(name: &str) -> String {
    json!({"metadata": {"name": name}, "stringData": {"value": "first"}}).to_string()
}
