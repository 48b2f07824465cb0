//! The agent's Lease, by way of a network that fails.

use std::{fs, time::Duration};

use k8s_openapi::jiff::Timestamp;

use super::{config, proxy::Proxy};
use crate::{join::newcomer::Newcomer, support::Lab};

/// The node controller's patience before Kubernetes 1.32, which has since been 50 s.
const GRACE_SECONDS: i64 = 40;

/// kubernetes/kubernetes#48638
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_connection_that_swallows_packets_is_replaced_before_the_node_is_lost() {
    let lab = Lab::shared().await;
    let proxy = Proxy::start(config(&lab.path("admin.kubeconfig"))).await;
    let address = proxy.config.cluster_url.authority().unwrap().as_str();
    let kubeconfig = fs::read_to_string(lab.path("admin.kubeconfig")).unwrap();
    let mut node = Newcomer::new(&lab, "silent");
    fs::write(node.path("kubelet.conf"), kubeconfig.replace("127.0.0.1:6443", address)).unwrap();
    node.start(&["--port=10254"]);

    let last = node.await_heartbeat_after(Timestamp::MIN).await;
    let connections = proxy.accepted();
    proxy.silence();
    let next = node.await_heartbeat_after(last + Duration::from_secs(1)).await;

    assert!(proxy.accepted() > connections);
    let gap = next.as_second() - last.as_second();
    assert!(gap < GRACE_SECONDS, "no heartbeat for {gap} s");
}
