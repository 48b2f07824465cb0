//! The command with no part turned on: its flags, health and metrics.

use super::{Observer, add_pod};
use crate::support::Lab;

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn it_counts_the_pods_of_its_own_node() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("observe").await;
    let node = namespace.name();
    let mut observer = Observer::start(&lab, &["--node", node]).await;
    assert_eq!(observer.get("/healthz").await, (200, "ok\n".into()));
    assert_eq!(observer.metric("podwright_pods").await, Some(0.0));

    add_pod(&namespace, "theirs", &format!("{node}-other")).await;
    add_pod(&namespace, "ours", node).await;
    observer.wait_for_metric("podwright_pods", Some(1.0)).await;
    assert_eq!(observer.metric("podwright_pod_watch_events_total").await, Some(1.0));
    assert_eq!(observer.metric("podwright_pod_watch_up").await, Some(1.0));
    observer.stop().await;
    namespace.kubectl(&["delete", "pods", "--all", "--force"]).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn without_the_right_to_list_pods_it_is_alive_and_not_ready() {
    let lab = Lab::shared().await;
    // A node may list no other node's pods.
    let kubeconfig = lab.path("node.kubeconfig");
    let args = ["--kubeconfig", kubeconfig.to_str().unwrap(), "--node", "another"];
    let observer = Observer::spawn(&lab, &args);
    observer.wait_for_log("forbidden").await;
    assert_eq!(observer.get("/healthz").await.0, 200);
    assert_eq!(observer.get("/readyz").await, (503, "waiting for: pods\n".into()));
    assert_eq!(observer.metric("podwright_pod_watch_up").await, Some(0.0));
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_bad_flag_is_refused_with_its_cause() {
    let lab = Lab::shared().await;
    for (flag, expected) in [
        ("--node=", "the node name is empty"),
        ("--node=Upper_Case", "is not a valid node name"),
        ("--hook-timeout=5", "write a duration, such as 90s or 5m"),
        ("--hook-timeout=0s", "the hook time-out: 0ns is not from 100ms to 24h"),
        ("--probe-concurrency=0", "the probe concurrency: 0 is not from 1 to 1024"),
    ] {
        let mut observer = Observer::spawn(&lab, &[flag]);
        assert!(!observer.exit().await.success(), "{flag}");
        assert!(observer.log().contains(expected), "{flag}");
    }
}
