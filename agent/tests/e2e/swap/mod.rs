//! The stock kubelet and podwright take turns on one node.

mod as_kubelet;
mod both_ways;
mod claims;
mod devices;
mod foreign;
mod monitoring;
mod pinning;
mod resized;

use std::{
    fs,
    path::Path,
    process::{self, Stdio},
};

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::{BUSYBOX, LAB_SCRIPT, Lab, NODE, Namespace, PODWRIGHT, wait_until};

/// Gives the node back to podwright if the test fails.
struct Turns<'a> {
    lab: &'a Lab,
    namespace: &'a Namespace,
}

impl Turns<'_> {
    async fn kubelet(&self) {
        self.lab.script(&["kubelet"]).await;
        self.await_version(|version| !version.contains("podwright")).await;
    }

    async fn podwright(&self) {
        self.lab.script(&["agent", PODWRIGHT]).await;
        self.await_version(|version| version.contains("podwright")).await;
    }

    async fn await_version(&self, holds: fn(&str) -> bool) {
        let ask = ["get", "node", NODE, "-o=jsonpath={.status.nodeInfo.kubeletVersion}"];
        wait_until("the agent has the Node", async || holds(&self.lab.kubectl(&ask).await)).await;
    }
}

impl Drop for Turns<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        // They may be in podwright's way.
        let mut delete = process::Command::new("kubectl");
        delete.args(["-n", self.namespace.name(), "delete", "pods", "--all", "--timeout=60s"]);
        let _ = delete.stdout(Stdio::null()).status();
        let _ = process::Command::new(LAB_SCRIPT).args(["agent", PODWRIGHT]).status();
    }
}

/// A pod that logs a line and idles, with each volume at `/NAME`.
pub(crate) fn pod(name: &str, volumes: Value) -> Value {
    let mount = |volume: &Value| {
        let name = volume["name"].as_str().expect("a volume's name");
        json!({"name": name, "mountPath": format!("/{name}")})
    };
    let mounts: Vec<_> = volumes.as_array().expect("a list").iter().map(mount).collect();
    let command = ["sh", "-c", "echo began; trap exit TERM; sleep 3600 & wait"];
    let main =
        json!({"name": "main", "image": BUSYBOX, "command": command, "volumeMounts": mounts});
    let spec = json!({"nodeName": NODE, "containers": [main], "volumes": volumes});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

/// The pod `NAME-lab-node`, for as long as the file is kept. It is ready until it has `/unready`.
pub(crate) fn static_pod(lab: &Lab, namespace: &Namespace, name: &str) -> NamedTempFile {
    let mut pod = pod(name, json!([{"name": "scratch", "emptyDir": {}}]));
    pod["metadata"]["namespace"] = namespace.name().into();
    pod["spec"]["containers"][0]["readinessProbe"] = json!({"exec": {"command": ["test", "!", "-e", "/unready"]}, "timeoutSeconds": 60, "periodSeconds": 2});
    let draft = lab.path("run/swap-draft");
    fs::write(&draft, pod.to_string()).expect("a draft");
    let place = |path: &Path| fs::rename(&draft, path).and_then(|()| fs::File::open(path));
    let named = tempfile::Builder::new().prefix(name).make_in(lab.path("manifests"), place);
    named.expect("a manifest")
}

/// Binds the claim `disk` to a volume that is named as the namespace, and has this source.
pub(crate) async fn claim_disk(namespace: &Namespace, mut volume: Value) {
    let (name, size, modes) = (namespace.name(), json!({"storage": "1Mi"}), ["ReadWriteOnce"]);
    let here = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]});
    volume["nodeAffinity"] =
        json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}});
    (volume["capacity"], volume["accessModes"]) = (size.clone(), json!(modes));
    volume["claimRef"] = json!({"namespace": name, "name": "disk"});
    let claim = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": name});
    for (kind, name, spec) in
        [("PersistentVolume", name, volume), ("PersistentVolumeClaim", "disk", claim)]
    {
        let object =
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        namespace.apply(&object.to_string()).await;
    }
    namespace
        .kubectl(&["wait", "pvc/disk", "--for=jsonpath={.status.phase}=Bound", "--timeout=100s"])
        .await;
}

/// Sets the key `a` of both the ConfigMap and the Secret `settings`.
pub(crate) async fn set_settings(namespace: &Namespace, value: &str) {
    let object = |kind: &str, field: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "settings"}, field: {"a": value}});
    let both = format!("{}\n{}", object("ConfigMap", "data"), object("Secret", "stringData"));
    namespace.apply(&both).await;
}

/// Waits until the node's agent answers.
pub(crate) async fn shell(namespace: &Namespace, pod: &str, script: &str) -> String {
    let exec = async |script| {
        namespace.try_kubectl(&["exec", pod, "-c=main", "--", "sh", "-c", script]).await
    };
    wait_until("exec works", async || exec("true").await.status.success()).await;
    let output = exec(script).await;
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

/// What a restart, or a new object, would change.
pub(crate) fn identity(pod: &Pod) -> Value {
    let main = &json!(pod.status)["containerStatuses"][0];
    json!([pod.metadata.uid, main["containerID"], main["restartCount"], main["state"]])
}
