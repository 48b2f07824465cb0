//! Kruise's own markers, and the counts of their pods.

use super::{super::DEPLOY, *};

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_probe_without_marks_shows_in_events_and_in_the_counts() {
    let (_turn, lab, namespace) = enter().await;
    let crd = format!("{DEPLOY}/kruise/crd");
    lab.kubectl(&["apply", "-f", &crd]).await;
    lab.kubectl(&["wait", "--for=condition=Established", "-f", &crd]).await;
    // An earlier test's second node may hold it, which would delay the counts by a minute.
    lab.kubectl(&["delete", "lease", "podwright-marker-counts", "--ignore-not-found"]).await;
    let mut deaf = game("deaf");
    deaf["spec"]["containers"][0]["command"] = json!(["sleep", "3600"]);
    let probe =
        json!({"name": "Idle", "containerName": "main", "probe": {"tcpSocket": {"port": 8080}}});
    let marker = json!({
        "apiVersion": "apps.kruise.io/v1alpha1", "kind": "PodProbeMarker", "metadata": {"name": "tcp"},
        "spec": {"selector": {"matchLabels": {"app": "game"}}, "probes": [probe]},
    });
    apply(&namespace, &[game("game"), deaf, marker]).await;
    let mut observer = Observer::start(&lab, &["--probe-markers", "--kruise-markers"]).await;

    let succeeded = events(&namespace, "game", "KruiseProbeSucceeded").await;
    assert_eq!(succeeded[0], "probe \"Idle\" of marker apps.kruise.io/tcp succeeds");
    assert!(events(&namespace, "deaf", "KruiseProbeFailed").await[0].contains("refused"));
    let name = "podprobemarker.apps.kruise.io/tcp";
    wait_for_counts(&namespace, name, ["2", "1"]).await;
    namespace.kubectl(&["delete", "pod", "game"]).await;
    wait_for_counts(&namespace, name, ["1", "0"]).await;

    observer.stop().await;
    lab.kubectl(&["delete", "-f", &crd]).await;
    clean_up(&namespace).await;
}
