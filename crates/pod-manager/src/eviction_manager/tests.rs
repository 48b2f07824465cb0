use std::{fs, path::Path, sync::Arc};

use podwright_host::Capacity;
use serde_json::json;

use super::*;
use crate::{
    eviction::{Amount, Eviction, Threshold},
    housekeeping::tests::snapshot,
    simulation::SimRuntime,
    test_cluster::{self, test_pod},
};

/// Gives a tracker `free` of 1,000 for every threshold, at each second in turn.
fn play(thresholds: &[Threshold], steps: &[(u64, i64)]) -> Vec<Finding> {
    let settings = Eviction { thresholds: thresholds.into(), ..Eviction::default() };
    let (mut tracker, start) = (ThresholdTracker::new(&settings), Instant::now());
    let step = |&(second, free): &(u64, i64)| {
        let readings = vec![Some(Capacity { total: 1000, free }); thresholds.len()];
        tracker.observe(&readings, start + Duration::from_secs(second))
    };
    steps.iter().map(step).collect()
}

fn soft(signal: Signal, least: i64, seconds: u64) -> Threshold {
    let grace_period = Some(Duration::from_secs(seconds));
    Threshold { grace_period, ..Threshold::new(signal, Amount::Fixed(least)) }
}

fn are_short(findings: &[Finding]) -> Vec<bool> {
    findings.iter().map(|finding| finding.shortage.is_some()).collect()
}

#[test]
fn pressure_outlasts_its_cause_by_the_transition_period() {
    let hard = Threshold::new(Signal::NodeFsInodes, Amount::Percent(10.0));
    let findings = play(&[hard], &[(0, 100), (10, 99), (310, 500), (311, 500)]);
    assert_eq!(are_short(&findings), [false, true, false, false]);
    let conditions = findings.iter().map(|it| it.pressure.conditions().collect::<String>());
    assert_eq!(Vec::from_iter(conditions), ["", "DiskPressure", "DiskPressure", ""]);
}

#[test]
fn a_soft_threshold_must_stay_crossed_for_its_grace_period() {
    let steps = [(0, 50), (20, 50), (25, 100), (30, 50), (59, 50), (60, 50)];
    let findings = play(&[soft(Signal::Memory, 100, 30)], &steps);
    assert_eq!(are_short(&findings), [false, false, false, false, false, true]);
    assert!(findings[0].pressure.memory);
}

#[test]
fn eviction_goes_on_until_the_minimum_is_reclaimed() {
    let threshold =
        Threshold { minimum_reclaim: Amount::Percent(5.0), ..soft(Signal::NodeFs, 100, 10) };
    let steps = [(0, 99), (10, 120), (20, 99), (30, 99), (40, 149), (50, 150), (60, 120)];
    assert_eq!(
        are_short(&play(&[threshold], &steps)),
        [false, false, false, true, true, false, false]
    );
}

#[test]
fn hard_comes_before_soft_and_memory_before_the_rest() {
    let hard = |signal| Threshold::new(signal, Amount::Fixed(100));
    let first = |thresholds: &[Threshold]| {
        let shortage = play(thresholds, &[(0, 1)])[0].shortage.unwrap();
        (shortage.signal, shortage.is_hard)
    };
    let soft = soft(Signal::Memory, 100, 0);
    assert_eq!(first(&[hard(Signal::Pids), soft, hard(Signal::Memory)]), (Signal::Memory, true));
    assert_eq!(first(&[soft, hard(Signal::ImageFs)]), (Signal::ImageFs, true));
}

#[test]
fn what_cannot_be_measured_is_not_short_and_only_a_watched_condition_is_inherited() {
    let thresholds = vec![Threshold::new(Signal::NodeFsInodes, Amount::Fixed(5)); 2];
    let settings = Eviction { thresholds, ..Eviction::default() };
    let (mut tracker, now) = (ThresholdTracker::new(&settings), Instant::now());
    let readings = [None, Some(Capacity::default())];
    assert_eq!(tracker.observe(&readings, now).pressure, Pressure::default());
    (0..CONDITIONS.len()).for_each(|condition| tracker.inherit(condition, now));
    let finding = tracker.observe(&readings, now);
    assert_eq!(finding.shortage, None);
    assert_eq!(finding.pressure, Pressure { disk: true, ..Pressure::default() });
}

fn candidate(name: &str, priority: i32, request: &str, used: Option<u64>) -> Candidate {
    let container = json!({"name": name, "resources": {"requests": {"memory": request}}});
    let pod = Arc::new(test_pod(json!({"priority": priority, "containers": [container]})));
    Candidate { pod, used, containers: Vec::from_iter(used.map(|used| (name.into(), used))) }
}

#[test]
fn pods_go_in_the_kubelets_order() {
    let order = |signal| {
        let mut candidates = vec![
            candidate("within", 0, "900", Some(900)),
            candidate("important", 5, "0", Some(800)),
            candidate("large", 0, "600", Some(700)),
            candidate("excessive", 0, "100", Some(300)),
            candidate("unknown", 9, "0", None),
        ];
        let next = || Some(candidates.remove(victim::choose(&candidates, signal)?).pod);
        let names = std::iter::from_fn(next).map(|pod| pod.spec().containers[0].name.clone());
        Vec::from_iter(names).join(" ")
    };
    assert_eq!(order(Signal::Memory), "unknown excessive large important within");
    assert_eq!(order(Signal::Pids), "within large excessive important unknown");
}

/// Which goes for disk space, of the pods `0` and `1`, just adopted, whose emptyDirs hold so much.
async fn first_for_disk(root: &Path, sizes: [usize; 2]) -> Option<usize> {
    let mut config = test_cluster::config();
    (config.root_dir, config.pod_logs_dir) = (root.into(), root.join("logs"));
    let pods = Vec::from_iter(["0", "1"].into_iter().zip(sizes).map(|(uid, size)| {
        let folder = config.pod_dir(uid).join("volumes/kubernetes.io~empty-dir/scratch");
        fs::create_dir_all(&folder).unwrap();
        let noise = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(size));
        fs::write(folder.join("file"), noise).unwrap();
        let mut pod = snapshot(uid, "image");
        Arc::make_mut(&mut pod.pod).spec.as_mut().unwrap().volumes =
            serde_json::from_value(json!([{"name": "scratch", "emptyDir": {}}])).unwrap();
        pod
    }));
    let meter = Meter::new(config.into(), Arc::new(SimRuntime::new(0)));
    let usages = meter.measure(pods, Scope::All).await.unwrap();
    let candidates =
        Vec::from_iter(usages.iter().map(|it| Candidate::new(it, Signal::NodeFs, false)));
    victim::choose(&candidates, Signal::NodeFs)
}

#[tokio::test]
async fn an_empty_dir_counts_before_a_new_agent_has_set_it_up_again() {
    let root = tempfile::tempdir().unwrap();
    assert_eq!(first_for_disk(root.path(), [1 << 12, 1 << 18]).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_pod_whose_files_are_too_many_to_count_goes_first() {
    let root = tempfile::tempdir().unwrap();
    let (_end, ended) = std::sync::mpsc::channel::<()>();
    let walk = podwright_volumes::in_turn(root.path().join("pods/0/usage"), move |_| ended.recv());
    tokio::spawn(walk);
    tokio::task::yield_now().await;
    // The clock does not run by itself while a thread is busy.
    let hurry = async {
        loop {
            std::thread::sleep(Duration::from_millis(1));
            tokio::time::advance(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        first = first_for_disk(root.path(), [0, 1 << 12]) => assert_eq!(first, Some(0)),
        () = hurry => {}
    }
}

#[test]
fn the_message_is_the_kubelets() {
    let shortage =
        Shortage { signal: Signal::Memory, is_hard: true, least: 100 << 20, free: 5000 << 10 };
    let low =
        "The node was low on resource: memory. Threshold quantity: 100Mi, available: 5000Ki. ";
    assert_eq!(victim::message(&candidate("app", 0, "1Mi", Some(1 << 20)), shortage), low);
    assert_eq!(
        victim::message(&candidate("app", 0, "1M", Some(1 << 20)), shortage),
        format!(
            "{low}Container app was using 1Mi, request is 1M, has larger consumption of memory. "
        )
    );
}
