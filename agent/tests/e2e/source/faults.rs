//! The faults of `docs/reference/pod-source.md` that a real API server can be made to show.

use kube::{Client, config::AuthInfo};
use pod_source::PodFilter;
use resource_watch::ErrorKind;
use serde_json::json;

use super::{
    Follower, Pods, config, http2,
    plane::{NODE, Plane},
    proxy::Proxy,
};
use crate::support::{Lab, wait_for, wait_until};

async fn failure(source: &Follower, kind: ErrorKind) -> String {
    let look = async || source.health().last_error.filter(|error| error.kind() == kind);
    wait_for(&format!("an error of the kind {kind:?}"), look).await.to_string()
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_gap_and_relists_that_break_halfway_give_exactly_the_difference() {
    let lab = Lab::shared().await;
    let mut plane = Plane::start(&lab).await;
    let pods = plane.pods();
    for name in ["changed", "gone", "large", "same", "web-0"] {
        pods.create(name).await;
    }
    pods.patch("large", json!({"metadata": {"annotations": {"a": "x".repeat(100_000)}}})).await;
    let proxy = Proxy::start(plane.config.clone()).await;
    let mut source = Follower::start(http2(proxy.config.clone()), PodFilter::node(NODE));
    source.expect(&["ADD changed", "ADD gone", "ADD large", "ADD same", "ADD web-0"]).await;

    // Silence, as refusals would raise the back-off and make the test slow.
    proxy.allow(0);
    proxy.silence();
    pods.label("changed", "db").await;
    pods.delete("gone", 0).await;
    pods.delete("web-0", 0).await;
    pods.create("web-0").await;
    plane.restart(None).await;

    // Enough for a handshake, a one-item list and a 410, but not for the large pod.
    proxy.allow(50_000);
    proxy.cut();
    failure(&source, ErrorKind::Expired).await;
    let errors = source.health().errors;
    wait_until("a relist has failed", async || source.health().errors > errors).await;
    assert_eq!((source.health().relists, source.handle.health().queue_depth), (0, 0));

    proxy.allow(usize::MAX);
    source
        .expect(&[
            "REMOVE gone missed",
            "REMOVE web-0 missed",
            "UPDATE changed metadata",
            "ADD web-0",
        ])
        .await;
    plane.pods().create("later").await;
    source.expect(&["ADD later"]).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_silent_connection_is_replaced_and_a_quiet_one_is_kept() {
    let lab = Lab::shared().await;
    let plane = Plane::start(&lab).await;
    let proxy = Proxy::start(plane.config.clone()).await;
    let http1 = |config| Client::try_from(config).unwrap();
    let mut silent = [http2(proxy.config.clone()), http1(proxy.config.clone())]
        .map(|client| Follower::start(client, PodFilter::node(NODE)));
    let mut quiet = [http2(plane.config.clone()), http1(plane.config.clone())]
        .map(|client| Follower::start(client, PodFilter::node("idle")));
    for source in silent.iter_mut().chain(&mut quiet) {
        source.expect(&["ADD"]).await;
        wait_until("the watch is open", async || source.health().watching).await;
    }

    proxy.silence();
    let began = std::time::Instant::now();
    plane.pods().create("a").await;
    for (source, protocol) in silent.iter_mut().zip(["HTTP/2", "HTTP/1.1"]) {
        source.expect(&["ADD a"]).await;
        println!("{protocol}: recovered within {:?}", began.elapsed());
        assert!(source.health().errors > 0 && source.health().relists == 0);
    }
    for source in &mut quiet {
        assert_eq!((source.health().errors, source.health().relists), (0, 0));
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_restore_of_etcd_converges_on_the_restored_state() {
    let lab = Lab::shared().await;
    let mut plane = Plane::start(&lab).await;
    plane.pods().create("revived").await;
    plane.restart(Some(("data", "backup"))).await;

    let pods = plane.pods();
    pods.delete("revived", 0).await;
    pods.create("lost").await;
    // Further ahead than the writes of an API server's start can catch up with.
    for n in 0..100 {
        pods.label("lost", &n.to_string()).await;
    }
    let mut source = Follower::start(http2(plane.config.clone()), PodFilter::node(NODE));
    source.expect(&["ADD lost"]).await;

    plane.restart(Some(("backup", "data"))).await;
    source.expect(&["REMOVE lost missed", "ADD revived"]).await;
    assert!(failure(&source, ErrorKind::Expired).await.contains("version went back"));
    plane.pods().create("later").await;
    source.expect(&["ADD later"]).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_rotated_token_and_a_granted_right_are_picked_up() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("source").await;
    let token = namespace.kubectl(&["create", "token", "default"]).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "expired").unwrap();
    let mut config = config(&lab.path("admin.kubeconfig"));
    config.auth_info =
        AuthInfo { token_file: Some(file.path().display().to_string()), ..Default::default() };
    let mut source =
        Follower::start(http2(config), PodFilter::node("node-1").namespace(namespace.name()));
    let error = failure(&source, ErrorKind::Unauthorized).await;
    assert!(error.contains("pods") && error.contains("renew the token"), "{error}");

    std::fs::write(&file, &token).unwrap();
    let error = failure(&source, ErrorKind::Forbidden).await;
    assert!(error.ends_with(r#"grant the verb "watch" on "pods""#), "{error}");

    let account = format!("--serviceaccount={}:default", namespace.name());
    namespace.kubectl(&["create", "role", "read", "--verb=list,watch", "--resource=pods"]).await;
    namespace.kubectl(&["create", "rolebinding", "read", "--role=read", &account]).await;
    source.expect(&["ADD"]).await;
    Pods::new(lab.client(), namespace.name(), "node-1").create("a").await;
    source.expect(&["ADD a"]).await;
}
