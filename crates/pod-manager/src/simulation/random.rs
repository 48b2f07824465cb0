//! Seeded histories: pods come, crash and go, while the agent is killed at any instant, the runtime
//! fails and hangs, the API server goes away and the wall clock jumps.
//!
//! `SEEDS=FIRST..END` plays others than the usual ones.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicU64, Ordering},
};

use super::{
    invariants::{GRACE, Life, Story},
    runtime_state::Process,
    *,
};

const SEEDS: Range<u64> = 0..2000;
const STEPS: usize = 20;
const NAMES: usize = 2;

/// The containers that are called `once` exit with 0, and so must never run again. The probes pass.
fn random_spec(rng: &mut fastrand::Rng) -> Value {
    let mut probe = exec("up");
    probe["periodSeconds"] = 100.into();
    let side = sidecar("side", if rng.bool() { json!({"startupProbe": probe}) } else { json!({}) });
    let init = [exits("once-init", 0, rng.u32(..2)), side];
    let init: Vec<_> = init.into_iter().filter(|_| rng.bool()).collect();
    let (policy, main) = match rng.u8(..6) {
        0 => ("Never", exits("once", 0, rng.u32(..3))),
        1 => ("OnFailure", exits("once", 0, rng.u32(..3))),
        2 => ("Always", container("app", json!({"command": ["ignore-term"], "image": "remote"}))),
        3 => ("Always", container("app", json!({"readinessProbe": probe}))),
        4 => ("Always", exits("crasher", 1, 0)),
        _ => ("Always", app()),
    };
    json!({"restartPolicy": policy, "terminationGracePeriodSeconds": GRACE, "initContainers": init, "containers": [main]})
}

struct Player {
    sim: Sim,
    rng: fastrand::Rng,
    story: Story,
    has_jumped_ahead: bool,
}

impl Player {
    async fn step(&mut self) {
        let name = format!("p{}", self.rng.usize(..NAMES));
        let is_api_away = self.sim.api().is_away();
        match self.rng.u8(..20) {
            0..6 if is_api_away => self.sim.api().come_back(),
            0..6 => self.change_pod(&name),
            6..9 => self.crash(&name),
            9 => self.sim.runtime.edit(|state| state.is_away = !state.is_away),
            10 => self.sim.runtime.edit(|state| state.is_frozen = !state.is_frozen),
            11 => self.sim.runtime.edit(|state| (state.is_away, state.is_frozen) = (false, false)),
            12 => self.sim.api().go_away(),
            13 => {
                // No jumps add up to none, which no agent could notice.
                let hours = self.rng.choice([-9000, -1, 50, 20_000]).unwrap();
                self.has_jumped_ahead |= hours > 0;
                self.story.may_shorten_a_back_off |=
                    hours > 0 && self.sim.managed.list().is_empty();
                clock::jump(hours);
            }
            _ => self.kill_agent().await,
        }
        self.pause().await;
    }

    /// Mostly short, so that the next fault lands in the middle of something.
    async fn pause(&mut self) {
        let longest = self.rng.choice([30, 30, 30, 200, 200, 3000, 3000, 15_000]).unwrap();
        wait_millis(self.rng.u64(..longest)).await;
    }

    fn change_pod(&mut self, name: &str) {
        if self.sim.api().pods.contains_key(name) {
            self.story.newest(name).unwrap().deleted_at.get_or_insert(Instant::now());
            match self.rng.u8(..4) {
                0 | 1 => return self.sim.delete(name, GRACE),
                2 => return self.sim.api().remove(name),
                _ => self.sim.api().remove(name),
            }
        }
        let label = format!("{name}#{}", self.story.lives.len());
        self.sim.create(&label, random_spec(&mut self.rng));
        self.story.lives.push(Life { name: name.into(), label, ..Life::default() });
    }

    fn crash(&mut self, name: &str) {
        let Some(life) = self.story.newest(name) else { return };
        let label = format!("{}/{}", life.label, self.rng.choice(["app", "side"]).unwrap());
        let is_it = |it: &Process| it.label == label && it.run.is_alive();
        if self.sim.runtime.state().processes.iter().any(is_it) {
            self.sim.crash(&label);
            life.crashes.push(label);
        }
    }

    async fn kill_agent(&mut self) {
        self.sim.kill_agent().await;
        // As containerd does with a start whose caller has gone.
        for process in &mut self.sim.runtime.state().processes {
            if process.run.state == RunState::Created && self.rng.bool() {
                process.run.state = RunState::Aborted;
            }
        }
        if self.rng.bool() {
            self.pause().await;
        }
        self.story.may_shorten_a_back_off |= self.has_jumped_ahead;
        self.sim.start_agent();
    }
}

async fn play(seed: u64) {
    let (sim, mut rng) = (Sim::new(seed), fastrand::Rng::with_seed(seed));
    sim.set_passing(&["up"]);
    sim.runtime.state().failure_rate = rng.u8(..15);
    let mut player = Player { sim, rng, story: Story::default(), has_jumped_ahead: false };
    for _ in 0..STEPS {
        player.step().await;
    }

    let Player { mut sim, story, .. } = player;
    sim.runtime.edit(|it| (it.is_away, it.is_frozen, it.failure_rate) = (false, false, 0));
    sim.api().come_back();
    wait(400).await;
    story.check(&sim);

    (0..NAMES).for_each(|index| sim.delete(&format!("p{index}"), GRACE));
    wait(10).await;
    sim.assert_nothing_left();
    sim.kill_agent().await;
}

#[test]
fn every_history_keeps_the_invariants_and_leaks_nothing() {
    play_seeds(SEEDS, play);
}

pub(super) fn play_seeds<F: Future>(usual: Range<u64>, play: fn(u64) -> F) {
    let seeds = std::env::var("SEEDS").map_or(usual, |text| {
        let (first, end) = text.split_once("..").expect("SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let mine = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in mine.take_while(|seed| *seed < seeds.end) {
            let mut tokio = tokio::runtime::Builder::new_current_thread();
            let tokio = tokio.enable_all().start_paused(true).build().unwrap();
            let result = catch_unwind(AssertUnwindSafe(|| tokio.block_on(play(seed))));
            assert!(result.is_ok(), "in the history of seed {seed}");
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
}
