//! Grace periods, hooks and the order of stopping.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_hook_and_its_stop_share_one_grace_period() {
    let more = json!({"command": ["ignore-term"], "lifecycle": {"preStop": exec("hang")}});
    let sim = Sim::running(app_with(more)).await;
    sim.delete("web", 20);
    wait(30).await;
    let times = ["exec hang", "term web/app", "kill web/app"].map(|entry| sim.times(entry));
    assert_eq!(times, [[1], [21], [23]]);
    sim.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn a_second_delete_shortens_the_grace_period() {
    let sim = Sim::running(json!({"containers": [stubborn()]})).await;
    sim.delete("web", 600);
    wait(4).await;
    sim.delete("web", 5);
    wait(10).await;
    assert_eq!(sim.times("kill web/app"), [10]);
}

#[tokio::test(start_paused = true)]
async fn a_draining_pod_is_probed_for_readiness_but_not_for_liveness() {
    let sim = Sim::new(0);
    sim.set_passing(&["up"]);
    sim.create("web", app_with(json!({"command": ["ignore-term"], "readinessProbe": exec("up"), "livenessProbe": exec("up")})));
    wait(1).await;
    sim.delete("web", 120);
    wait(3).await;
    assert!(sim.is_ready("web"));
    sim.set_passing(&[]);
    wait(5).await;
    assert!(!sim.is_ready("web"));
    wait(120).await;
    assert_eq!([sim.times("start web/app"), sim.times("kill web/app")], [[0], [121]]);
}

#[tokio::test(start_paused = true)]
async fn sidecars_stop_last_and_in_reverse() {
    let sidecars = ["first", "second"].map(|name| sidecar(name, json!({})));
    let sim = Sim::running(json!({"restartPolicy": "Never", "initContainers": sidecars, "containers": [exits("app", 0, 5)]})).await;
    wait(10).await;
    assert_eq!(sim.journal("term"), ["term web/second", "term web/first"]);
    assert_eq!((sim.times("term web/second"), sim.phase("web")), (vec![5], "Succeeded".into()));
}

#[tokio::test(start_paused = true)]
async fn nothing_waits_for_containers_that_never_started() {
    let sidecars =
        [sidecar("first", json!({"startupProbe": exec("up")})), sidecar("second", json!({}))];
    let sim = Sim::running(json!({"initContainers": sidecars, "containers": [app()]})).await;
    sim.delete("web", 600);
    wait(1).await;
    assert_eq!(sim.times("term web/first"), [1]);
    sim.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn an_active_deadline_fails_the_pod() {
    let sim = Sim::running(json!({"activeDeadlineSeconds": 30, "containers": [app()]})).await;
    wait(60).await;
    assert_eq!(sim.times("term web/app"), [30]);
    assert_eq!(sim.phase("web"), "Failed");
    assert_eq!(sim.status("web").reason.unwrap(), "DeadlineExceeded");
}

#[tokio::test(start_paused = true)]
async fn a_uid_that_returns_starts_again_once_its_old_run_has_stopped() {
    let spec = json!({"terminationGracePeriodSeconds": 10, "containers": [stubborn()]});
    let sim = Sim::running(spec.clone()).await;
    sim.api().remove("web");
    wait(1).await;
    sim.create("web", spec);
    wait(20).await;
    assert_eq!([sim.times("kill web/app"), sim.times("start web/app")], [vec![11], vec![0, 11]]);
    assert!(sim.is_ready("web"));
}

/// kubernetes/kubernetes#122102
#[tokio::test(start_paused = true)]
async fn a_token_is_renewed_for_as_long_as_its_pod_takes_to_stop() {
    let token = json!({"serviceAccountToken": {"path": "token", "expirationSeconds": 600}});
    let more =
        json!({"command": ["ignore-term"], "volumeMounts": [{"name": "v", "mountPath": "/v"}]});
    let volumes = json!([{"name": "v", "projected": {"sources": [token]}}]);
    let sim =
        Sim::running(json!({"volumes": volumes, "containers": [container("app", more)]})).await;
    sim.delete("web", 1500);
    wait(1510).await;
    assert_eq!(sim.cluster.token_requests.lock().unwrap().len(), 4, "one every 480 s");
    sim.assert_nothing_left();
}
