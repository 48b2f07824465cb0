//! What a start and a stop cost, alone and in a crowd.

use super::*;
use crate::{Lookup, manager::start_slots};

fn with_config_map(volume: &str) -> Value {
    let mounts = json!({"volumeMounts": [{"name": volume, "mountPath": "/mounted"}]});
    let volume =
        json!({"name": volume, "projected": {"sources": [{"configMap": {"name": "map"}}]}});
    json!({"containers": [container("app", mounts)], "volumes": [volume]})
}

/// The size of a burst follows this machine's cores.
fn roomy() -> Sim {
    Sim::with(0, |sim| sim.config.capacity.update(|node| node.allocatable.pods = 100_000))
}

#[tokio::test(start_paused = true)]
async fn pods_of_a_burst_take_turns_and_each_costs_one_write() {
    let (sim, count) = (roomy(), start_slots() * 4);
    sim.runtime.state().sandbox_time = Duration::from_millis(800);
    (0..count).for_each(|index| sim.create(&format!("p{index}"), json!({"containers": [app()]})));

    wait_millis(500).await;
    assert_eq!(std::fs::read_dir(sim.config.pods_dir()).unwrap().count(), start_slots());
    wait(10).await;
    assert_eq!(sim.journal("start").len(), count);
    assert_eq!(sim.api().writes.len(), count);
}

#[tokio::test(start_paused = true)]
async fn pods_that_wait_for_the_network_take_their_turns_when_it_comes() {
    let (sim, count) = (roomy(), start_slots() * 4);
    sim.runtime.edit(|it| (it.lacks_network, it.sandbox_time) = (true, Duration::from_secs(1)));
    (0..count).for_each(|index| sim.create(&format!("p{index}"), json!({"containers": [app()]})));
    sim.create("host", json!({"containers": [app()], "hostNetwork": true}));
    wait(30).await;
    assert_eq!(sim.times("start host/app"), [1]);

    sim.runtime.state().lacks_network = false;
    wait_millis(1900).await;
    assert_eq!(sim.journal("sandbox p").len(), start_slots());
    wait(10).await;
    assert_eq!(sim.journal("start p").len(), count);
}

#[tokio::test(start_paused = true)]
async fn after_a_reboot_a_pod_that_queues_is_not_shown_as_ready() {
    let (mut sim, count) = (roomy(), start_slots() * 4);
    let spec = json!({"initContainers": [exits("init", 0, 0)], "containers": [app()]});
    let names = Vec::from_iter((0..count).map(|index| format!("p{index}")));
    names.iter().for_each(|name| sim.create(name, spec.clone()));
    wait(10).await;
    assert!(names.iter().all(|name| sim.is_ready(name)));

    sim.runtime.state().sandbox_time = Duration::from_secs(5);
    sim.kill_and(Sim::end_all_processes).await;
    wait_millis(1500).await;
    assert!(!names.iter().any(|name| sim.is_ready(name)));
}

#[tokio::test(start_paused = true)]
async fn stuck_pods_make_way_and_a_critical_pod_does_not_queue() {
    let sim = roomy();
    sim.cluster.config_maps.set("map", Lookup::Pending);
    (0..start_slots()).for_each(|index| sim.create(&format!("p{index}"), with_config_map("own")));
    wait_millis(100).await;
    sim.create("plain", json!({"containers": [app()]}));
    sim.create("critical", json!({"containers": [app()], "priority": 2_000_000_000}));

    wait(10).await;
    assert_eq!([sim.times("start critical/app"), sim.times("start plain/app")], [[0], [2]]);
    assert_eq!(sim.waiting_reason("p0", "app"), "ContainerCreating");
}

#[tokio::test(start_paused = true)]
async fn a_sandbox_waits_for_all_volumes_but_the_token_and_a_container_for_all() {
    let sim = Sim::new(0);
    sim.cluster.config_maps.set("map", Lookup::Pending);
    sim.create("own", with_config_map("own"));
    sim.create("token", with_config_map("kube-api-access-x7k2p"));
    wait(10).await;
    assert_eq!([sim.journal("sandbox"), sim.journal("start")], [vec!["sandbox token"], vec![]]);

    sim.cluster.config_maps.put("map", json!({}));
    wait(1).await;
    assert!(sim.is_ready("own") && sim.is_ready("token"));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_is_no_news_but_a_change_of_readiness_during_it_is() {
    let more = json!({"command": ["ignore-term"], "readinessProbe": exec("ready")});
    let sim = Sim::new(0);
    sim.set_passing(&["ready"]);
    sim.create("web", app_with(more));
    wait(5).await;
    let writes = sim.api().writes.len();

    sim.api().edit("web", |pod| {
        pod.metadata.generation = Some(2);
        pod.metadata.deletion_timestamp = Some(api_time(clock::wall()));
        pod.metadata.deletion_grace_period_seconds = Some(600);
    });
    wait(10).await;
    assert_eq!(sim.api().writes.len(), writes);
    sim.set_passing(&[]);
    wait(4).await;
    assert!(!sim.is_ready("web"));
    assert_eq!(sim.status("web").observed_generation, Some(2));
}
