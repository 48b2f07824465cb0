//! A wall clock that follows tokio's paused one, and jumps on request.

use std::cell::Cell;

use k8s_openapi::jiff::SignedDuration;

use super::*;

thread_local! {
    /// What both clocks showed at one moment. A simulation runs on one thread.
    static ORIGIN: Cell<Option<(Instant, Timestamp)>> = const { Cell::new(None) };
}

/// Outside a simulation, this is the real clock.
pub(crate) fn wall() -> Timestamp {
    ORIGIN.get().map_or_else(Timestamp::now, |(instant, wall)| wall + instant.elapsed())
}

pub(super) fn start() {
    ORIGIN.set(Some((Instant::now(), Timestamp::now())));
}

pub(super) fn jump(hours: i64) {
    ORIGIN.set(Some((Instant::now(), wall() + SignedDuration::from_hours(hours))));
}

const JUMPS: [i64; 2] = [24 * 365, -24 * 365];

#[tokio::test(start_paused = true)]
async fn a_jump_moves_no_grace_period_and_no_deadline() {
    for hours in JUMPS {
        let sim = Sim::running(json!({"containers": [stubborn()]})).await;
        sim.create("timed", json!({"activeDeadlineSeconds": 20, "containers": [app()]}));
        sim.delete("web", 30);
        wait(5).await;
        jump(hours);
        // Each pod is planned again, with the new time.
        for name in ["web", "timed"] {
            sim.api().edit(name, |pod| pod.metadata.generation = Some(2));
        }
        wait(60).await;
        assert_eq!([sim.times("kill web/app"), sim.times("term timed/app")], [[31], [21]]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_jump_moves_no_back_off() {
    for hours in JUMPS {
        let sim = Sim::running(json!({"containers": [exits("app", 1, 2)]})).await;
        // During a run, which must not pass for a long one, and then during a wait.
        for time in [14, 10] {
            wait(time).await;
            jump(hours);
        }
        wait(55).await;
        assert_eq!(sim.times("start web/app"), [0, 2, 14, 36, 78]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_jump_between_an_exit_and_the_news_of_it_cuts_no_back_off_short() {
    for hours in JUMPS {
        let sim = Sim::running(json!({"containers": [exits("app", 1, 2)]})).await;
        wait(2).await;
        sim.runtime.edit(|state| state.is_away = true);
        wait_millis(1200).await;
        sim.runtime.edit(|state| state.is_away = false);
        jump(hours);
        wait(12).await;
        assert_eq!(sim.times("start web/app"), [0, 2, 14]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_jump_during_a_start_moves_no_probe() {
    for hours in JUMPS {
        let mut probe = exec("up");
        (probe["initialDelaySeconds"], probe["periodSeconds"]) = (60.into(), 10.into());
        let hook = json!({"postStart": {"sleep": {"seconds": 2}}});
        let sim = Sim::new(0);
        sim.create("web", app_with(json!({"livenessProbe": probe, "lifecycle": hook})));
        while sim.journal("start").is_empty() {
            wait_millis(1).await;
        }
        jump(hours);
        wait(59).await;
        sim.set_passing(&["up"]);
        wait(6).await;
        jump(hours);
        wait(20).await;
        assert_eq!([sim.times("start web/app"), sim.times("exec up")], [vec![0], vec![60, 70, 80]]);
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_jump_back_a_new_agent_waits_at_most_one_back_off() {
    let mut sim = Sim::running(json!({"containers": [exits("app", 1, 0)]})).await;
    wait(14).await;
    jump(JUMPS[1]);
    sim.restart_agent().await;
    wait(30).await;
    assert_eq!(sim.times("start web/app"), [0, 0, 10, 35]);
}
