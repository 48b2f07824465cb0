//! The agent, the API server and the runtime go away and come back.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::*;
use crate::support::BUSYBOX;

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_restart_changes_nothing_in_the_node_or_in_a_pod() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("restart").await;
    let version = namespace.start(&pod("steady", "sleep 3600")).await.resource_version();
    let status = async || {
        let mut status = lab.node(NODE).await["status"].take();
        for condition in status["conditions"].as_array_mut().unwrap() {
            condition["lastHeartbeatTime"].take();
        }
        status
    };
    // The list of images follows a new pod by some seconds.
    wait_until("the Node lists the image", async || {
        status().await["images"].to_string().contains(BUSYBOX)
    })
    .await;
    let before = status().await;

    lab.kill("node").await;
    lab.again("node").await;
    wait_for_renewal(&lab).await;
    let log = lab.follow_log();
    lab.stop("node").await;
    assert!(log().contains("the pods keep running"), "{}", log());
    lab.again("node").await;
    // By the time that a new pod has run, the agent has had its say about the old one.
    namespace.apply(&pod("later", "true").to_string()).await;
    namespace.wait_for_phase("later", "Succeeded").await;

    assert_eq!(status().await, before);
    assert_eq!(namespace.api::<Pod>().get("steady").await.unwrap().resource_version(), version);
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn what_happens_while_the_api_server_is_away_is_reported_afterwards() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("api-away").await;
    let folder = lab.path(namespace.name());
    let mut waiter = pod("waiter", "until [ -e /signals/go ]; do sleep 0.2; done; exit 7");
    waiter["spec"]["volumes"] =
        json!([{"name": "v", "hostPath": {"path": folder, "type": "DirectoryOrCreate"}}]);
    waiter["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "v", "mountPath": "/signals"}]);
    namespace.start(&waiter).await;

    let log = lab.follow_log();
    lab.kill("apiserver").await;
    std::fs::write(folder.join("go"), "").unwrap();
    wait_until("the agent has a status to send", async || log().contains("cannot update pods"))
        .await;
    lab.again("apiserver").await;

    let failed = json!(namespace.wait_for_phase("waiter", "Failed").await);
    assert_eq!(failed["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"], 7);
    wait_for_renewal(&lab).await;
    wait_until_schedulable(&lab).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_node_is_not_ready_while_the_runtime_hangs_or_is_down() {
    let lab = Lab::exclusive().await;
    let is_down = async || {
        let node = lab.wait_for_condition("Ready", "False").await;
        let message = condition(&node["status"], "Ready")["message"].as_str().unwrap();
        assert!(message.starts_with("container runtime is down"), "{message}");
    };
    lab.signal("containerd", "STOP").await;
    is_down().await;
    wait_for_renewal(&lab).await;
    lab.signal("containerd", "CONT").await;
    lab.wait_for_condition("Ready", "True").await;

    lab.kill("containerd").await;
    is_down().await;
    lab.again("containerd").await;
    wait_until_schedulable(&lab).await;
}
