//! When a probe runs, and which state it is in.

use super::*;

#[tokio::test(start_paused = true)]
async fn thresholds_count_results_in_a_row_and_only_a_change_is_written() {
    let (world, mut marker) = (World::new(), idle());
    marker["spec"]["probes"][0]["probe"] =
        json!({"exec": {"command": ["idle"]}, "successThreshold": 2});
    let _agent = world.start(&[marker]).await;
    assert_eq!(world.marks(), "", "one success is not enough");
    // By default, a probe runs every ten seconds and takes three failures.
    let steps = [0, 0, 1, 1, 0, 1, 1].map(|code| (code, SUCCEEDED));
    for (code, expected) in steps.into_iter().chain([(1, FAILED), (0, FAILED), (1, FAILED)]) {
        world.cluster().exit_code = Ok(code);
        assert_eq!(world.settled_marks().await, expected);
    }
    let cluster = world.cluster();
    assert_eq!((cluster.writes, cluster.execs.len()), (2, 11));
    assert_eq!(cluster.pod["status"]["conditions"][1]["message"], "busy");
}

/// openkruise/kruise#1432, where the pod's status is ahead of the runtime.
#[tokio::test(start_paused = true)]
async fn a_container_that_the_runtime_lacks_gets_no_mark_until_it_appears() {
    let world = World::new();
    world.cluster().exit_code = Err(RuntimeError::Failed("container not found".into()));
    let _agent = world.start(&[idle()]).await;
    assert_eq!(world.marks(), "");
    world.cluster().exit_code = Ok(0);
    assert_eq!(world.settled_marks().await, SUCCEEDED);
    world.cluster().exit_code = Err(RuntimeError::Unavailable("restarting".into()));
    assert_eq!(world.settled_marks().await, SUCCEEDED);
}

#[tokio::test(start_paused = true)]
async fn a_success_does_not_outlive_its_container() {
    let (world, mut marker) = (World::new(), idle());
    marker["spec"]["probes"][0]["probe"]["initialDelaySeconds"] = 15.into();
    let _agent = world.start(&[marker]).await;
    assert_eq!(world.marks(), "");
    assert_eq!(world.settled_marks().await, SUCCEEDED);

    world.edit(|pod| pod["status"]["containerStatuses"] = running("c2"));
    assert_eq!(world.settled_marks().await, FAILED);
    assert_eq!(world.settled_marks().await, SUCCEEDED);
    assert_eq!(world.cluster().execs.pop().unwrap(), "c2");

    world.edit(|pod| pod["status"]["containerStatuses"][0]["state"] = json!({"terminated": {}}));
    assert_eq!(world.settled_marks().await, FAILED);
}

#[tokio::test(start_paused = true)]
async fn only_an_active_and_initialized_pod_is_probed() {
    let endings: [fn(&mut Value); 2] = [
        |pod| pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z".into(),
        |pod| pod["status"]["phase"] = "Succeeded".into(),
    ];
    for end in endings {
        let world = World::new();
        world.edit(|pod| pod["status"]["conditions"][0]["status"] = "False".into());
        let agent = world.start(&[idle()]).await;
        assert_eq!(world.cluster().execs.len(), 0);
        world.edit(|pod| pod["status"]["conditions"][0]["status"] = "True".into());
        assert_eq!(world.settled_marks().await, SUCCEEDED);

        world.edit(end);
        settle().await;
        world.cluster().execs.clear();
        assert_eq!(world.settled_marks().await, SUCCEEDED);
        assert_eq!(world.cluster().execs.len(), 0);
        agent.markers.delete(&Key::new("games", "idle"));
        assert_eq!(world.settled_marks().await, "");
    }
}

/// As after a reboot, when the observer comes back too late to see the container exit.
#[tokio::test(start_paused = true)]
async fn a_success_does_not_last_while_the_pod_is_initialized_again() {
    let world = World::new();
    drop(world.start(&[idle()]).await);
    world.edit(|pod| {
        pod["status"]["conditions"][0]["status"] = "False".into();
        pod["status"]["containerStatuses"][0]["state"] = json!({"waiting": {}});
    });
    let _agent = world.start(&[idle()]).await;
    assert_eq!(world.marks(), FAILED);

    world.edit(|pod| pod["status"]["containerStatuses"] = running("c2"));
    assert_eq!(world.settled_marks().await, FAILED, "it is not probed yet");
    world.edit(|pod| pod["status"]["conditions"][0]["status"] = "True".into());
    assert_eq!(world.settled_marks().await, SUCCEEDED);
}

#[tokio::test(start_paused = true)]
async fn a_restart_writes_nothing_and_removes_nothing_before_the_markers_are_listed() {
    let world = World::new();
    drop(world.start(&[idle()]).await);
    drop(world.start(&[idle()]).await);
    let agent = world.boot();
    assert_eq!(world.settled_marks().await, SUCCEEDED);
    assert_eq!(world.cluster().writes, 1);
    agent.markers.sync();
    assert_eq!(world.settled_marks().await, "");
}

#[tokio::test(start_paused = true)]
async fn an_edit_takes_effect_and_an_invalid_one_loses_nothing() {
    let (world, mut marker) = (World::new(), idle());
    let agent = world.start(&[idle()]).await;
    let mut edit = |pointer: &str, value: Value| {
        *marker.pointer_mut(pointer).unwrap() = value;
        let generation = &mut marker["metadata"]["generation"];
        *generation = (generation.as_i64().unwrap() + 1).into();
        agent.markers.put(&marker).unwrap();
    };
    edit("/spec/probes/0/podConditionType", "Ready".into());
    assert_eq!(world.settled_marks().await, SUCCEEDED);
    edit("/spec/probes/0/podConditionType", "Free".into());
    assert_eq!(world.settled_marks().await, "+ Free=True cost=-1 idle=yes");
    edit("/spec/probes/0/markerPolicy/0/labels", json!({"free": ""}));
    assert_eq!(world.settled_marks().await, "+ Free=True cost=-1 free=");
    edit("/spec/selector", json!({}));
    assert_eq!(world.settled_marks().await, "");
    assert_eq!(world.cluster().writes, 4);
}

#[tokio::test(start_paused = true)]
async fn a_marker_that_waits_for_a_finalizer_counts_as_deleted() {
    let (world, mut marker) = (World::new(), idle());
    let agent = world.start(&[idle()]).await;
    marker["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z".into();
    marker["metadata"]["generation"] = 2.into();
    agent.markers.put(&marker).unwrap();
    assert_eq!(world.settled_marks().await, "");
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_is_retried_with_back_off() {
    for code in [403, 404, 500] {
        let world = World::new();
        world.cluster().outage = Some(code);
        let _agent = world.start(&[idle()]).await;
        sleep(Duration::from_secs(600)).await;
        let refusals = world.cluster().refusals;
        assert!(refusals <= 25, "{code}: {refusals} requests in ten minutes");
        world.cluster().outage = None;
        sleep(Duration::from_secs(40)).await;
        assert_eq!(world.marks(), SUCCEEDED, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_gets_at_most_32_probes() {
    let world = World::new();
    let markers = (10..50).map(|number| {
        let mut marker = idle();
        marker["metadata"] = json!({"namespace": "games", "name": format!("m{number}")});
        marker["spec"]["probes"][0]["podConditionType"] = format!("C{number}").into();
        marker
    });
    let _agent = world.start(&markers.collect::<Vec<_>>()).await;
    assert_eq!(world.marks().matches("=True").count(), 32);
    assert!(world.marks().contains("C41=True"));
}
