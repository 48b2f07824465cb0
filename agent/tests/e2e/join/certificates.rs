//! Certificates from the lab's controller manager.

use std::{fs, os::unix::fs::PermissionsExt};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::process::Command;

use super::newcomer::Newcomer;
use crate::support::{Lab, NODE_IP, output_of, wait_for, wait_until};

const AS_KUBEADM: &[&str] = &["--bootstrap-kubeconfig=bootstrap.conf", "--rotate-certificates"];

async fn requesters(node: &Newcomer<'_>) -> Vec<String> {
    let requests = node.requests().await;
    requests.iter().map(|it| it["spec"]["username"].as_str().expect("a user").into()).collect()
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_token_is_all_that_a_new_node_needs() {
    let lab = Lab::exclusive().await;
    let mut node = Newcomer::new(&lab, "joiner");
    node.write_kubeconfig("bootstrap.conf", json!({"token": "joiner.aaaaaaaaaaaaaaaa"}));
    node.admit().await;
    node.start(AS_KUBEADM);
    node.await_log("kubeadm token create").await;
    assert!(!node.path("kubelet.conf").exists());

    node.write_kubeconfig("bootstrap.conf", json!({"token": node.token()}));
    node.await_heartbeat_after(Timestamp::MIN).await;
    let written = format!("--kubeconfig={}", node.path("kubelet.conf").display());
    let user = lab.kubectl(&[&written, "auth", "whoami", "-o=jsonpath={..username}"]).await;
    assert_eq!(user, "system:node:joiner");
    for file in ["kubelet.conf", "pki/kubelet-client-current.pem"] {
        assert_eq!(fs::metadata(node.path(file)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    let log = node.read("log");
    assert!(!log.contains(&node.token()) && !log.contains("PRIVATE KEY"));

    // As kubeadm does.
    fs::remove_file(node.path("bootstrap.conf")).unwrap();
    node.start(AS_KUBEADM);
    node.await_heartbeat_after(Timestamp::now()).await;
    assert_eq!(requesters(&node).await, ["system:bootstrap:joiner"]);
}

/// kubernetes/kubernetes#65991
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_node_whose_certificate_expired_while_it_was_off_rejoins_with_its_token() {
    let lab = Lab::exclusive().await;
    let mut node = Newcomer::new(&lab, "asleep");
    node.admit().await;
    node.write_kubeconfig("bootstrap.conf", json!({"token": node.token()}));
    for (round, flags) in [AS_KUBEADM, &AS_KUBEADM[..1]].into_iter().enumerate() {
        node.write_certificate(-7200, -3600);
        node.start(flags);
        node.await_heartbeat_after(Timestamp::now()).await;
        assert_eq!(requesters(&node).await, vec!["system:bootstrap:asleep"; round + 1]);
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_node_outlives_its_first_certificate() {
    let lab = Lab::exclusive().await;
    let mut node = Newcomer::new(&lab, "ageing");
    node.admit().await;
    // It is past 90% of its life.
    node.write_certificate(-3600, 20);
    let expiry = Timestamp::now() + SignedDuration::from_secs(21);
    node.start(&["--rotate-certificates"]);
    node.await_heartbeat_after(expiry).await;
    assert_eq!(requesters(&node).await, ["system:node:ageing"]);
    assert!(!node.read("log").contains("Unauthorized"));

    // The kubeconfig still names the first.
    node.start(&["--rotate-certificates"]);
    node.await_heartbeat_after(Timestamp::now()).await;
    assert_eq!(node.requests().await.len(), 1);
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_certificate_that_another_program_renews_is_taken_up() {
    let lab = Lab::exclusive().await;
    let mut node = Newcomer::new(&lab, "manual");
    node.write_certificate(-7200, -3600);
    node.start(&[]);
    node.await_log("Unauthorized").await;
    node.write_certificate(-60, 3600);
    node.await_heartbeat_after(Timestamp::MIN).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_serving_certificate_is_the_clusters_once_a_request_is_approved() {
    let lab = Lab::exclusive().await;
    let mut node = Newcomer::new(&lab, "server");
    node.write_certificate(-60, 3600);
    node.start(&["--rotate-server-certificates"]);
    // 60 is curl's code for a certificate that it does not trust.
    let curl = async |host: &str| {
        let mut curl = Command::new("curl");
        curl.args(["--resolve", &format!("server:10253:{NODE_IP}"), "--cacert"]);
        curl.arg(lab.path("pki/ca.crt")).arg(format!("https://{host}:10253/healthz"));
        output_of(&mut curl, b"").await.status.code()
    };
    for verdict in ["deny", "approve"] {
        let pending = wait_for("a pending request", async || {
            node.requests().await.into_iter().find(|it| it["status"]["conditions"].is_null())
        })
        .await;
        assert_eq!(curl(NODE_IP).await, Some(60));
        lab.kubectl(&["certificate", verdict, pending["metadata"]["name"].as_str().unwrap()]).await;
    }
    wait_until("the certificate is trusted", async || curl(NODE_IP).await == Some(0)).await;
    assert_eq!(curl("server").await, Some(0));
    assert!(node.read("log").contains("was denied"));

    node.start(&["--rotate-server-certificates"]);
    node.await_heartbeat_after(Timestamp::now()).await;
    assert_eq!((curl(NODE_IP).await, node.requests().await.len()), (Some(0), 2));
}
