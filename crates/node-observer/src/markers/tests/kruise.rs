//! Markers of the group `apps.kruise.io`.

use super::*;

fn kruises() -> Value {
    let mut marker = idle();
    marker["apiVersion"] = "apps.kruise.io/v1alpha1".into();
    marker["spec"]["probes"][0]["probe"] = json!({"exec": {"command": ["idle"]}});
    marker
}

#[tokio::test(start_paused = true)]
async fn it_has_kruises_defaults() {
    let world = World::new();
    let _agent = world.start(&[kruises()]).await;
    world.cluster().exit_code = Ok(1);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(world.marks(), FAILED);
}

#[tokio::test(start_paused = true)]
async fn it_takes_over_what_kruise_has_left_on_the_pod() {
    let world = World::new();
    world.edit(|pod| {
        pod["metadata"]["labels"] = json!({"app": "game", "idle": "yes", "other": "1"});
        pod["metadata"]["annotations"]["cost"] = "-1".into();
        let conditions = pod["status"]["conditions"].as_array_mut().unwrap();
        conditions.push(json!({"type": "Idle", "status": "True"}));
    });
    world.cluster().exit_code = Ok(1);
    let _agent = world.start(&[kruises()]).await;
    assert_eq!(world.marks(), format!("{FAILED} other=1"));
    assert_eq!(world.cluster().writes, 1);
}

#[tokio::test(start_paused = true)]
async fn once_kruise_itself_acts_on_it_probing_stops_and_the_marks_stay() {
    let world = World::new();
    let agent = world.start(&[kruises()]).await;
    let mut claimed = kruises();
    claimed["metadata"]["finalizers"] = json!(["kruise.io/node-pod-probe-cleanup"]);
    agent.markers.put(&claimed).unwrap();
    assert_eq!(world.settled_marks().await, "Idle=True cost=-1 idle=yes");
    world.cluster().execs.clear();
    world.cluster().exit_code = Ok(1);
    settle().await;
    assert_eq!(world.cluster().execs.len(), 0);
    agent.markers.put(&kruises()).unwrap();
    assert_eq!(world.settled_marks().await, FAILED);
}

#[tokio::test(start_paused = true)]
async fn a_probe_without_marks_shows_only_in_the_record() {
    let (world, mut marker) = (World::new(), kruises());
    marker["spec"]["probes"][0]["podConditionType"] = "".into();
    marker["spec"]["probes"][0]["markerPolicy"] = json!([]);
    let _agent = world.start(&[marker]).await;
    assert_eq!(world.marks(), "+");
    world.cluster().exit_code = Ok(1);
    assert_eq!(world.settled_marks().await, "");
}

#[tokio::test(start_paused = true)]
async fn a_label_that_it_took_over_outlasts_it() {
    let (world, mut marker) = (World::new(), kruises());
    world.edit(|pod| pod["metadata"]["labels"]["idle"] = "starting".into());
    marker["spec"]["selector"]["matchLabels"]["idle"] = "starting".into();
    let _agent = world.start(&[marker]).await;
    settle().await;
    assert_eq!(world.settled_marks().await, "cost=-1 idle=yes");
}
