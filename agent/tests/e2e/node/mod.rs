//! `podwright run` as a node: what it tells the API server, and how it comes through faults.

mod addresses;
mod faults;
mod field;
mod hangs;
mod kernel;
mod leftovers;
mod neighbour;
mod open_ports;
mod references;
mod registration;
mod start;
mod statuses;

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::Api;
use serde_json::{Value, json};

use crate::support::{BUSYBOX, Lab, NODE, wait_for, wait_until};

/// A pod on the lab's node, whose container is not restarted.
fn pod(name: &str, script: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {
            "nodeName": NODE,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 2,
            "containers": [{"name": "main", "image": BUSYBOX, "command": ["sh", "-c", script]}],
        },
    })
}

/// The Node, or null.
async fn node(lab: &Lab) -> Value {
    json!(Api::<Node>::all(lab.client()).get_opt(NODE).await.expect("an answer"))
}

async fn lease(lab: &Lab) -> Value {
    let leases = Api::<Lease>::namespaced(lab.client(), "kube-node-lease");
    json!(leases.get_opt(NODE).await.expect("an answer"))
}

/// A condition of a Node or a pod, or null.
fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

async fn wait_for_readiness(lab: &Lab, status: &str) -> Value {
    wait_for(&format!("the Node's Ready condition is {status}"), async || {
        Some(node(lab).await).filter(|node| condition(node, "Ready")["status"] == status)
    })
    .await
}

/// Waits until later tests can have their pods scheduled.
async fn wait_until_schedulable(lab: &Lab) {
    wait_for_readiness(lab, "True").await;
    wait_until("the Node has no taint", async || node(lab).await["spec"]["taints"].is_null()).await;
}

async fn wait_for_renewal(lab: &Lab) {
    let before = lease(lab).await["spec"]["renewTime"].clone();
    wait_until("the Lease is renewed", async || lease(lab).await["spec"]["renewTime"] != before)
        .await;
}

/// Changes an object's status as another controller would.
async fn patch_status(lab: &Lab, object: &[&str], status: Value) {
    let patch = json!({"status": status}).to_string();
    lab.kubectl(&[&["patch", "--subresource=status", "-p", &patch], object].concat()).await;
}

/// The number that follows `name` in a file of /proc.
fn figure(file: &str, name: &str) -> u64 {
    let text = std::fs::read_to_string(file).expect("a file of /proc");
    let rest = text.lines().find_map(|line| line.strip_prefix(name)).expect("the figure");
    rest.split_whitespace().next().and_then(|word| word.parse().ok()).expect("a number")
}

/// What the agent logs from now on.
fn follow_log(lab: &Lab) -> impl Fn() -> String + use<> {
    let path = lab.path("log/node.log");
    let read = move || std::fs::read_to_string(&path).expect("the agent's log");
    let start = read().len();
    move || read().split_off(start)
}
