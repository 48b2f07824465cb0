//! Pods that go, and those that come in their place.

use super::*;

fn one_core(mut container: Value) -> Value {
    container["resources"] = json!({"requests": {"cpu": "1"}});
    one_shot(&[container])
}

#[tokio::test(start_paused = true)]
async fn two_thousand_pods_come_and_go_and_leave_nothing() {
    let sim = Sim::new(0);
    sim.cluster.config_maps.put("settings", json!({"data": {"A": "1"}}));
    wait(1).await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let subscriptions = || {
        sim.cluster.config_maps.sender("settings").receiver_count()
            + sim.cluster.services.sender("").receiver_count()
    };
    let before = (tasks(), subscriptions());

    let service = container("app", json!({"envFrom": [{"configMapRef": {"name": "settings"}}]}));
    for batch in 0..100 {
        let names: Vec<_> = (0..20).map(|index| format!("p{batch}-{index}")).collect();
        for (name, main) in names.iter().zip([&service, &exits("app", 0, 0)].iter().cycle()) {
            sim.create(name, one_shot(&[(*main).clone()]));
        }
        wait(1).await;
        for name in &names {
            if batch % 2 == 0 { sim.delete(name, 30) } else { sim.api().remove(name) }
        }
        wait(1).await;
    }

    assert_eq!(sim.journal("start").len(), 2000, "each had room");
    sim.assert_nothing_left();
    assert_eq!((tasks(), subscriptions()), before);
    assert_eq!(sim.api().copies.iter().filter(|pod| pod.strong_count() > 0).count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_forced_out_and_its_namesake_are_two_pods() {
    for is_agent_down in [false, true] {
        let spec = json!({"terminationGracePeriodSeconds": 10, "containers": [stubborn()]});
        let mut sim = Sim::running(spec.clone()).await;
        let old = sim.container("web", "app").container_id;
        if is_agent_down {
            sim.kill_agent().await;
        }
        sim.api().remove("web");
        sim.create("web#2", spec);
        if is_agent_down {
            sim.start_agent();
        }
        wait(30).await;

        assert_eq!([sim.times("start web#2/app"), sim.times("kill web/app")], [[1], [11]]);
        assert_eq!(sim.journal("term"), ["term web/app"]);
        let new = sim.container("web", "app");
        assert!(new.ready && new.restart_count == 0 && new.container_id != old, "{new:?}");
        let logs = std::fs::read_dir(&sim.config.pod_logs_dir).unwrap();
        let logs: Vec<_> = logs.map(|folder| folder.unwrap().file_name()).collect();
        assert_eq!(logs, ["default_web_uid-web#2"]);
    }
}

/// kubernetes/kubernetes#131115
#[tokio::test(start_paused = true)]
async fn a_pod_that_a_restore_has_undone_is_stopped_and_frees_its_share() {
    let sim = Sim::running(one_core(app())).await;
    sim.create("kept", one_core(app()));
    wait(1).await;
    sim.api().remove("web");
    wait(1).await;
    sim.create("next", one_core(app()));
    wait(1).await;
    assert_eq!(sim.journal("term"), ["term web/app"]);
    assert!(sim.is_ready("next") && !sim.config.pod_dir("uid-web").exists());
}

/// kubernetes/kubernetes#105523
#[tokio::test(start_paused = true)]
async fn after_a_restart_finished_pods_hold_no_capacity_and_running_ones_do() {
    let mut sim = Sim::new(0);
    sim.config.capacity.update(|node| node.allocatable.cpu_millis = 4000);
    for name in ["a", "b", "c", "d", "x", "y", "z"] {
        sim.create(name, one_core(if name < "x" { exits("app", 0, 0) } else { app() }));
        wait(1).await;
    }
    sim.api().writes.clear();
    sim.restart_agent().await;
    wait(120).await;
    assert_eq!(sim.api().writes, []);
    assert_eq!([sim.journal("start").len(), sim.journal("term").len()], [7, 0]);

    sim.create("last", one_core(app()));
    wait(1).await;
    assert!(sim.is_ready("last"));
    sim.create("too-much", one_core(app()));
    wait(2).await;
    assert_eq!(["a", "b", "c", "d"].map(|name| sim.phase(name)), ["Succeeded"; 4]);
    assert_eq!(["x", "y", "z", "last"].map(|name| sim.phase(name)), ["Running"; 4]);
    assert_eq!(sim.phase("too-much"), "Failed");
    assert_eq!(sim.status("too-much").reason.unwrap(), "OutOfcpu");
}
