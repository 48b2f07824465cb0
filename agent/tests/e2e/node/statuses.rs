//! Pods' statuses and events, as the API server ends up holding them.

use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{ResourceExt, api::ListParams};

use super::*;
use crate::support::container_id;

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn others_conditions_stay_and_what_the_node_clears_is_cleared() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("conditions").await;
    let mut gated = pod("gated", "sleep 3600");
    gated["spec"]["readinessGates"] = json!([{"conditionType": "example.com/gate"}]);
    namespace.apply(&gated.to_string()).await;
    let running = json!(namespace.wait_for_phase("gated", "Running").await);
    assert_eq!(condition(&running["status"], "Ready")["reason"], "ReadinessGatesNotReady");

    let gate = json!({"type": "example.com/gate", "status": "True", "reason": "Theirs"});
    let meddling = json!({"conditions": [gate], "message": "stale", "podIPs": [running["status"]["podIPs"][0], {"ip": "2001:db8::1"}]});
    patch_status(&lab, &["-n", namespace.name(), "pod", "gated"], meddling).await;

    let ready = json!(namespace.wait_for_ready("gated").await);
    assert_eq!(*condition(&ready["status"], "example.com/gate"), gate);
    assert_eq!(condition(&ready["status"], "Ready")["reason"], Value::Null);
    assert_eq!(ready["status"]["message"], Value::Null);
    assert_eq!(ready["status"]["podIPs"], running["status"]["podIPs"]);

    namespace.kubectl(&["delete", "pod", "gated"]).await;
    assert!(namespace.api::<Pod>().get_opt("gated").await.unwrap().is_none());
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_pod_that_is_forced_out_leaves_its_successor_alone() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("reborn").await;
    let manifest = pod("web", "sleep 3600");
    let first = namespace.start(&manifest).await;

    // The agent wakes to a pod that is terminating, with the news of its successor right behind.
    lab.signal("node", "STOP").await;
    namespace.kubectl(&["delete", "pod", "web", "--wait=false"]).await;
    namespace.kubectl(&["delete", "pod", "web", "--force"]).await;
    namespace.apply(&manifest.to_string()).await;
    lab.signal("node", "CONT").await;

    let folder = format!("/var/lib/kubelet/pods/{}", first.uid().unwrap());
    wait_until("the first pod is cleaned up", async || !std::fs::exists(&folder).unwrap()).await;
    let second = namespace.wait_for_ready("web").await;
    assert_ne!(second.uid(), first.uid());
    assert_eq!(second.metadata.deletion_timestamp, None);
    assert_ne!(container_id(&second), container_id(&first));
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_repeated_event_is_counted() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("events").await;
    let mut crasher = pod("crasher", "exit 1");
    crasher["spec"]["restartPolicy"] = "Always".into();
    namespace.apply(&crasher.to_string()).await;

    let started = ListParams::default().fields("reason=Started");
    let events = wait_for("a second start is counted", async || {
        let events = namespace.api::<Event>().list(&started).await.unwrap().items;
        events.iter().any(|event| event.count >= Some(2)).then_some(events)
    })
    .await;
    assert_eq!(events.len(), 1);
    assert_eq!(json!(events[0].source), json!({"component": "kubelet", "host": NODE}));
    assert_eq!(events[0].involved_object.field_path.as_deref(), Some("spec.containers{main}"));
    assert!(namespace.kubectl(&["describe", "pod", "crasher"]).await.contains("Started container"));
}
