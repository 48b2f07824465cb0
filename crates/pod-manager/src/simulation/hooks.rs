//! A postStart hook runs to its end, whatever becomes of the agent.

use super::*;

fn with_hook(name: &str, command: &str) -> Value {
    container(name, json!({"lifecycle": {"postStart": exec(command)}}))
}

/// kubernetes/kubernetes#122803
#[tokio::test(start_paused = true)]
async fn a_hook_that_is_cut_off_runs_again_before_anything_goes_on() {
    let mut sim = Sim::running(json!({"containers": [with_hook("first", "slow"), app()]})).await;
    wait(1).await;
    sim.restart_agent().await;
    wait(15).await;
    assert_eq!(sim.waiting_reason("web", "first"), "ContainerCreating");
    let note = sim.managed.list()[0].snapshot().last_event;
    assert_eq!(note.as_deref(), Some("Waiting for the postStart hook"));
    wait(10).await;
    assert_eq!([sim.times("finished slow"), sim.times("start web/app")], [[22], [22]]);
    assert_eq!(sim.times("start web/first"), [0]);
    assert!(sim.is_ready("web"));
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_has_ended_does_not_run_again_by_either_of_its_records() {
    for is_status_lost in [true, false] {
        let mut sim = Sim::running(json!({"containers": [with_hook("app", "slow")]})).await;
        if is_status_lost {
            sim.api().go_away();
        }
        wait(30).await;
        sim.kill_agent().await;
        if !is_status_lost {
            let record = sim.config.pod_dir("uid-web").join("post-started/app");
            std::fs::remove_file(record).unwrap();
        }
        sim.start_agent();
        sim.api().come_back();
        wait(5).await;
        assert!(sim.is_ready("web"));
        assert_eq!(sim.times("exec slow"), [0]);
    }
}

#[tokio::test(start_paused = true)]
async fn each_run_has_a_hook_of_its_own() {
    let mut sim = Sim::running(json!({"containers": [with_hook("app", "slow")]})).await;
    wait(29).await;
    sim.crash("web/app");
    wait(5).await;
    sim.restart_agent().await;
    wait(15).await;
    assert!(!sim.is_ready("web"));
    wait(10).await;
    assert_eq!(sim.times("finished slow"), [20, 55]);
    assert_eq!(sim.container("web", "app").restart_count, 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_hook_is_not_forgotten_while_its_container_stops() {
    let mut stubborn = with_hook("app", "fails");
    stubborn["command"] = json!(["ignore-term"]);
    let mut sim = Sim::running(one_shot(&[stubborn])).await;
    wait(5).await;
    sim.restart_agent().await;
    wait(60).await;
    assert_eq!(sim.phase("web"), "Failed");
    assert!(!sim.api().writes.iter().any(|status| is_ready(status)));
}

#[tokio::test(start_paused = true)]
async fn a_hook_waits_for_a_runtime_that_is_away() {
    let hooks = json!({"lifecycle": {"preStop": exec("drain")}});
    let sim = Sim::running(app_with(hooks)).await;
    sim.set_passing(&["drain"]);
    sim.runtime.edit(|state| state.is_away = true);
    sim.delete("web", 30);
    wait(5).await;
    sim.runtime.edit(|state| state.is_away = false);
    wait(5).await;
    assert!(sim.times("exec drain").last() >= Some(&6), "it has run once the runtime was back");
    assert!(!sim.has_event("web FailedPreStopHook"));
    sim.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn the_status_of_a_slow_starter_is_a_record_of_its_hook() {
    let mut slow_starter = with_hook("app", "slow");
    slow_starter["startupProbe"] = exec("down");
    slow_starter["startupProbe"]["failureThreshold"] = 1000.into();
    let mut sim = Sim::running(json!({"containers": [slow_starter]})).await;
    wait(30).await;
    std::fs::remove_file(sim.config.pod_dir("uid-web").join("post-started/app")).unwrap();
    sim.restart_agent().await;
    wait(5).await;
    assert_eq!(sim.times("exec slow"), [0]);
}
