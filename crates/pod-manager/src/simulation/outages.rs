//! The API server or the runtime is away for long.

use super::*;
use crate::test_cluster::Store;

/// A watch that is open keeps what it has read. A new one fails.
fn cut_off<T: k8s_openapi::serde::de::DeserializeOwned>(store: &Store<T>, name: &str) {
    if store.sender(name).receiver_count() == 0 {
        store.fail(name);
    }
}

#[tokio::test(start_paused = true)]
async fn pods_run_and_restart_for_an_hour_with_no_api_server() {
    for is_adopted in [false, true] {
        let mut sim = Sim::new(0);
        sim.cluster.config_maps.put("settings", json!({"data": {"A": "1"}}));
        sim.cluster.secrets.put("key", json!({"data": {"b": "Mg=="}}));
        let more = json!({
            "imagePullPolicy": "Always",
            "envFrom": [{"configMapRef": {"name": "settings"}}],
            "env": [{"name": "B", "valueFrom": {"secretKeyRef": {"name": "key", "key": "b"}}}],
        });
        let login = json!([{"name": "login"}]);
        let spec = json!({"imagePullSecrets": login, "containers": [container("app", more)]});
        sim.create("web", spec);
        sim.create("steady", json!({"containers": [app()]}));
        wait(5).await;
        if is_adopted {
            sim.restart_agent().await;
        }
        wait(5).await;

        sim.api().go_away();
        cut_off(&sim.cluster.services, "");
        cut_off(&sim.cluster.config_maps, "settings");
        cut_off(&sim.cluster.secrets, "key");
        assert!(sim.cluster.secrets.sender("login").receiver_count() > 0, "adopted: {is_adopted}");
        for crashes in 1..=4 {
            wait(890).await;
            sim.crash("web/app");
            wait(10).await;
            assert_eq!(sim.times("start web/app").len(), 1 + crashes, "adopted: {is_adopted}");
        }

        sim.api().come_back();
        wait(1).await;
        assert_eq!((sim.is_ready("web"), sim.container("web", "app").restart_count), (true, 4));
        assert_eq!([sim.journal("start steady").len(), sim.journal("term").len()], [1, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_runtime_that_hangs_for_an_hour_costs_no_exit_and_no_pod() {
    let sim = Sim::running(json!({"containers": [app()]})).await;
    sim.create("job", one_shot(&[exits("app", 7, 100)]));
    for name in ["steady", "deleted"] {
        sim.create(name, json!({"containers": [app()]}));
    }
    wait(1).await;
    sim.runtime.edit(|state| state.is_frozen = true);
    sim.crash("web/app");
    sim.create("new", json!({"containers": [app()]}));
    sim.delete("deleted", 30);
    wait(3600).await;
    assert!(sim.api().pods.contains_key("deleted"), "it may still run");

    sim.runtime.edit(|state| state.is_frozen = false);
    wait(15).await;
    assert_eq!(["web", "steady", "new"].map(|name| sim.is_ready(name)), [true; 3]);
    assert_eq!(["web", "steady"].map(|name| sim.container(name, "app").restart_count), [1, 0]);
    assert_eq!(sim.container("job", "app").state.unwrap().terminated.unwrap().exit_code, 7);
    assert_eq!(sim.journal("term"), ["term deleted/app"]);
    assert!(!sim.api().pods.contains_key("deleted"));
}

/// kubernetes/kubernetes#94829
#[tokio::test(start_paused = true)]
async fn a_pod_whose_calls_hang_for_good_holds_up_no_other_and_no_relist() {
    let sim = Sim::running(json!({"containers": [app()]})).await;
    sim.runtime.state().hanging.insert("uid-web".into());
    sim.crash("web/app");
    wait(600).await;
    sim.create("other", json!({"containers": [app()]}));
    wait(1).await;
    // With no signal of the exit, so that only a relist finds it.
    sim.runtime.state().processes.iter_mut().for_each(|process| process.end(1));
    wait(61).await;
    assert_eq!((sim.is_ready("other"), sim.container("other", "app").restart_count), (true, 1));
    assert_eq!(sim.times("start web/app"), [0]);
}
