//! Exec probes: their variables and their time-outs.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_time_out_counts_only_if_it_is_enforced() {
    for is_enforced in [true, false] {
        let sim = Sim::with(0, |sim| sim.config.enforces_exec_probe_timeout = is_enforced);
        sim.create("web", app_with(json!({"livenessProbe": exec("hang")})));
        wait(60).await;
        assert!(sim.journal("exec hang").len() >= 3);
        assert_eq!(sim.container("web", "app").restart_count > 0, is_enforced);
    }
}

/// kubernetes/kubernetes#40846
#[tokio::test(start_paused = true)]
async fn a_command_expands_as_the_containers_does() {
    let mut sim = Sim::new(0);
    sim.cluster.config_maps.put("settings", json!({"data": {"A": "a"}}));
    sim.cluster.secrets.put("key", json!({"data": {"b": "Yg=="}}));
    let more = json!({
        "envFrom": [{"configMapRef": {"name": "settings"}}],
        "env": [
            {"name": "B", "valueFrom": {"secretKeyRef": {"name": "key", "key": "b"}}},
            {"name": "C", "value": "$(A)$(B)"},
        ],
        "readinessProbe": exec("$(A)-$(B)-$(C)-$(D)"),
    });
    sim.create("web", app_with(more));
    wait(5).await;
    sim.restart_agent().await;
    wait(5).await;
    let mut commands = sim.journal("exec");
    commands.dedup();
    assert_eq!(commands, ["exec a-b-ab-$(D)"]);
}
