//! Containers' own restart policies and rules.

use super::*;
use crate::runtime::Feature;

fn with_rule(mut container: Value, action: &str, operator: &str, code: i32) -> Value {
    let rule = json!({"action": action, "exitCodes": {"operator": operator, "values": [code]}});
    container["restartPolicyRules"] = json!([rule]);
    container
}

/// A job whose sidecar restarts it by ending with anything but 0, and whose `app` does so by 88.
async fn job(seed: u64) -> Sim {
    let sim = Sim::new(seed);
    sim.runtime.state().features = vec![Feature::RestartAllContainers];
    let watcher = sidecar("side", json!({"command": ["ignore-term"]}));
    let hook = json!({"lifecycle": {"preStop": exec("hook")}});
    sim.create("web", json!({
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 60,
        "initContainers": [exits("init", 0, 1), with_rule(watcher, "RestartAllContainers", "NotIn", 0)],
        "containers": [with_rule(container("app", hook), "RestartAllContainers", "In", 88), exits("once", 0, 1)],
    }));
    wait(5).await;
    sim
}

impl Sim {
    fn starts(&self) -> String {
        self.journal("start").join(" ").replace("start web/", "")
    }

    fn is_restarting(&self) -> bool {
        let conditions = self.status("web").conditions.unwrap();
        conditions.iter().find(|it| it.type_ == "AllContainersRestarting").unwrap().status == "True"
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_restarts_a_container_with_back_off_even_in_a_new_sandbox() {
    let app = with_rule(app(), "Restart", "NotIn", 1);
    let sim = Sim::running(one_shot(&[app])).await;
    for _ in 0..2 {
        sim.end("web/app", 42);
        wait(1).await;
    }
    assert_eq!(sim.waiting_reason("web", "app"), "CrashLoopBackOff");
    wait(10).await;
    sim.end_all_processes();
    wait(5).await;
    assert_eq!((sim.journal("sandbox").len(), sim.starts()), (2, "app app app app".into()));
    sim.end("web/app", 1);
    wait(5).await;
    assert_eq!(sim.phase("web"), "Failed");
}

#[tokio::test(start_paused = true)]
async fn an_init_container_that_will_run_again_never_shows_as_terminated() {
    let init =
        container("init", json!({"restartPolicy": "OnFailure", "imagePullPolicy": "Always"}));
    let spec = json!({"restartPolicy": "Never", "initContainers": [init], "containers": [app()]});
    let sim = Sim::running(spec).await;
    wait(5).await;
    sim.runtime.state().hanging.insert("present:latest".into());
    sim.end("web/init", 1);
    wait(30).await;
    assert_eq!(sim.waiting_reason("web", "init"), "PodInitializing");
    assert_eq!((sim.journal("pull").len(), sim.starts()), (2, "init".into()));
}

#[tokio::test(start_paused = true)]
async fn init_containers_that_may_not_restart_stay_ended_with_their_sandbox() {
    let inits = [exits("first", 0, 1), container("second", json!({}))];
    let app = with_rule(app(), "Restart", "In", 42);
    let spec = json!({"restartPolicy": "Never", "initContainers": inits, "containers": [app]});
    let sim = Sim::running(spec).await;
    wait(5).await;
    sim.end_all_processes();
    wait(10).await;
    assert_eq!((sim.phase("web"), sim.starts()), ("Failed".into(), "first second".into()));
}

#[tokio::test(start_paused = true)]
async fn a_new_image_restarts_only_its_own_container() {
    let sim = job(0).await;
    let image = Some("present:2".into());
    sim.edit_spec("web", |spec| spec.init_containers.as_mut().unwrap()[1].image = image);
    wait(90).await;
    assert_eq!(sim.starts(), "init side app once side");
}

#[tokio::test(start_paused = true)]
async fn a_container_of_a_later_round_that_the_runtime_has_lost_does_not_run_again() {
    let mut sim = job(0).await;
    sim.end("web/app", 88);
    wait(10).await;
    sim.runtime.edit(|state| state.processes.retain(|it| it.label != "web/once"));
    sim.restart_agent().await;
    wait(70).await;
    assert_eq!(sim.starts(), ["init side app once"; 2].join(" "));
}

#[tokio::test(start_paused = true)]
async fn all_containers_restart_in_order_and_in_the_same_sandbox() {
    let sim = job(0).await;
    sim.end("web/app", 88);
    wait(1).await;
    assert!(sim.is_restarting() && !sim.is_ready("web"));
    assert_eq!(sim.waiting_reason("web", "once"), "RestartingAllContainers");
    wait(5).await;
    assert!(!sim.is_restarting());
    assert_eq!(sim.starts(), ["init side app once"; 2].join(" "));

    sim.end("web/side", 1);
    wait(30).await;
    assert_eq!(sim.starts(), ["init side app once"; 3].join(" "));
    assert_eq!((sim.journal("sandbox").len(), sim.journal("exec").len()), (1, 0));
    assert_eq!(sim.container("web", "init").restart_count, 2);
    let phases = Vec::from_iter(sim.api().writes.iter().map(|it| text(&it.phase).to_owned()));
    assert!(phases.is_sorted() && phases.ends_with(&["Running".into()]), "{phases:?}");
}

#[tokio::test(start_paused = true)]
async fn a_restart_of_all_happens_just_once_whenever_the_agent_is_killed() {
    for seed in 0..60 {
        let (mut sim, mut random) = (job(seed).await, fastrand::Rng::with_seed(seed));
        sim.runtime.state().failure_rate = 5;
        sim.end(["web/app", "web/side"][random.usize(..2)], 88);
        for _ in 0..6 {
            let most = [60, 1500][random.usize(..2)];
            wait_millis(random.u64(..most)).await;
            sim.restart_agent().await;
        }
        sim.runtime.state().failure_rate = 0;
        wait(60).await;
        // A start that has failed holds up no other, so the last two may swap.
        let starts = sim.starts().replace("once app", "app once");
        assert_eq!(starts, ["init side app once"; 2].join(" "), "seed {seed}");
        assert_eq!(sim.phase("web"), "Running", "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sidecar_that_is_stopped_at_the_end_restarts_nothing() {
    let mut sim = job(0).await;
    sim.end("web/app", 0);
    wait(5).await;
    sim.kill_and(|sim| sim.end("web/side", 143)).await;
    wait(60).await;
    assert_eq!((sim.phase("web"), sim.starts()), ("Succeeded".into(), "init side app once".into()));
}
