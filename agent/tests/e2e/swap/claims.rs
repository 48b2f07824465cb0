//! Each agent unprepares a claim that the other has prepared.

use serde_json::json;

use super::{Turns, identity};
use crate::{
    dra::{Driver, pod},
    support::{Lab, wait_until},
};

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_claim_in_use_is_handed_over_both_ways() {
    let lab = Lab::exclusive().await;
    let (ours, theirs) = (lab.namespace("swap-claim").await, lab.namespace("swap-claim").await);
    let turns = Turns { lab: &lab, namespace: &theirs };
    // A kubelet that starts deletes the slices of its node, and this driver does not put them back.
    let our_driver = Driver::start(&lab, &ours, &["--all-nodes"]).await;
    let their_driver = Driver::start(&lab, &theirs, &["--all-nodes"]).await;
    let user = |name| pod(name, &[("main", json!([{"name": "gpu"}]))]);
    ours.apply(&user("first")).await;
    ours.wait_for_ready("first").await;

    turns.kubelet().await;
    theirs.apply(&[user("first"), user("second")].join("\n")).await;
    ours.kubectl(&["delete", "pod", "first"]).await;
    assert_eq!(our_driver.journal(), "prepare gpu\nunprepare gpu\n");
    theirs.wait_for_ready("first").await;
    let before = identity(&theirs.wait_for_ready("second").await);
    // The kubelet may prepare a claim once for each pod that comes at the same moment.
    let prepared = their_driver.journal();

    turns.podwright().await;
    theirs.kubectl(&["delete", "pod", "first"]).await;
    assert_eq!(their_driver.journal(), prepared);
    assert_eq!(identity(&theirs.wait_for_ready("second").await), before);

    // With the pod and its claim gone, only the checkpoint can tell what to unprepare.
    lab.kill("node").await;
    theirs.kubectl(&["delete", "pod", "second", "--force", "--grace-period=0"]).await;
    theirs.kubectl(&["delete", "resourceclaim", "gpu"]).await;
    lab.again("node").await;
    let expected = prepared + "unprepare gpu\n";
    wait_until("it is unprepared", async || their_driver.journal() == expected).await;
}
