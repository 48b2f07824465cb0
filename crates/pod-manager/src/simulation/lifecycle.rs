//! Starts, restarts and probes.

use super::*;
use crate::runtime::Feature;

#[tokio::test(start_paused = true)]
async fn a_quick_start_is_one_write_and_an_idle_pod_none() {
    let sim = Sim::running(json!({"containers": [app()]})).await;
    wait(3600).await;
    assert!(sim.is_ready("web"));
    assert_eq!(sim.api().writes.len(), 1);
    assert_eq!(sim.api().events, ["web Pulled", "web Created", "web Started"]);
}

#[tokio::test(start_paused = true)]
async fn a_crash_loop_backs_off_as_the_kubelets_does() {
    let sim = Sim::running(json!({"containers": [exits("app", 1, 1)]})).await;
    wait(1000).await;
    let gaps: Vec<_> =
        sim.times("start web/app").windows(2).map(|pair| pair[1] - pair[0] - 1).collect();
    assert_eq!(gaps, [0, 10, 20, 40, 80, 160, 300, 300]);
    assert_eq!(sim.phase("web"), "Running");
    assert_eq!(sim.waiting_reason("web", "app"), "CrashLoopBackOff");
    assert_eq!(sim.container("web", "app").last_state.unwrap().terminated.unwrap().exit_code, 1);
    assert_eq!(sim.runtime.state().processes.len(), 2, "older runs are removed");
}

#[tokio::test(start_paused = true)]
async fn a_long_run_resets_the_back_off() {
    let sim = Sim::running(json!({"containers": [exits("app", 1, 700)]})).await;
    wait(2200).await;
    assert_eq!(sim.times("start web/app"), [0, 700, 1400, 2100]);
}

#[tokio::test(start_paused = true)]
async fn restart_policies_decide_the_phase() {
    let cases = [
        ("Never", 0, "Succeeded", 1),
        ("Never", 3, "Failed", 1),
        ("OnFailure", 0, "Succeeded", 1),
        ("OnFailure", 3, "Running", 2),
        ("Always", 0, "Running", 2),
    ];
    for (policy, code, phase, runs) in cases {
        let spec = json!({"restartPolicy": policy, "containers": [exits("app", code, 1)]});
        let sim = Sim::running(spec).await;
        wait(5).await;
        assert_eq!(sim.phase("web"), phase, "{policy} {code}");
        assert_eq!(sim.journal("start").len(), runs, "{policy} {code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_pull_delays_no_other_pod_and_ends_with_its_image() {
    let sim = Sim::new(0);
    sim.runtime.state().hanging.insert("slow:latest".into());
    for name in ["stuck", "deleted"] {
        sim.create(name, json!({"containers": [{"name": "app", "image": "slow"}]}));
    }
    sim.create("web", json!({"containers": [app()]}));
    wait(2).await;
    assert!(sim.is_ready("web"));
    assert_eq!(sim.journal("pull"), ["pull slow:latest"], "one pull serves both");

    sim.delete("deleted", 30);
    sim.edit_spec("stuck", |spec| spec.containers[0].image = Some("present".into()));
    wait(1).await;
    assert!(sim.is_ready("stuck"));
    assert!(!sim.api().pods.contains_key("deleted"));
}

#[tokio::test(start_paused = true)]
async fn a_failed_pull_backs_off_and_holds_up_no_other_container() {
    let sim =
        Sim::running(json!({"containers": [{"name": "bad", "image": "missing"}, app()]})).await;
    wait(1).await;
    assert_eq!(sim.waiting_reason("web", "bad"), "ErrImagePull");
    assert_eq!(sim.journal("start"), ["start web/app"]);
    wait(80).await;
    assert_eq!(sim.waiting_reason("web", "bad"), "ImagePullBackOff");
    assert_eq!(sim.times("pull missing:latest"), [0, 11, 32, 73]);
}

#[tokio::test(start_paused = true)]
async fn an_exit_while_the_runtime_is_away_is_counted() {
    let sim = Sim::running(json!({"containers": [app()]})).await;
    sim.runtime.state().is_away = true;
    sim.crash("web/app");
    wait(100).await;
    sim.runtime.state().is_away = false;
    wait(3).await;
    assert_eq!((sim.is_ready("web"), sim.container("web", "app").restart_count), (true, 1));
}

#[tokio::test(start_paused = true)]
async fn a_pruned_container_does_not_run_again() {
    let mut sim = Sim::running(one_shot(&[exits("once", 0, 0), app()])).await;
    sim.runtime.edit(|state| state.processes.retain(|it| it.label != "web/once"));
    sim.restart_agent().await;
    wait(120).await;
    assert_eq!(sim.journal("start"), ["start web/once", "start web/app"]);
    assert_eq!(sim.container("web", "once").state.unwrap().terminated.unwrap().exit_code, 0);
}

#[tokio::test(start_paused = true)]
async fn a_sidecar_that_crashes_before_it_has_started_is_restarted_and_probed_again() {
    let mut probe = exec("up");
    probe["failureThreshold"] = 100.into();
    let spec = json!({"restartPolicy": "Never", "initContainers": [sidecar("side", json!({"startupProbe": probe}))], "containers": [app()]});
    let sim = Sim::running(spec).await;
    sim.crash("web/side");
    wait(3).await;
    assert_eq!((sim.phase("web").as_str(), sim.journal("start").len()), ("Pending", 2));
    sim.set_passing(&["up"]);
    wait(2).await;
    assert!(sim.is_ready("web"));
}

#[tokio::test(start_paused = true)]
async fn a_hanging_liveness_probe_fails_and_its_tries_do_not_pile_up() {
    let mut probe = exec("hang");
    probe["periodSeconds"] = 5.into();
    let sim = Sim::running(app_with(json!({"livenessProbe": probe}))).await;
    wait(17).await;
    assert_eq!(sim.times("exec hang"), [5, 10, 15]);
    assert_eq!(sim.times("start web/app"), [0, 16]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_pod_waits_with_one_event() {
    let claims = json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]});
    let under_old_handler = json!({"hostUsers": false, "runtimeClassName": "vm"});
    for (mut spec, features, field, ending) in [
        (json!({"hostUsers": false}), vec![], "spec.hostUsers: ", ""),
        (under_old_handler, vec![Feature::UserNamespaces], "spec.hostUsers: ", "\"old\""),
        // This manager has no allocator for them.
        (claims, vec![], "spec.resourceClaims: ", ""),
    ] {
        let sim = Sim::with(0, |sim| sim.runtime.state().features = features);
        sim.cluster.runtime_classes.put("vm", json!({"handler": "old"}));
        spec["containers"] = json!([app()]);
        sim.create("web", spec);
        wait(1).await;
        assert!(sim.has_event("web Unsupported"), "{field}");
        wait(600).await;
        let why = sim.container("web", "app").state.unwrap().waiting.unwrap().message.unwrap();
        assert!(why.starts_with(field) && why.ends_with(ending), "{why}");
        assert_eq!((sim.phase("web").as_str(), sim.journal("").len()), ("Pending", 0));
        assert_eq!(sim.api().events, ["web Unsupported"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_status_that_someone_overwrote_is_written_again() {
    let sim = Sim::running(json!({"containers": [app()]})).await;
    sim.api().edit("web", |pod| pod.status.as_mut().unwrap().conditions = None);
    wait(1).await;
    assert!(sim.is_ready("web"));
}

#[tokio::test(start_paused = true)]
async fn a_failed_post_start_hook_stops_its_container_before_it_is_ready() {
    let hooked = container("app", json!({"lifecycle": {"postStart": exec("fails")}}));
    let sim = Sim::running(one_shot(&[hooked])).await;
    assert_eq!(sim.journal("term"), ["term web/app"]);
    assert!(!sim.api().writes.iter().any(|status| is_ready(status)));
}

#[tokio::test(start_paused = true)]
async fn a_refused_ephemeral_container_holds_back_no_other() {
    let sim = Sim::running(json!({"containers": [app()]})).await;
    let debug = serde_json::from_value(container("../debug", json!({}))).unwrap();
    sim.edit_spec("web", |spec| spec.ephemeral_containers = Some(vec![debug]));
    wait(1).await;
    sim.crash("web/app");
    wait(1).await;
    assert_eq!(sim.journal("start"), ["start web/app"; 2]);
    assert!(sim.has_event("web Unsupported"));
}

/// kubernetes/kubernetes#104454
#[tokio::test(start_paused = true)]
async fn an_init_container_that_ran_out_of_memory_has_failed_whatever_its_exit_code() {
    for (policy, phase, starts) in [("Never", "Failed", 1), ("Always", "Pending", 2)] {
        let init = [container("init", json!({}))];
        let spec = json!({"restartPolicy": policy, "initContainers": init, "containers": [app()]});
        let sim = Sim::running(spec).await;
        sim.run_out_of_memory("web/init", 0);
        wait(5).await;
        assert_eq!(sim.journal("start"), vec!["start web/init"; starts]);
        assert_eq!(sim.phase("web"), phase);
    }
}

#[tokio::test(start_paused = true)]
async fn a_mount_shows_as_recursively_read_only_where_the_runtime_made_it_so() {
    let mount = |path| json!({"name": "v", "mountPath": path, "readOnly": true, "recursiveReadOnly": "IfPossible"});
    let app = container("app", json!({"volumeMounts": [mount("made"), mount("/not")]}));
    let mut sim = Sim::running(json!({"volumes": [{"name": "v"}], "containers": [app]})).await;
    sim.runtime.state().processes[0].run.recursive_read_only_mounts = vec!["/made".into()];
    sim.restart_agent().await;
    wait(1).await;
    let mounts = sim.container("web", "app").volume_mounts.unwrap().into_iter();
    assert_eq!(
        Vec::from_iter(mounts.flat_map(|it| it.recursive_read_only)),
        ["Enabled", "Disabled"]
    );
}

#[tokio::test(start_paused = true)]
async fn the_status_follows_the_nodes_address_and_keeps_the_last() {
    let (addresses, node_ips) = tokio::sync::watch::channel(Vec::new());
    let sim = Sim::with(0, |sim| sim.config.node_ips = node_ips);
    sim.create("web", json!({"hostNetwork": true, "containers": [app()]}));
    for (ips, shown) in
        [(vec![], ""), (vec![[192, 0, 2, 7].into()], "192.0.2.7"), (vec![], "192.0.2.7")]
    {
        addresses.send_replace(ips);
        wait(1).await;
        let status = sim.status("web");
        assert_eq!([text(&status.host_ip), text(&status.pod_ip)], [shown; 2]);
    }
}
