//! Seeded histories of pods, crashes, failing calls and agents killed at any instant.
//!
//! The runtime itself checks that nothing runs twice at once, and the API server that a terminal
//! phase is final.

use super::*;

const HISTORIES: u64 = 200;
const STEPS: usize = 20;

/// The containers that are called `once` exit with 0, and so must never run again.
fn random_spec(rng: &mut fastrand::Rng) -> Value {
    let init = [exits("once-init", 0, rng.u32(..2)), sidecar("side", json!({}))];
    let init: Vec<_> = init.into_iter().filter(|_| rng.bool()).collect();
    let (policy, main) = match rng.u8(..4) {
        0 => ("Never", exits("once", 0, rng.u32(..3))),
        1 => ("OnFailure", exits("once", 0, rng.u32(..3))),
        2 => ("Always", container("app", json!({"command": ["ignore-term"], "image": "remote"}))),
        _ => ("Always", app()),
    };
    json!({"restartPolicy": policy, "terminationGracePeriodSeconds": 3, "initContainers": init, "containers": [main]})
}

async fn play(seed: u64) {
    let (mut sim, mut rng) = (Sim::new(seed), fastrand::Rng::with_seed(seed));
    sim.runtime.state().failure_rate = rng.u8(..15);
    let (mut created, mut deleted) = (0, Vec::new());
    for _ in 0..STEPS {
        let name = format!("p{}", rng.usize(..=created));
        match rng.u8(..10) {
            0..3 => {
                sim.create(&format!("p{created}"), random_spec(&mut rng));
                created += 1;
            }
            3 => sim.crash(&format!("{name}/{}", rng.choice(["app", "side"]).unwrap())),
            4 => sim.runtime.edit(|state| state.is_away = !state.is_away),
            5 if rng.bool() => sim.delete(&name, 3),
            5 => sim.api().remove(&name),
            _ => sim.restart_agent().await,
        }
        let api_has = |name: &String| {
            sim.api().pods.get(name).is_some_and(|pod| pod.metadata.deletion_timestamp.is_none())
        };
        deleted =
            (0..created).map(|index| format!("p{index}")).filter(|name| !api_has(name)).collect();
        let longest = rng.choice([30, 200, 3000]).unwrap();
        wait_millis(rng.u64(..longest)).await;
    }

    sim.runtime.edit(|state| (state.is_away, state.failure_rate) = (false, 0));
    wait(400).await;
    let pods = sim.api().pods.clone();
    for (name, pod) in &pods {
        assert!(!deleted.contains(name), "{name} is still terminating");
        let is_service = text(&pod.spec().restart_policy) == "Always";
        let has_settled =
            if is_service { sim.is_ready(name) } else { sim.phase(name) == "Succeeded" };
        assert!(has_settled, "{name}: {:#}", json!(pod));
        assert_eq!(
            sim.journal(&format!("term {name}/app")),
            [""; 0],
            "a running container was stopped"
        );
        assert_eq!(sim.times(&format!("sandbox {name}")).len(), 1);
    }
    for start in sim.journal("start").iter().filter(|start| start.contains("/once")) {
        assert_eq!(sim.times(start).len(), 1, "{start} happened again");
    }

    pods.keys().for_each(|name| sim.delete(name, 3));
    wait(10).await;
    sim.assert_nothing_left();
    sim.kill_agent().await;
}

#[test]
fn every_history_converges_and_leaks_nothing() {
    for seed in 0..HISTORIES {
        let tokio = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .start_paused(true)
            .build()
            .unwrap();
        let result =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| tokio.block_on(play(seed))));
        assert!(result.is_ok(), "in the history of seed {seed}");
    }
}
