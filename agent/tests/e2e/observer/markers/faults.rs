//! Probes that cannot run, and markers that make no sense.

use super::*;

/// openkruise/kruise#1432.
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn probing_starts_when_the_container_and_the_runtime_appear() {
    let (_turn, lab, namespace) = enter().await;
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("cri.sock");
    let args = ["--probe-markers", "--container-runtime-endpoint", socket.to_str().unwrap()];
    let mut observer = Observer::start(&lab, &args).await;

    // Its container cannot be created until the ConfigMap exists.
    let mut late = game("late");
    late["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "late"}}]);
    let mut lacking = game("lacking");
    lacking["spec"]["containers"][0]["name"] = "other".into();
    apply(&namespace, &[late, lacking, game("game"), marker("idle", by_exec())]).await;
    let errors = events(&namespace, "game", "MarkerProbeError").await;
    assert!(errors[0].contains("cannot reach the container runtime"), "{errors:?}");
    assert_eq!(marks(&namespace, "game").await, "");
    std::os::unix::fs::symlink(CONTAINERD.trim_start_matches("unix://"), &socket).unwrap();
    wait_for_marks(&namespace, "game", SUCCEEDED).await;

    let is_stuck = |pod: &Pod| json!(pod.status).to_string().contains("CreateContainerConfigError");
    namespace.wait_for_pod("late", is_stuck).await;
    wait_for_successes(&observer, 2.0).await;
    assert_eq!(marks(&namespace, "late").await, "");
    namespace.kubectl(&["create", "configmap", "late"]).await;
    wait_for_marks(&namespace, "late", SUCCEEDED).await;

    let skipped = events(&namespace, "lacking", "MarkerProbeSkipped").await;
    assert!(skipped[0].ends_with("has no container or sidecar main"), "{skipped:?}");
    assert_eq!(marks(&namespace, "lacking").await, "");
    observer.stop().await;
    clean_up(&namespace).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn an_invalid_marker_gets_one_event_from_all_nodes_and_blocks_no_other() {
    let (_turn, lab, namespace) = enter().await;
    let _observer = Observer::start(&lab, &["--probe-markers"]).await;
    let second = Observer::start(&lab, &["--probe-markers", "--node=elsewhere"]).await;
    let mut empty = condition_marker("Empty", by_http());
    empty["spec"]["selector"] = json!({});
    let host = condition_marker("Host", json!({"tcpSocket": {"host": "127.0.0.1", "port": 1}}));
    let (ready, exec) = (condition_marker("Ready", by_http()), condition_marker("Exec", by_exec()));
    apply(&namespace, &[empty, host, ready, exec, game("game"), marker("idle", by_http())]).await;
    wait_for_marks(&namespace, "game", SUCCEEDED).await;
    let errors = events(&namespace, "game", "MarkerProbeError").await;
    assert!(errors[0].contains("exec needs --container-runtime-endpoint"), "{errors:?}");

    for (name, message) in [
        ("empty", "spec.selector: is empty, so it matches no pod"),
        ("host", "spec.probes[0].probe.tcpSocket.host: probes go to the pod's own IP only"),
        ("ready", "spec.probes[0].podConditionType: Ready belongs to the kubelet"),
    ] {
        second.wait_for_log(message).await;
        assert_eq!(events(&namespace, name, "InvalidMarker").await, [message]);
    }
    assert_eq!(marks(&namespace, "game").await, SUCCEEDED);
    clean_up(&namespace).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_hung_or_talkative_command_holds_up_no_other_probe() {
    let (_turn, lab, namespace) = enter().await;
    let _observer = Observer::start(&lab, &[WITH_EXEC, &["--probe-concurrency=1"]].concat()).await;
    let mut hung = condition_marker("Hung", json!({"exec": {"command": ["sleep", "600"]}}));
    hung["spec"]["probes"][0]["probe"]["timeoutSeconds"] = 1.into();
    let flood = json!({"exec": {"command": ["head", "-c", "1000000", "/dev/zero"]}});
    let talkative = condition_marker("Talkative", flood);
    apply(&namespace, &[game("game"), hung, talkative, marker("idle", by_exec())]).await;
    let errors = events(&namespace, "game", "MarkerProbeError").await;
    assert!(errors.iter().any(|error| error.contains("the limit is: 262144")), "{errors:?}");
    wait_for_marks(&namespace, "game", "+ Hung=False Idle=True cost=-1 idle=yes").await;
    clean_up(&namespace).await;
}
