//! The ranges of user namespaces. The runtime itself checks that no two pods share one.

use std::fs;

use super::*;
use crate::runtime::{Feature, IdRange};

/// Its ranges are so long that there are only two.
fn small_node(seed: u64) -> Sim {
    let sim = Sim::with(seed, |sim| sim.config.ids_per_pod = 1 << 30);
    sim.runtime.state().features = vec![Feature::UserNamespaces];
    sim
}

fn pod() -> Value {
    json!({"hostUsers": false, "restartPolicy": "OnFailure", "containers": [app()]})
}

impl Sim {
    fn range(&self, name: &str) -> Option<IdRange> {
        let state = self.runtime.state();
        state.sandboxes.iter().find(|(pod, it)| pod.name == name && it.ready)?.1.user_namespace
    }

    fn record(&self, name: &str) -> std::path::PathBuf {
        self.config.pod_dir(&format!("uid-{name}")).join("userns")
    }
}

#[tokio::test(start_paused = true)]
async fn a_range_lasts_through_a_reboot_and_is_free_once_its_pod_has_ended() {
    let mut sim = small_node(0);
    ["a", "b"].into_iter().for_each(|name| sim.create(name, pod()));
    wait(2).await;
    let before = ["a", "b"].map(|name| sim.range(name).unwrap());

    sim.kill_agent().await;
    sim.end_all_processes();
    sim.create("late", pod());
    sim.start_agent();
    wait(30).await;
    assert_eq!(["a", "b"].map(|name| sim.range(name).unwrap()), before);
    assert_eq!(sim.range("late"), None);
    assert!(sim.has_event("late FailedCreatePodSandBox"));

    sim.end("a/app", 0);
    wait(30).await;
    assert_eq!((sim.phase("a"), sim.range("late")), ("Succeeded".into(), Some(before[0])));
}

#[tokio::test(start_paused = true)]
async fn a_lost_or_damaged_record_is_restored_from_the_sandbox() {
    let mut sim = small_node(0);
    ["a", "b"].into_iter().for_each(|name| sim.create(name, pod()));
    wait(2).await;
    let records = |sim: &Sim| ["a", "b"].map(|name| fs::read(sim.record(name)).unwrap());
    let before = records(&sim);

    sim.kill_agent().await;
    fs::write(sim.record("a"), "{").unwrap();
    fs::remove_file(sim.record("b")).unwrap();
    sim.create("late", pod());
    sim.start_agent();
    wait(5).await;
    assert_eq!((sim.range("late"), records(&sim)), (None, before.clone()));

    sim.delete("late", 0);
    fs::remove_file(sim.record("a")).unwrap();
    sim.crash("a/app");
    wait(5).await;
    assert_eq!((sim.container("a", "app").restart_count, records(&sim)), (1, before));
}

#[tokio::test(start_paused = true)]
async fn no_range_is_shared_or_leaked_whenever_the_agent_is_killed() {
    for seed in 0..40 {
        let (mut sim, mut random) = (small_node(seed), fastrand::Rng::with_seed(seed));
        sim.runtime.state().failure_rate = 5;
        for name in ["a", "b", "c", "d"] {
            sim.create(name, pod());
            wait_millis(random.u64(..80)).await;
            sim.restart_agent().await;
            if name < "c" {
                sim.delete(name, 1);
                wait_millis(random.u64(..80)).await;
                sim.restart_agent().await;
            }
        }
        sim.runtime.state().failure_rate = 0;
        wait(300).await;
        assert!(sim.is_ready("c") && sim.is_ready("d"), "seed {seed}");
    }
}
