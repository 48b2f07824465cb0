//! What a static pod keeps when its agent or its machine restarts.

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf};

use super::{
    static_pods::{static_pod, web},
    *,
};

const VERSION_1: &str = include_str!("status-v1.json");

impl Sim {
    pub(super) fn status_file(&self) -> PathBuf {
        self.config.pod_dir("a").join("podwright-status.json")
    }

    pub(super) fn last_write(&self) -> Arc<PodStatus> {
        self.api().writes.last().unwrap().clone()
    }
}

/// kubernetes/kubernetes#78733
#[tokio::test(start_paused = true)]
async fn a_restart_changes_no_status_and_the_file_goes_with_the_pod() {
    let mut sim = Sim::new(0);
    sim.set_passing(&["up", "ready"]);
    let probes = json!({"startupProbe": exec("up"), "readinessProbe": exec("ready")});
    let pods = static_pod("a", app_with(probes));
    sim.restart_with_files(pods.clone()).await;
    wait(5).await;
    let before = sim.last_write();
    assert!(is_ready(&before));
    let file = fs::File::open(sim.status_file()).unwrap();
    sim.set_passing(&["ready"]);
    sim.api().writes.clear();

    sim.restart_with_files(pods.clone()).await;
    wait(120).await;
    assert_eq!(sim.api().writes, [before]);
    assert_eq!(file.metadata().unwrap().nlink(), 1, "the file was written again");

    sim.send(Op::Remove, Source::File, pods);
    wait(5).await;
    sim.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn version_1_gives_the_times_and_the_deadline() {
    let mut pods = web("a");
    let mut sim = Sim::with_files(pods.clone()).await;
    fs::write(sim.status_file(), VERSION_1).unwrap();
    sim.restart_with_files(pods.clone()).await;
    let status = json!(*sim.last_write());
    assert_eq!(status["startTime"], "2020-01-01T00:00:00Z");
    assert_eq!(status["conditions"][2]["lastTransitionTime"], "2020-01-01T00:00:05Z");

    pods[0].spec.as_mut().unwrap().active_deadline_seconds = Some(3600);
    sim.restart_with_files(pods).await;
    assert_eq!(sim.journal("term"), ["term web/a"]);
}

#[tokio::test(start_paused = true)]
async fn a_newer_or_damaged_file_is_named_and_harms_no_pod() {
    let (mut sim, log) = (Sim::new(0), Log::capture());
    sim.restart_with_files(web("a")).await;
    let newer = r#"{"version": 2, "status": {"phase": "Failed"}}"#;
    for content in [newer, "", "[]", r#"{"version": 1}"#, &VERSION_1[..40]] {
        fs::write(sim.status_file(), content).unwrap();
        sim.restart_with_files(web("a")).await;
        assert!(is_ready(&sim.last_write()), "{content}");
    }
    assert_eq!(log.count(&format!("{:?}", sim.status_file())), 5);
    assert_eq!([sim.journal("start").len(), sim.journal("term").len()], [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn after_a_reboot_a_pod_is_probed_afresh() {
    let mut sim = Sim::new(0);
    sim.set_passing(&["ready"]);
    let app = container("app", json!({"readinessProbe": exec("ready")}));
    let pods = static_pod("a", json!({"containers": [app]}));
    sim.restart_with_files(pods.clone()).await;
    wait(5).await;
    sim.api().writes.clear();
    sim.set_passing(&[]);
    sim.end_all_processes();
    sim.restart_with_files(pods).await;
    wait(5).await;
    assert_eq!(sim.journal("start").len(), 2);
    assert!(!sim.api().writes.iter().any(|status| is_ready(status)));
}

#[tokio::test(start_paused = true)]
async fn a_finished_pod_stays_so_while_the_runtime_has_its_sandbox() {
    let pods = static_pod("a", one_shot(&[exits("app", 0, 0)]));
    let mut sim = Sim::with_files(pods.clone()).await;
    sim.runtime.state().processes.clear();
    sim.restart_with_files(pods.clone()).await;
    assert_eq!((text(&sim.last_write().phase), sim.journal("start").len()), ("Succeeded", 1));

    sim.runtime.state().sandboxes.clear();
    sim.restart_with_files(pods).await;
    assert_eq!(sim.journal("start").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_rejected_pod_is_admitted_afresh() {
    let mut sim = Sim::new(0);
    let pods = static_pod("a", json!({"nodeSelector": {"zone": "a"}, "containers": [app()]}));
    for (zone, phase) in [("b", "Failed"), ("c", "Failed"), ("a", "Running")] {
        sim.config.node_labels = [("zone".into(), zone.into())].into();
        sim.restart_with_files(pods.clone()).await;
        wait(5).await;
        assert_eq!(text(&sim.last_write().phase), phase);
    }
}
