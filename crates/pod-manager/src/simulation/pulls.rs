//! Pulls that hang, and the bounds on pulls.

use super::*;

impl Sim {
    /// The pod `first` waits for a pull that never ends, although a new one would.
    async fn with_hung_pull(slots: Option<usize>) -> Self {
        let sim = Self::with(0, |sim| sim.config.max_parallel_image_pulls = slots);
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

impl Sim {
    /// When the pulls begin if `count` pods, each with an image of its own, come at once.
    async fn pull_times(&mut self, count: usize, seconds: i64) -> Vec<u64> {
        self.restart_agent().await;
        let images: Vec<_> = (0..count).map(|n| format!("image-{n}")).collect();
        images.iter().for_each(|image| self.create(image, pod(image)));
        wait(seconds).await;
        let times = images.iter().flat_map(|image| self.times(&format!("pull {image}:latest")));
        let mut times: Vec<_> = times.collect();
        times.sort_unstable();
        times
    }
}

#[tokio::test(start_paused = true)]
async fn five_pulls_run_at_once_and_hung_ones_delay_the_next_by_a_minute() {
    let mut sim = Sim::new(0);
    sim.runtime.state().hanging.extend((0..6).map(|n| format!("image-{n}:latest")));
    assert_eq!(sim.pull_times(6, 70).await, [0, 0, 0, 0, 0, 60]);
}

#[tokio::test(start_paused = true)]
async fn pulls_beyond_the_burst_wait_for_the_rate_and_do_not_fail() {
    for (per_second, expected) in [(1, [0, 0, 1, 2, 3, 4]), (0, [0; 6])] {
        let mut sim = Sim::new(0);
        sim.config.max_parallel_image_pulls = None;
        (sim.config.image_pulls_per_second, sim.config.image_pull_burst) = (per_second, 2);
        assert_eq!(sim.pull_times(6, 9).await, expected);
        assert!((0..6).all(|n| sim.is_ready(&format!("image-{n}"))));
    }
}
