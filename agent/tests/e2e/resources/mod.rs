//! Cgroups, eviction, preemption and shutdown. Pressure is made only in a cgroup or on a tmpfs.

#![allow(clippy::unwrap_used, reason = "it is all test code")]

mod cgroups;
mod eviction;
mod housekeeping;
pub(crate) mod logind;
mod shutdown;

use std::{fs, process::Command};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::quantity;
use serde_json::{Value, json};

use crate::support::{
    BUSYBOX, ExclusiveLab, LAB_SCRIPT, Lab, NODE, Namespace, condition, pod_with, wait_until,
};

/// The lab's node with other settings, until this is dropped.
struct Tuned<'a> {
    lab: &'a ExclusiveLab,
    original: String,
}

impl<'a> Tuned<'a> {
    async fn start(lab: &'a ExclusiveLab, settings: &str) -> Self {
        let tuned = Self { lab, original: fs::read_to_string(lab.path("kubelet.yaml")).unwrap() };
        tuned.restart_with(settings).await;
        tuned
    }

    /// Each line of `settings` is one key.
    async fn restart_with(&self, settings: &str) {
        let key = |line: &str| line.split(':').next().map(String::from);
        let lines = || settings.lines().map(str::trim);
        let kept = self.original.lines().filter(|old| lines().all(|new| key(new) != key(old)));
        let text = Vec::from_iter(kept.chain(lines())).join("\n");
        self.lab.stop("node").await;
        fs::write(self.lab.path("kubelet.yaml"), text).unwrap();
        self.lab.again("node").await;
    }

    /// A condition would outlast a restart, if its threshold did.
    async fn relieve(&self, kind: &str) {
        self.restart_with("evictionHard: {}").await;
        self.lab.wait_for_condition(kind, "False").await;
    }
}

impl Drop for Tuned<'_> {
    /// The lab starts the node again.
    fn drop(&mut self) {
        let _stopped = Command::new(LAB_SCRIPT).args(["stop", "node"]).status();
        let _restored = fs::write(self.lab.path("kubelet.yaml"), &self.original);
    }
}

async fn node_status(lab: &Lab) -> Value {
    lab.node(NODE).await["status"].take()
}

async fn memory_capacity(lab: &Lab) -> i64 {
    quantity::value(node_status(lab).await["capacity"]["memory"].as_str().unwrap()).unwrap()
}

/// A container that runs `script`, and then idles until SIGKILL.
fn container(name: &str, script: &str, resources: Value) -> Value {
    json!({
        "name": name,
        "image": BUSYBOX,
        "command": ["sh", "-c", format!("{script}\nwhile :; do sleep 600; done")],
        "resources": resources,
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    })
}

/// Bound to the node, so that no taint keeps it away. `more` adds to the spec.
async fn create(namespace: &Namespace, name: &str, script: &str, resources: Value, more: Value) {
    let mut spec = json!({
        "nodeName": NODE,
        "terminationGracePeriodSeconds": 1,
        "containers": [container("main", script, resources)],
        "volumes": [{"name": "scratch", "emptyDir": {}}],
    });
    spec.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    namespace.apply(&pod_with(name, spec).to_string()).await;
}

fn critical() -> Value {
    json!({"priorityClassName": "system-cluster-critical"})
}

fn requesting(memory: impl ToString) -> Value {
    json!({"requests": {"memory": memory.to_string()}})
}

/// The status of the pod once it has failed, which it must do for this reason.
async fn failed(namespace: &Namespace, name: &str, reason: &str) -> Value {
    let status = json!(namespace.wait_for_phase(name, "Failed").await.status);
    assert_eq!(status["reason"], reason, "{status:#}");
    status
}

async fn assert_untouched(namespace: &Namespace, name: &str) {
    let status = json!(namespace.api::<Pod>().get(name).await.unwrap().status);
    let restarts = &status["containerStatuses"][0]["restartCount"];
    assert_eq!(json!([status["phase"], status["reason"], restarts]), json!(["Running", null, 0]));
}

async fn wait_for_event(lab: &Lab, subject: &str, reason: &str, message: &str) {
    let selector = format!("--field-selector=involvedObject.name={subject},reason={reason}");
    let list = ["get", "events", "-A", &selector, "-o=jsonpath={.items[*].message}"];
    let is_there = async || lab.kubectl(&list).await.contains(message);
    wait_until(&format!("the event {reason} about {subject}"), is_there).await;
}
