//! The Node object and its Lease.

use serde_json::json;

use super::*;
use crate::support::NODE_IP;

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_node_describes_this_machine_and_owns_its_lease() {
    let lab = Lab::shared().await;
    let node = lab.wait_for_condition("Ready", "True").await;
    let (status, info) = (&node["status"], &node["status"]["nodeInfo"]);
    assert_eq!(node["metadata"]["labels"]["kubernetes.io/hostname"], NODE);
    assert_eq!(
        status["addresses"],
        json!([{"type": "InternalIP", "address": NODE_IP}, {"type": "Hostname", "address": NODE}])
    );
    assert_eq!(status["allocatable"]["pods"], "250");
    assert_eq!(status["daemonEndpoints"]["kubeletEndpoint"]["Port"], 10250);
    assert_eq!(info["kubeletVersion"], concat!("v1.34.0+podwright.", env!("CARGO_PKG_VERSION")));
    assert!(info["containerRuntimeVersion"].as_str().unwrap().starts_with("containerd://"));
    assert_eq!(
        info["bootID"],
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap().trim()
    );
    assert_eq!(condition(&node["status"], "MemoryPressure")["status"], "False");

    wait_for_renewal(&lab).await;
    assert_eq!(lease(&lab).await["metadata"]["ownerReferences"][0]["uid"], node["metadata"]["uid"]);
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn only_what_the_node_owns_is_put_right() {
    let lab = Lab::exclusive().await;
    let before = lab.wait_for_condition("Ready", "True").await;
    let theirs = json!({"type": "example.com/Healthy", "status": "True"});
    let meddling = json!({
        "conditions": [theirs, {"type": "Ready", "status": "Unknown"}],
        "capacity": {"example.com/widget": "3", "pods": "1"},
        "addresses": [{"type": "ExternalIP", "address": "192.0.2.1"}],
    });
    patch_status(&lab, &["node", NODE], meddling).await;
    lab.kubectl(&["label", "node", NODE, "kubernetes.io/arch-"]).await;

    let after = wait_for("the label and the condition are back", async || {
        let node = lab.wait_for_condition("Ready", "True").await;
        (node["metadata"]["labels"] == before["metadata"]["labels"]).then_some(node)
    })
    .await;
    assert_eq!(*condition(&after["status"], "example.com/Healthy"), theirs);
    assert_eq!(after["status"]["capacity"]["example.com/widget"], "3");
    assert_eq!(after["status"]["capacity"]["pods"], "250");
    assert_eq!(after["status"]["addresses"], before["status"]["addresses"]);

    let undo = json!({
        "conditions": [{"type": "example.com/Healthy", "$patch": "delete"}],
        "capacity": {"example.com/widget": null},
    });
    patch_status(&lab, &["node", NODE], undo).await;
    wait_until_schedulable(&lab).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_deleted_node_comes_back_only_with_the_next_start() {
    let lab = Lab::exclusive().await;
    let log = lab.follow_log();
    lab.kubectl(&["delete", "node", NODE]).await;
    wait_until("the log gives the cure", async || log().contains("restart podwright to register"))
        .await;
    assert!(log().contains(&format!("the Node {NODE} has been deleted")), "{}", log());
    lab.stop("node").await;
    assert!(lab.node(NODE).await.is_null());

    // All that containerd does with a pod CIDR here is to log that it has no template for it.
    let cidrs_told = || {
        let log = std::fs::read_to_string(lab.path("log/containerd.log")).unwrap();
        log.to_lowercase().matches("no cni config template").count()
    };
    let before = cidrs_told();
    lab.again("node").await;
    wait_until("the runtime is told the new pod CIDR", async || cidrs_told() > before).await;
    let uid = lab.wait_for_condition("Ready", "True").await["metadata"]["uid"].clone();
    wait_until("the Lease belongs to the new Node alone", async || {
        let owners = lease(&lab).await["metadata"]["ownerReferences"].clone();
        owners[0]["uid"] == uid && owners[1].is_null()
    })
    .await;
    wait_until_schedulable(&lab).await;
}
