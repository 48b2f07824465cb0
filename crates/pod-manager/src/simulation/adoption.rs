//! A new agent under running pods.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_restart_changes_no_status_and_keeps_probe_results() {
    let mut sim = Sim::new(0);
    sim.set_passing(&["up", "ready"]);
    let side = sidecar("side", json!({"startupProbe": exec("up")}));
    sim.create("web", json!({"initContainers": [side], "containers": [container("app", json!({"readinessProbe": exec("ready")}))]}));
    wait(5).await;
    sim.set_passing(&["ready"]);
    sim.api().writes.clear();

    sim.restart_agent().await;
    wait(120).await;
    assert_eq!(sim.api().writes, []);

    sim.crash("web/app");
    wait(1).await;
    assert_eq!(sim.journal("start"), ["start web/side", "start web/app", "start web/app"]);
}

#[tokio::test(start_paused = true)]
async fn a_back_off_carries_on() {
    let mut sim = Sim::running(json!({"containers": [exits("app", 1, 0)]})).await;
    wait(45).await;
    sim.restart_agent().await;
    wait(130).await;
    assert_eq!(sim.times("start web/app"), [0, 0, 10, 30, 70, 150]);
    assert_eq!(sim.container("web", "app").restart_count, 5);
}

#[tokio::test(start_paused = true)]
async fn an_orphan_is_stopped_only_once_its_source_has_synced_which_restored_pods_do_not_show() {
    for has_offline_copy in [false, true] {
        let mut sim = Sim::running(json!({"containers": [app()]})).await;
        sim.kill_agent().await;
        sim.api().remove("web");
        sim.start_unsynced_agent();
        if has_offline_copy {
            let mut restored = PodUpdate::new(Op::Add, Source::Api, Vec::<Pod>::new());
            restored.is_restored = true;
            sim.api().watcher.as_ref().unwrap().try_send(restored).unwrap();
        }
        wait(600).await;
        assert_eq!(sim.journal("term"), [""; 0]);
        sim.api().sync();
        wait(1).await;
        sim.assert_nothing_left();
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_of_a_source_that_is_not_configured_is_left_alone() {
    let mut sim = Sim::running(json!({"containers": [app()]})).await;
    sim.kill_agent().await;
    sim.api().remove("web");
    sim.runtime.state().sandboxes[0].0.source = Some("http".into());
    let log = Log::capture();
    sim.start_agent();
    wait(600).await;
    assert_eq!(log.count("its source is not configured"), 1);
    assert_eq!(sim.journal("term"), [""; 0]);
    assert!(sim.config.pod_dir("uid-web").exists());
}

#[tokio::test(start_paused = true)]
async fn after_a_reboot_init_containers_run_again_in_order() {
    let mut init = [exits("init", 0, 3), sidecar("side", json!({}))];
    // A pull takes long enough for the worker to plan again in the middle of the start.
    init[0]["imagePullPolicy"] = "Always".into();
    let mut sim = Sim::running(json!({"initContainers": init, "containers": [app()]})).await;
    wait(10).await;
    sim.runtime.state().journal.clear();
    sim.kill_and(Sim::end_all_processes).await;
    wait(2).await;
    assert_eq!(sim.phase("web"), "Pending");
    wait(5).await;
    assert_eq!(
        sim.journal("s"),
        ["sandbox web", "start web/init", "start web/side", "start web/app"]
    );
    assert!(sim.is_ready("web"));
}

#[tokio::test(start_paused = true)]
async fn reboots_in_a_row_are_no_crash_loop() {
    let mut sim = Sim::running(json!({"containers": [app()]})).await;
    for reboot in 1..=4 {
        sim.runtime.state().journal.clear();
        sim.kill_and(Sim::end_all_processes).await;
        wait(5).await;
        assert_eq!(sim.journal("start"), ["start web/app"], "after reboot {reboot}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_pod_does_not_pass_for_admitted() {
    let mut sim = Sim::running(json!({"hostUsers": false, "containers": [app()]})).await;
    let forbidden = json!({"sysctls": [{"name": "kernel.msgmax", "value": "1"}]});
    let edited = test_pod(json!({"securityContext": forbidden, "containers": [app()]}));
    sim.kill_and(|sim| sim.api().edit("web", |pod| pod.spec = edited.spec)).await;
    wait(2).await;
    assert_eq!(sim.status("web").reason.unwrap(), "SysctlForbidden");
}
