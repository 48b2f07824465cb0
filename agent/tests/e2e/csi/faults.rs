//! The agent is killed, and drivers hang or are replaced.

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::Writer;
use crate::support::{CsiDriver, Lab, wait_until};

const FORCE: [&str; 3] = ["--force", "--grace-period=0", "--wait=false"];

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn volumes_are_found_again_though_their_pods_and_claims_went_while_the_agent_was_dead() {
    let lab = Lab::exclusive().await;
    let namespace = &lab.namespace("csi-kill").await;
    let mut driver = CsiDriver::running(&lab, namespace, "--attach --stage").await;
    for claim in ["kept", "dropped", "half-staged", "half-published"] {
        driver.claim(namespace, claim, json!({})).await;
    }
    let kept = Writer::create(namespace, "kept", "kept").await;
    let sharing = Writer::create(namespace, "sharing", "kept").await;
    let dropped = Writer::create(namespace, "dropped", "dropped").await;
    let (kept, sharing) = (kept.started(&driver).await, sharing.started(&driver).await);
    let dropped = dropped.started(&driver).await;
    // The agent never learns that these calls took effect.
    let mut faults = String::new();
    for (name, call, mounts) in
        [("half-published", "NodePublishVolume", 7), ("half-staged", "NodeStageVolume", 8)]
    {
        faults += &format!("{call} hang-after\n");
        driver.set_faults(&faults);
        Writer::create(namespace, name, name).await;
        wait_until("the call has taken effect", async || driver.mounts().len() == mounts).await;
    }

    lab.kill("node").await;
    driver.set_faults("");
    let gone = ["dropped", "half-staged", "half-published"];
    namespace.kubectl(&[&["delete", "pod", "sharing"][..], &gone, &FORCE].concat()).await;
    namespace.kubectl(&[&["delete", "pvc"][..], &gone].concat()).await;
    assert_eq!(driver.in_use().await.len(), 4);
    // As a kill between the removal of a record and that of its folder leaves it.
    let staging = format!("/var/lib/kubelet/plugins/kubernetes.io/csi/{}", namespace.name());
    std::fs::create_dir(format!("{staging}/{:064}", 0)).unwrap();
    lab.again("node").await;

    wait_until("one volume is left", async || driver.in_use().await.len() == 1).await;
    wait_until("it is left to one pod", async || driver.mounts().len() == 2).await;
    kept.assert_undisturbed(&driver).await;
    namespace.kubectl(&["delete", "pod", "kept"]).await;
    driver.assert_released().await;
    for writer in [kept, sharing, dropped] {
        writer.assert_nothing_lost(&driver);
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_hung_driver_holds_up_only_its_own_pods() {
    let lab = Lab::shared().await;
    let (stuck, free) = (&lab.namespace("csi-hung").await, &lab.namespace("csi-well").await);
    let mut hung = CsiDriver::running(&lab, stuck, "--stage").await;
    let mut well = CsiDriver::running(&lab, free, "--stage").await;
    hung.claim(stuck, "disk", json!({})).await;
    well.claim(free, "disk", json!({})).await;
    hung.set_faults("NodeStageVolume hang-after");
    let waiting = Writer::create(stuck, "writer", "disk").await;
    wait_until("the driver hangs", async || !hung.mounts().is_empty()).await;

    Writer::create(free, "writer", "disk").await.started(&well).await;
    free.kubectl(&["delete", "pod", "writer"]).await;
    well.assert_released().await;
    let status = stuck.api::<Pod>().get("writer").await.unwrap().status.unwrap();
    assert_eq!(status.phase.as_deref(), Some("Pending"));

    hung.set_faults("");
    waiting.started(&hung).await;
    stuck.kubectl(&["delete", "pod", "writer"]).await;
    hung.assert_released().await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_call_that_took_effect_and_then_failed_is_undone() {
    let lab = Lab::shared().await;
    let namespace = &lab.namespace("csi-doubt").await;
    let mut driver = CsiDriver::running(&lab, namespace, "--attach --stage").await;
    for (name, call) in [("staged", "NodeStageVolume"), ("published", "NodePublishVolume")] {
        driver.claim(namespace, name, json!({})).await;
        let has_failed = |how: &str| {
            let mut calls = driver.calls().into_iter();
            calls.any(|it| it.name == call && it.volume == name && it.outcome.starts_with(how))
        };
        driver.set_faults(&format!("{call} fail-after"));
        Writer::create(namespace, name, name).await;
        wait_until("the call is in doubt", async || has_failed("DeadlineExceeded")).await;
        // A plain failure says nothing about what the earlier call did.
        driver.set_faults(&format!("{call} fail"));
        wait_until("the call fails plainly", async || has_failed("Internal")).await;
        namespace.kubectl(&["delete", "pod", name]).await;
        wait_until("nothing is mounted", async || driver.mounts().is_empty()).await;
    }
    driver.assert_released().await;
}
