//! Eviction, preemption and shutdown, on the fake clock.

use super::*;
use crate::eviction::{Amount, Signal, Threshold};

const CRITICAL: i32 = 2_000_000_000;

/// It ignores SIGTERM, so the time of its death shows its grace period.
fn pod(priority: i32, cpu: &str) -> Value {
    let more = json!({"command": ["ignore-term"], "resources": {"requests": {"cpu": cpu}}});
    json!({"priority": priority, "containers": [container("app", more)]})
}

impl Sim {
    /// The next agent finds less of this machine's process IDs free than there are.
    pub(super) async fn run_short(&mut self, grace_period: Option<Duration>) {
        let threshold = Threshold::new(Signal::Pids, Amount::Fixed(i64::MAX));
        self.config.eviction.thresholds = vec![Threshold { grace_period, ..threshold }];
        self.restart_agent().await;
    }

    /// `PHASE REASON`, and whether a Job is told that the pod is not to blame.
    fn fate(&self, name: &str) -> (String, bool) {
        let status = self.status(name);
        let is_disrupted =
            items(&status.conditions).iter().any(|it| it.type_ == "DisruptionTarget");
        (format!("{} {}", text(&status.phase), text(&status.reason)), is_disrupted)
    }
}

#[tokio::test(start_paused = true)]
async fn pods_are_evicted_one_by_one_but_for_the_critical() {
    let mut sim = Sim::new(0);
    for (name, priority) in [("high", 9), ("low", -1), ("critical", CRITICAL)] {
        sim.create(name, pod(priority, "0"));
    }
    wait(1).await;
    sim.run_short(None).await;
    wait(60).await;
    let [low, high] = ["low", "high"].map(|name| sim.times(&format!("kill {name}/app"))[0]);
    assert_eq!(high - low, 3, "2 s of grace, and 1 s to settle");
    assert_eq!(sim.fate("low"), ("Failed Evicted".into(), true));
    assert_eq!(sim.fate("critical"), ("Running ".into(), false));

    sim.create("late", pod(0, "0"));
    sim.create("needed", pod(CRITICAL, "0"));
    wait(5).await;
    assert_eq!(
        sim.status("late").message.unwrap(),
        "Pod was rejected: The node had condition: [PIDPressure]. "
    );
    assert_eq!(sim.phase("needed"), "Running");
}

#[tokio::test(start_paused = true)]
async fn a_soft_eviction_lengthens_the_grace_period_only_if_it_may() {
    for (overwrites, expected) in [(false, 3), (true, 20)] {
        let spec = json!({"terminationGracePeriodSeconds": 3, "containers": [stubborn()]});
        let mut sim = Sim::running(spec).await;
        sim.config.eviction.max_pod_grace = Some(seconds(20));
        sim.config.eviction.overwrites_grace = overwrites;
        sim.run_short(Some(seconds(5))).await;
        wait(60).await;
        let grace = sim.instants("kill web/app")[0] - sim.instants("term web/app")[0];
        assert_eq!(grace.as_secs_f32().round(), expected as f32);
    }
}

#[tokio::test(start_paused = true)]
async fn an_eviction_outlasts_the_agent_by_either_of_its_records() {
    for is_status_lost in [true, false] {
        let mut sim = Sim::running(pod(0, "0")).await;
        let before = sim.status("web");
        sim.config.eviction.max_pod_grace = Some(seconds(20));
        sim.run_short(Some(seconds(5))).await;
        wait(25).await;
        assert_eq!(sim.fate("web"), ("Running Evicted".into(), true));

        sim.kill_agent().await;
        sim.crash("web/app");
        if is_status_lost {
            sim.api().edit("web", |pod| pod.status = Some(before));
        } else {
            std::fs::remove_file(sim.config.pod_dir("uid-web").join("podwright-verdict.json"))
                .unwrap();
        }
        sim.config.eviction.thresholds.clear();
        for _ in 0..2 {
            sim.start_agent();
            wait(60).await;
            assert_eq!(sim.fate("web"), ("Failed Evicted".into(), true));
            assert_eq!(sim.container("web", "app").restart_count, 0);
            sim.kill_agent().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn critical_pods_wait_for_the_room_that_is_made_for_them() {
    let sim = Sim::new(0);
    sim.config.capacity.update(|node| node.allocatable.cpu_millis = 4000);
    sim.create("small", pod(0, "1"));
    sim.create("large", pod(0, "3"));
    wait(1).await;
    sim.create("ordinary", pod(CRITICAL - 1, "1"));
    sim.create("huge", pod(CRITICAL, "5"));
    wait(5).await;
    assert_eq!(["ordinary", "huge"].map(|name| sim.fate(name).0), ["Failed OutOfcpu"; 2]);

    // One victim is enough for both.
    sim.create("first", pod(CRITICAL, "2"));
    wait(5).await;
    sim.create("second", pod(CRITICAL, "1"));
    wait(20).await;
    assert_eq!(sim.journal("start first").len() + sim.journal("start second").len(), 0);
    wait(15).await;
    assert_eq!(sim.fate("large"), ("Failed Preempting".into(), true));
    assert_eq!(["small", "first", "second"].map(|name| sim.phase(name)), ["Running"; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_stops_each_group_within_its_time() {
    let sim = Sim::new(0);
    for (name, priority) in [("below", -5), ("low", 99), ("high", 1000)] {
        sim.create(name, pod(priority, "0"));
    }
    wait(1).await;
    let shutdown = sim.shutdown.clone().unwrap();
    let periods =
        [(0, 10), (100, 500), (1000, 60)].map(|(priority, time)| (priority, seconds(time)));
    shutdown.stop_pods(&periods.into()).await;
    let deaths = ["below", "low", "high"].map(|name| sim.times(&format!("kill {name}/app")));
    assert_eq!(deaths, [[11], [11], [41]], "an empty group takes no time, and a pod its own 30 s");

    sim.create("late", pod(CRITICAL, "0"));
    wait(5).await;
    assert_eq!(sim.fate("high"), ("Failed Terminated".into(), true));
    assert_eq!(sim.fate("late").0, "Failed NodeShutdown");
    shutdown.cancel();
    sim.create("later", pod(0, "0"));
    wait(5).await;
    assert_eq!(sim.phase("later"), "Running");
}
