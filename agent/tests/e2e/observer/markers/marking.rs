//! Marks come, flip and go.

use super::*;

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn every_kind_of_probe_marks_the_pod_and_opens_its_readiness_gate() {
    let (_turn, lab, namespace) = enter().await;
    let mut observer = Observer::start(&lab, WITH_EXEC).await;
    let mut pod = game("game");
    pod["spec"]["readinessGates"] = json!([{"conditionType": "Idle"}]);
    let tcp = condition_marker("Tcp", json!({"tcpSocket": {"port": 8080}}));
    // The pod's web server does not speak gRPC.
    let grpc = condition_marker("Grpc", json!({"grpc": {"port": 8080}}));
    let http = condition_marker("Http", by_http());
    apply(&namespace, &[pod, marker("idle", by_exec()), http, tcp, grpc]).await;
    let passing = "+ Grpc=False Http=True Idle=True Tcp=True cost=-1 idle=yes";
    wait_for_marks(&namespace, "game", passing).await;
    namespace.wait_for_ready("game").await;

    let writes = "podwright_marker_writes_total{result=\"success\"}";
    wait_for_successes(&observer, 3.0).await;
    let written = observer.metric(writes).await.unwrap();
    wait_for_successes(&observer, 9.0).await;
    assert_eq!(observer.metric(writes).await, Some(written));

    namespace.kubectl(&["exec", "game", "--", "rm", "/tmp/idle"]).await;
    wait_for_marks(&namespace, "game", "+ Grpc=False Http=False Idle=False Tcp=True idle=no").await;
    let condition = |pod: &Pod, type_: &str| {
        let mut conditions = pod.status.clone()?.conditions?.into_iter();
        conditions.find(|condition| condition.type_ == type_)
    };
    let is_unready = |pod: &Pod| condition(pod, "Ready").is_some_and(|it| it.status == "False");
    let pod = namespace.wait_for_pod("game", is_unready).await;
    let message = condition(&pod, "Http").unwrap().message.unwrap();
    assert_eq!(message, "HTTP probe failed with statuscode: 404");

    namespace.kubectl(&["exec", "game", "--", "touch", "/tmp/idle"]).await;
    wait_for_marks(&namespace, "game", passing).await;
    let pod = namespace.wait_for_ready("game").await;
    assert_eq!(condition(&pod, "Http").unwrap().message, None);

    namespace.kubectl(&["delete", "podprobemarkers.podwright.io", "--all"]).await;
    wait_for_marks(&namespace, "game", "").await;
    observer.wait_for_metric("podwright_marker_probes_scheduled", Some(0.0)).await;
    observer.stop().await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn only_what_was_written_is_removed_even_after_the_agent_was_down() {
    let (_turn, lab, namespace) = enter().await;
    let mut observer = Observer::start(&lab, &["--probe-markers"]).await;
    let mut labelled = game("labelled");
    labelled["metadata"]["labels"]["idle"] = "yes".into();
    let objects = [game("plain"), game("changed"), labelled, marker("idle", by_http())];
    apply(&namespace, &objects).await;
    for pod in ["plain", "changed", "labelled"] {
        wait_for_marks(&namespace, pod, SUCCEEDED).await;
    }
    let conflicts = events(&namespace, "labelled", "MarkConflict").await;
    assert!(conflicts[0].contains("leaves the label idle alone"), "{conflicts:?}");

    label(&namespace, "plain", json!({"app": "other"})).await;
    wait_for_marks(&namespace, "plain", "").await;
    label(&namespace, "plain", json!({"app": "game"})).await;
    wait_for_marks(&namespace, "plain", SUCCEEDED).await;

    observer.kill().await;
    label(&namespace, "plain", json!({"app": "other"})).await;
    observer = Observer::start(&lab, &["--probe-markers"]).await;
    wait_for_marks(&namespace, "plain", "").await;
    wait_for_successes(&observer, 4.0).await;
    let writes = observer.metric("podwright_marker_writes_total{result=\"success\"}").await;
    assert_eq!(writes, Some(1.0), "the other pods had their marks already");

    observer.kill().await;
    label(&namespace, "changed", json!({"idle": "mine"})).await;
    namespace.kubectl(&["delete", "podprobemarker.podwright.io", "idle"]).await;
    let _observer = Observer::start(&lab, &["--probe-markers"]).await;
    wait_for_marks(&namespace, "changed", "idle=mine").await;
    wait_for_marks(&namespace, "labelled", "idle=yes").await;
}

/// openkruise/kruise#2367.
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn deleting_a_marker_leaves_its_namesake_in_another_namespace_alone() {
    let (_turn, lab, kept) = enter().await;
    let dropped = lab.namespace("markers").await;
    let _observer = Observer::start(&lab, WITH_EXEC).await;
    for namespace in [&kept, &dropped] {
        apply(namespace, &[game("game"), marker("idle", by_exec())]).await;
    }
    for namespace in [&kept, &dropped] {
        wait_for_marks(namespace, "game", SUCCEEDED).await;
    }
    dropped.kubectl(&["delete", "podprobemarker.podwright.io", "idle"]).await;
    wait_for_marks(&dropped, "game", "").await;
    assert_eq!(marks(&kept, "game").await, SUCCEEDED);

    kept.kubectl(&["exec", "game", "--", "rm", "/tmp/idle"]).await;
    wait_for_marks(&kept, "game", FAILED).await;
    assert_eq!(marks(&dropped, "game").await, "");
    clean_up(&kept).await;
}
