//! The agent's Lease, by way of a network that fails.

use std::{fs, process::Stdio};

use k8s_openapi::api::coordination::v1::Lease;
use tokio::process::Command;

use super::{proxy::Proxy, *};
use crate::support::{Lab, NODE_IP, PODWRIGHT, wait_for};

/// The node controller's patience before Kubernetes 1.32, which has since been 50 s.
const GRACE_SECONDS: i64 = 40;

/// kubernetes/kubernetes#48638
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_connection_that_swallows_packets_is_replaced_before_the_node_is_lost() {
    let (lab, folder) = (Lab::shared().await, tempfile::tempdir().unwrap());
    let proxy = Proxy::start(config(&lab.path("admin.kubeconfig"))).await;
    let address = proxy.config.cluster_url.authority().unwrap().as_str();
    let kubeconfig = fs::read_to_string(lab.path("admin.kubeconfig")).unwrap();
    fs::write(folder.path().join("kubeconfig"), kubeconfig.replace("127.0.0.1:6443", address))
        .unwrap();
    let mut run = Command::new(PODWRIGHT);
    run.args(["run", "--runtime=process", "--root-dir=root", "--cert-dir=pki", "--port=10254"]);
    run.args(["--healthz-port=0", "--kubeconfig=kubeconfig", "--hostname-override=silenced"]);
    run.args(["--node-ip", NODE_IP]).current_dir(&folder).stderr(Stdio::null());
    let mut agent = run.kill_on_drop(true).spawn().unwrap();

    let leases = Api::<Lease>::namespaced(lab.client(), "kube-node-lease");
    let renewal_after = async |second: i64| {
        wait_for("the Lease is renewed", async || {
            let renewed = leases.get_opt("silenced").await.unwrap()?.spec?.renew_time?;
            Some(renewed.0.as_second()).filter(|renewed| *renewed > second)
        })
        .await
    };
    let last = renewal_after(0).await;
    let connections = proxy.accepted();
    proxy.silence();
    let next = renewal_after(last).await;

    agent.kill().await.unwrap();
    lab.kubectl(&["delete", "node", "silenced"]).await;
    assert!(proxy.accepted() > connections);
    assert!(next - last < GRACE_SECONDS, "no heartbeat for {} s", next - last);
}
