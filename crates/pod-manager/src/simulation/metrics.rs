//! What the manager counts and times, on the fake clock.

use podwright_core::metric::Metric;

use super::*;
use crate::usage::volume_counts;

/// How many durations there are, and their sum in whole seconds.
fn timed(metric: &Metric, labels: &[&str]) -> (u64, u64) {
    metric
        .get(labels)
        .map(|it| (it.durations.count, it.durations.sum.as_secs()))
        .unwrap_or_default()
}

#[tokio::test(start_paused = true)]
async fn a_start_is_timed_once_and_an_idle_pod_has_no_syncs() {
    let mut sim = Sim::new(0);
    let metrics = sim.config.metrics.clone();
    sim.create("web", json!({"initContainers": [exits("init", 0, 7)], "containers": [app()]}));
    wait(10).await;
    assert_eq!(timed(&metrics.pod_starts, &[]), (1, 7));
    assert_eq!(timed(&metrics.syncs, &["create"]), (1, 0), "the init container's run is no sync");

    let before = timed(&metrics.syncs, &["sync"]);
    wait(600).await;
    assert_eq!(timed(&metrics.syncs, &["sync"]), before);
    sim.api().edit("web", |pod| pod.metadata.labels = Some([("a".into(), "b".into())].into()));
    wait(1).await;
    assert_eq!(timed(&metrics.syncs, &["update"]).0, 1);

    sim.crash("web/app");
    wait(30).await;
    sim.restart_agent().await;
    wait(30).await;
    assert_eq!(timed(&metrics.pod_starts, &[]).0, 1);
}

#[tokio::test(start_paused = true)]
async fn a_sync_lasts_as_long_as_its_actions() {
    let hook = json!({"lifecycle": {"postStart": {"sleep": {"seconds": 70}}}});
    let sim = Sim::running(app_with(hook)).await;
    wait(80).await;
    assert_eq!(timed(&sim.config.metrics.syncs, &["create"]), (1, 70));
}

#[tokio::test(start_paused = true)]
async fn each_relist_is_timed() {
    let sim = Sim::new(0);
    wait(190).await;
    let metrics = &sim.config.metrics;
    assert_eq!(timed(&metrics.relist_durations, &[]), (4, 0));
    assert_eq!(timed(&metrics.relist_intervals, &[]), (3, 180));
    assert!(metrics.last_relist.get(&[]).is_some());
}

#[tokio::test(start_paused = true)]
async fn evictions_are_counted_from_zero() {
    let mut sim = Sim::running(json!({"containers": [app()]})).await;
    sim.run_short(Some(seconds(20))).await;
    let evictions = || sim.config.metrics.evictions.get(&["pid.available"]).map(|it| it.value);
    wait(1).await;
    assert_eq!(evictions(), Some(0.0));
    wait(120).await;
    assert_eq!(evictions(), Some(1.0));
}

#[tokio::test(start_paused = true)]
async fn each_try_of_a_probe_is_counted_and_failures_are_not_timed() {
    let sim = Sim::running(app_with(json!({"readinessProbe": exec("check")}))).await;
    wait_millis(2500).await;
    sim.set_passing(&["check"]);
    wait(5).await;
    let probes = sim.managed.list()[0].snapshot().probes;
    let count = |result| probes.results.get(&["app", "Readiness", result]).map(|it| it.value);
    assert_eq!(["failed", "successful", "unknown"].map(count), [Some(3.0), Some(5.0), None]);
    assert_eq!(timed(&probes.durations, &["app", "Readiness"]).0, 5);
}

#[tokio::test(start_paused = true)]
async fn volumes_are_counted_and_their_operations_timed() {
    let mounts =
        ["scratch", "settings"].map(|it| json!({"name": it, "mountPath": format!("/{it}")}));
    let sim = Sim::running(json!({
        "containers": [container("app", json!({"volumeMounts": mounts}))],
        "volumes": [
            {"name": "scratch", "emptyDir": {}},
            {"name": "unused", "emptyDir": {}},
            {"name": "settings", "configMap": {"name": "settings"}},
        ],
    }))
    .await;
    let counts = || {
        let pods = Vec::from_iter(sim.managed.list().iter().map(|it| it.snapshot()));
        let counts = volume_counts(&sim.config, &pods).into_iter();
        Vec::from_iter(counts.map(|(name, it)| format!("{name} {}/{}", it.actual, it.desired)))
    };
    let operations = |name, status, plugin| {
        let labels = ["false", name, status, &format!("kubernetes.io/{plugin}")];
        timed(&sim.config.metrics.storage_operations, &labels).0
    };
    assert_eq!(counts(), ["kubernetes.io/configmap 0/1", "kubernetes.io/empty-dir 1/1"]);
    assert!(operations("volume_mount", "fail-unknown", "configmap") > 0);

    sim.cluster.config_maps.put("settings", json!({"data": {}}));
    wait(5).await;
    assert_eq!(counts(), ["kubernetes.io/configmap 1/1", "kubernetes.io/empty-dir 1/1"]);
    sim.delete("web", 0);
    wait(5).await;
    assert_eq!(counts(), [""; 0]);
    assert_eq!(operations("volume_mount", "success", "empty-dir"), 1);
    assert_eq!(operations("volume_unmount", "success", "empty-dir"), 1);
}
