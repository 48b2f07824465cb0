//! What the runtime is told of the QoS classes' memory.

use super::*;

#[tokio::test(start_paused = true)]
async fn the_runtime_hears_of_each_change_once_and_only_if_that_is_asked_for() {
    let pod = |cpu| json!({"containers": [asking(app(), json!({"cpu": cpu, "memory": "100"}))]});
    let mut sim = Sim::running(pod("1m")).await;
    assert_eq!(sim.journal("protect"), [""; 0]);

    sim.config.protects_memory = true;
    sim.restart_agent().await;
    wait(5).await;
    assert_eq!(sim.journal("protect").last().unwrap(), "protect 100 0");
    let before = sim.journal("protect").len();
    sim.create("bursts", pod("0"));
    wait(600).await;
    sim.delete("web", 1);
    wait(600).await;
    assert_eq!(sim.journal("protect")[before..], ["protect 100 100", "protect 0 100"]);
}
