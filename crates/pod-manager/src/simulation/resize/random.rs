//! Seeded histories of resizes on a node that is too small for all of them, while containers crash,
//! the agent is killed at any instant, the runtime fails and the API server goes away.

use super::*;
use crate::simulation::random::play_seeds;

const NAMES: [&str; 3] = ["a", "b", "c"];
const STEPS: usize = 25;
/// The node has 2000.
const CPUS: [i64; 5] = [100, 300, 700, 1500, 5000];

struct Player {
    sim: Sim,
    rng: fastrand::Rng,
    /// By pod: how often a container may have been started again.
    excuses: BTreeMap<&'static str, usize>,
}

impl Player {
    async fn step(&mut self) {
        let (sim, rng) = (&mut self.sim, &mut self.rng);
        let (name, is_api_away) = (rng.choice(NAMES).unwrap(), sim.api().is_away());
        match rng.u8(..16) {
            0..8 if is_api_away => sim.api().come_back(),
            0..8 => {
                sim.resize(name, rng.choice(CPUS).unwrap());
                *self.excuses.entry(name).or_default() += usize::from(name == "c");
            }
            8 => {
                sim.crash(&format!("{name}/app"));
                *self.excuses.entry(name).or_default() += 1;
            }
            9 => sim.runtime.edit(|state| state.is_away = !state.is_away),
            10 => sim.api().go_away(),
            _ => {
                sim.kill_agent().await;
                if !is_api_away && rng.bool() {
                    sim.resize(name, rng.choice(CPUS).unwrap());
                    *self.excuses.entry(name).or_default() += usize::from(name == "c");
                }
                sim.start_agent();
            }
        }
        let longest = rng.choice([10, 30, 30, 60, 200, 3000]).unwrap();
        wait_millis(rng.u64(..longest)).await;
        let granted = sim.managed.list().into_iter().map(|it| cpu_of(&it.snapshot().pod));
        assert!(granted.sum::<i64>() <= 2000, "the node is overbooked");
    }

    fn check(&self) {
        self.sim.assert_never_shown_as_ended();
        let granted = NAMES.map(|name| self.sim.granted(name));
        for (name, own) in NAMES.into_iter().zip(granted) {
            let desired = cpu_of(&self.sim.api().pods[name]);
            let free = 2000 - granted.iter().sum::<i64>();
            let pending = match desired {
                _ if desired == own => "",
                2001.. => " Infeasible",
                _ if desired - own > free => " Deferred",
                _ => panic!(
                    "{name} has {own} and not {desired}, with {free} free: {:#}",
                    json!(self.sim.status(name))
                ),
            };
            assert_eq!(self.sim.size(name), format!("{own}{pending}"), "{name}");
            let starts = self.sim.journal(&format!("start {name}/")).len();
            assert!(starts <= 1 + self.excuses.get(name).unwrap_or(&0), "{name} was restarted");
        }
    }
}

async fn play(seed: u64) {
    let (sim, mut rng) = (Sim::new(seed), fastrand::Rng::with_seed(seed));
    for (name, policy) in NAMES.into_iter().zip(["NotRequired", "NotRequired", "RestartContainer"])
    {
        sim.create(name, spec(300, policy));
    }
    wait(1).await;
    sim.runtime.state().failure_rate = rng.u8(..15);
    let mut player = Player { sim, rng, excuses: BTreeMap::new() };
    for _ in 0..STEPS {
        player.step().await;
    }
    player.sim.runtime.edit(|it| (it.is_away, it.failure_rate) = (false, 0));
    player.sim.api().come_back();
    wait(400).await;
    player.check();

    NAMES.into_iter().for_each(|name| player.sim.delete(name, 1));
    wait(10).await;
    player.sim.assert_nothing_left();
    player.sim.kill_agent().await;
}

#[test]
fn every_history_ends_with_the_sizes_that_fit() {
    play_seeds(0..200, play);
}
