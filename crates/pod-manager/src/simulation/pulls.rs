//! Pulls that hang.

use super::*;

impl Sim {
    /// The pod `first` waits for a pull that never ends, although a new one would.
    async fn with_hung_pull(slots: Option<usize>) -> Self {
        let mut sim = Self::new(0);
        sim.config.max_parallel_image_pulls = slots;
        sim.restart_agent().await;
        sim.runtime.state().hanging.insert("slow:latest".into());
        sim.create("first", pod("slow"));
        wait(2).await;
        sim.runtime.state().hanging.clear();
        sim
    }
}

fn pod(image: &str) -> Value {
    json!({"containers": [{"name": "app", "image": image}]})
}

#[tokio::test(start_paused = true)]
async fn later_pods_get_a_pull_of_their_own_which_frees_the_first_too() {
    for (delay, second_pull) in [(0, 10), (600, 602)] {
        let sim = Sim::with_hung_pull(None).await;
        wait(delay).await;
        sim.create("second", pod("slow"));
        sim.create("third", pod("slow"));
        wait(12).await;
        assert_eq!(["first", "second", "third"].map(|name| sim.is_ready(name)), [true; 3]);
        assert_eq!(sim.times("pull slow:latest"), [0, second_pull]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hung_pull_gives_up_the_only_slot() {
    let sim = Sim::with_hung_pull(Some(1)).await;
    sim.create("second", pod("other"));
    sim.create("third", pod("another"));
    wait(65).await;
    let mut pulls = ["other", "another"].map(|image| sim.times(&format!("pull {image}:latest")));
    pulls.sort();
    assert_eq!(pulls, [[60], [61]], "still one at a time");
    assert!(sim.is_ready("second") && sim.is_ready("third"));
}
