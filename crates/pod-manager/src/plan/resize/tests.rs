use std::sync::Arc;

use k8s_openapi::api::core::v1::PodStatus;
use podwright_core::pod::{PodExt, items, text};
use serde_json::{Value, json};

use super::*;
use crate::{
    plan::{Failure, Host, Outcome, Plan, Reason, plan},
    runtime::{Exit, Run, Sandbox},
    test_cluster::{config, test_pod},
    time::{Now, RUNTIME_BACKOFF},
};

/// The containers `a` and `b`, with these memory limits.
fn sized(limits: [&str; 2], policy: &str) -> Arc<Pod> {
    let container = |(name, memory)| {
        let policy = json!([{"resourceName": "memory", "restartPolicy": policy}]);
        let resources = json!({"limits": {"memory": memory}, "requests": {"cpu": "1"}});
        json!({"name": name, "image": "i", "resources": resources, "resizePolicy": policy})
    };
    let containers = Value::from_iter(["a", "b"].into_iter().zip(limits).map(container));
    test_pod(json!({"restartPolicy": "OnFailure", "containers": containers})).into()
}

fn in_place(limits: [&str; 2]) -> Arc<Pod> {
    sized(limits, "NotRequired")
}

/// A pod whose two containers run, with their names for IDs.
struct Case {
    pod: Arc<Pod>,
    observed: Observed,
    history: History,
}

impl Case {
    fn new(pod: Arc<Pod>) -> Self {
        let run = |name: &str| Run {
            id: name.into(),
            name: name.into(),
            state: RunState::Running,
            ..Run::default()
        };
        let sandboxes = vec![Sandbox { ready: true, ..Sandbox::default() }];
        let mut history = History::new(&pod, Now::read());
        history.admitted = true;
        history.began(Action::SyncVolumes);
        let synced = Outcome::VolumesSynced { refresh_in: None };
        history.ended(Action::SyncVolumes, synced, Now::read().instant);
        Self { pod, observed: Observed { sandboxes, runs: vec![run("a"), run("b")] }, history }
    }

    fn grant(&mut self, pod: Arc<Pod>) {
        let resize = self.history.resize_between(&self.pod, &pod, &self.observed);
        self.history.begin_resize(resize);
        self.pod = pod;
    }

    fn exit(&mut self, index: usize, code: i32) {
        self.observed.runs[index].state = RunState::Exited(Exit { code, ..Exit::default() });
    }

    fn plan(&mut self) -> Plan {
        let (config, now) = (&config(), Now::read());
        self.history.record_observation(&self.pod, &self.observed, now);
        self.history.follow_resize(&self.pod, &self.observed);
        self.history.advance(&self.pod, &self.observed, now);
        let host =
            Host { config, ips: &[], watches_storage: false, can_resize: true, runtime_name: "r" };
        plan(&self.pod, &self.observed, &self.history, &host, now)
    }

    /// What the plan does, but for its waits.
    fn work(&mut self) -> Vec<String> {
        let describe = |action| match action {
            Action::Resize(ResizeStep::Container { id, may_lower_memory, .. }) => {
                Some(format!("{} {id}", if may_lower_memory { "lower" } else { "raise" }))
            }
            Action::Resize(step) => Some(format!("{step:?}")),
            Action::StopContainer { id, .. } => Some(format!("stop {id}")),
            Action::StartContainer(start) => Some(format!("start {}", start.name)),
            _ => None,
        };
        self.plan().actions.into_iter().filter_map(describe).collect()
    }

    fn end_step(&mut self, outcome: Outcome) -> Option<()> {
        let step = self.plan().actions.into_iter().find(|it| matches!(it, Action::Resize(_)))?;
        self.history.began(step.clone());
        self.history.ended(step, outcome, Now::read().instant);
        Some(())
    }

    /// Lets each step succeed, for as long as there is one.
    fn finish(&mut self) -> Vec<String> {
        let next = || {
            let work = self.work().join(", ");
            self.end_step(Outcome::Done).map(|()| work)
        };
        std::iter::from_fn(next).collect()
    }

    /// The memory limits in the status, and then its conditions of a resize.
    fn shown(&mut self) -> String {
        let status = self.plan().status;
        let limit = |it| json!(it)["resources"]["limits"]["memory"].as_str().unwrap().to_owned();
        let conditions = items(&status.conditions).iter().filter(|it| it.type_.contains("Resize"));
        let conditions = conditions.map(|it| format!("{}:{}", it.type_, text(&it.message)));
        Vec::from_iter(items(&status.container_statuses).iter().map(limit).chain(conditions))
            .join(" ")
    }
}

#[test]
fn the_pod_grows_first_and_shrinks_last_and_memory_is_freed_before_it_is_taken() {
    let mut case = Case::new(in_place(["100", "300"]));
    assert_eq!((case.work().len(), case.shown()), (0, "100 300".into()));
    case.grant(in_place(["300", "200"]));
    assert_eq!(case.shown(), "100 300 PodResizeInProgress:");
    assert_eq!(case.finish(), ["GrowPod", "lower b", "raise a", "FitPod"]);
    assert_eq!(case.shown(), "300 200");
}

#[test]
fn a_container_starts_at_the_new_size_only_once_the_pod_has_room() {
    let mut case = Case::new(in_place(["100", "100"]));
    case.exit(1, 1);
    case.grant(in_place(["100", "200"]));
    assert_eq!(case.finish(), ["GrowPod", "start b, FitPod"]);
}

#[test]
fn a_container_that_was_being_started_is_resized_once_it_runs() {
    let mut case = Case::new(in_place(["100", "200"]));
    let run = case.observed.runs.pop().unwrap();
    let start = case.plan().actions.into_iter().find(Action::is_start).unwrap();
    case.history.began(start.clone());
    case.grant(in_place(["100", "100"]));
    assert_eq!(case.finish(), ["start b, GrowPod"]);
    case.history.ended(start, Outcome::Done, Now::read().instant);
    case.observed.runs.push(run);
    assert_eq!(case.finish(), ["lower b", "FitPod"]);
}

#[test]
fn a_call_that_failed_is_undone_when_the_resize_is_taken_back() {
    let mut case = Case::new(in_place(["100", "100"]));
    case.grant(in_place(["200", "100"]));
    case.end_step(Outcome::Done);
    let waiting = Some(Reason::new("Error", "late"));
    case.end_step(Outcome::Failed(Failure { waiting, backoff: RUNTIME_BACKOFF }));
    assert_eq!(case.shown(), "100 100 PodResizeInProgress:late");
    case.grant(in_place(["100", "100"]));
    assert_eq!(case.finish(), ["GrowPod", "lower a", "FitPod"]);
}

#[test]
fn a_restart_for_a_resize_is_no_end_even_to_the_next_agent() {
    let rigid = |limits| sized(limits, "RestartContainer");
    let mut case = Case::new(rigid(["100", "100"]));
    case.exit(1, 0);
    case.grant(rigid(["200", "200"]));
    assert_eq!(case.finish(), ["GrowPod, stop a"]);

    let mut next = Case::new(case.pod.clone());
    (0..2).for_each(|index| next.exit(index, 0));
    next.history.adopt_resize(
        &case.pod,
        &PodStatus::default(),
        case.history.size_record(&case.pod),
    );
    assert_eq!(next.finish(), ["GrowPod"]);
    assert_eq!(next.work(), ["start a"]);
}

#[test]
fn without_a_record_the_status_tells_the_size() {
    let old = in_place(["100", "100"]);
    let status = Case::new(old.clone()).plan().status;
    let mut new = in_place(["900", "100"]);
    Arc::make_mut(&mut new).metadata.generation = Some(2);
    let allocated = allocated_sizes(&new, &status, &SizeRecord::default()).given_to(&new);
    assert_eq!(allocated.spec(), old.spec());

    let mut case = Case::new(allocated.clone());
    case.history.adopt_resize(&allocated, &status, SizeRecord::default());
    assert_eq!(case.work().len(), 0);
    // With no status either, every container is set to the spec's size.
    let mut case = Case::new(new.clone());
    case.history.adopt_resize(&new, &PodStatus::default(), SizeRecord::default());
    assert_eq!(case.finish(), ["GrowPod", "lower a", "lower b", "FitPod"]);
}

#[test]
fn a_record_changes_only_cpu_and_memory() {
    let with =
        |limits| test_pod(json!({"containers": [{"name": "a", "resources": {"limits": limits}}]}));
    let pod = with(json!({"cpu": "2", "memory": "5", "a.io/gpu": "1"})).into();
    let resized = Sizes::of(&with(json!({"cpu": "1"}))).given_to(&pod);
    assert_eq!(*resized, with(json!({"cpu": "1", "a.io/gpu": "1"})));
    let respelt = Sizes::of(&with(json!({"cpu": "2000m", "memory": "5"}))).given_to(&pod);
    assert!(Arc::ptr_eq(&respelt, &pod));
}
