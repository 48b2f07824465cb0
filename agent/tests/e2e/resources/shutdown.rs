use super::{logind::Logind, *};
use crate::static_pods::{Manifest, web};
use crate::support::{PAUSE, has_restarted};

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_shutdown_waits_until_the_pods_have_stopped_in_order() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("shutdown").await;
    let settings = "shutdownGracePeriod: 200s\nshutdownGracePeriodCriticalPods: 60s";
    let _tuned = Tuned::start(&lab, settings).await;
    // It stops when the test lets it.
    let script =
        "trap 'until [ -e /scratch/go ]; do sleep 0.2; done; exit 1' TERM; sleep 600 & wait";
    let long_grace = json!({"terminationGracePeriodSeconds": 600});
    create(&namespace, "spared", script, json!({}), long_grace.clone()).await;
    create(&namespace, "needed", "", json!({}), critical()).await;
    let (manifest, mirror) = (Manifest::new(&lab, &namespace), web());
    manifest.write(json!({"containers": [{"name": "main", "image": PAUSE}]}));
    namespace.wait_for_all_ready(&["spared", "needed", &mirror]).await;
    // The bus may come after the agent.
    let logind = Logind::start(&lab).await;
    wait_until("the agent holds a lock", async || logind.is_inhibited()).await;
    assert_eq!(logind.state().max_delay_seconds, 201);

    let questions = logind.state().questions;
    logind.signal(true).await;
    wait_until("a signal is checked", async || logind.state().questions > questions).await;
    assert_untouched(&namespace, "spared").await;

    // Cancelled while the first group stops, which spares the second.
    logind.prepare_for_shutdown(true).await;
    let is_disrupted = |pod: &Pod| !condition(&json!(pod.status), "DisruptionTarget").is_null();
    namespace.wait_for_pod("spared", is_disrupted).await;
    logind.prepare_for_shutdown(false).await;
    namespace.wait_for_pod("spared", |pod| !is_disrupted(pod)).await;
    namespace.try_kubectl(&["exec", "spared", "--", "touch", "/scratch/go"]).await;
    namespace.wait_for_pod("spared", has_restarted).await;
    assert_untouched(&namespace, "needed").await;
    lab.wait_for_condition("Ready", "True").await;
    create(&namespace, "slow", script, json!({}), long_grace).await;
    namespace.wait_for_ready("slow").await;

    logind.prepare_for_shutdown(true).await;
    lab.wait_for_condition("Ready", "False").await;
    assert_eq!(condition(&node_status(&lab).await, "Ready")["message"], "node is shutting down");
    create(&namespace, "late", "", json!({}), critical()).await;
    failed(&namespace, "late", "NodeShutdown").await;
    assert_untouched(&namespace, "needed").await;
    assert!(logind.is_inhibited());

    namespace.try_kubectl(&["exec", "slow", "--", "touch", "/scratch/go"]).await;
    wait_until("the agent lets go", async || !logind.is_inhibited()).await;
    for (name, exit_code) in [("slow", 1), ("needed", 137)] {
        let status = failed(&namespace, name, "Terminated").await;
        assert_eq!(status["message"], "Pod was terminated in response to imminent node shutdown.");
        assert_eq!(condition(&status, "DisruptionTarget")["reason"], "TerminationByKubelet");
        assert_eq!(status["containerStatuses"][0]["state"]["terminated"]["exitCode"], exit_code);
    }

    logind.prepare_for_shutdown(false).await;
    wait_until("the agent holds a lock again", async || logind.is_inhibited()).await;
    lab.wait_for_condition("Ready", "True").await;
    wait_for_event(&lab, NODE, "Shutdown", "detected shutdown cancellation").await;

    // Of the pods that have failed, only the static one comes back: now, and as after a reboot.
    namespace.wait_for_ready(&mirror).await;
    logind.prepare_for_shutdown(true).await;
    failed(&namespace, &mirror, "Terminated").await;
    drop(logind);
    lab.kill("node").await;
    lab.again("node").await;
    namespace.wait_for_ready(&mirror).await;
    drop(manifest);
    failed(&namespace, "slow", "Terminated").await;
}
