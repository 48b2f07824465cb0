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

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use serde_json::{Value, json};

use crate::support::{Lab, NODE, condition, figure, pod_with, script, sh, wait_for, wait_until};

/// A pod on the lab's node, whose container is not restarted.
fn pod(name: &str, text: &str) -> Value {
    let spec = json!({
        "nodeName": NODE,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 2,
        "containers": [script(text)],
    });
    pod_with(name, spec)
}

async fn lease(lab: &Lab) -> Value {
    let leases = Api::<Lease>::namespaced(lab.client(), "kube-node-lease");
    json!(leases.get_opt(NODE).await.expect("an answer"))
}

/// Waits until later tests can have their pods scheduled.
async fn wait_until_schedulable(lab: &Lab) {
    lab.wait_for_condition("Ready", "True").await;
    wait_until("the Node has no taint", async || lab.node(NODE).await["spec"]["taints"].is_null())
        .await;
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
