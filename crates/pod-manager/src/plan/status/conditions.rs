//! The pod conditions that a node owns.

use k8s_openapi::api::core::v1::{Pod, PodCondition};
use podwright_core::{
    containers::Role,
    pod::{PodExt, items},
    status::holds,
};

use super::non_empty_text;
use crate::{
    plan::{
        Reason,
        disruption::{self, BY_KUBELET, DISRUPTION},
        recall::{self, ALL_RESTARTING, OWNED_CONDITIONS, RESIZE_IN_PROGRESS, RESIZE_PENDING},
        round,
        view::{ContainerView, PodView},
    },
    time::{Now, api_time},
};

#[derive(Clone)]
struct State {
    holds: bool,
    why: Reason,
}

impl State {
    fn new(holds: bool, reason: &str, message: impl Into<String>) -> Self {
        Self { holds, why: Reason::new(reason, message) }
    }

    fn plain(holds: bool) -> Self {
        Self::new(holds, "", "")
    }
}

pub(super) fn of(view: &PodView<'_>, phase: &str, now: Now) -> Vec<PodCondition> {
    let history = view.history;
    let containers_ready = containers_ready(view, phase);
    let ready =
        if containers_ready.holds { readiness_gates(view.pod) } else { containers_ready.clone() };
    let states = [
        State::plain(view.sandbox.is_some()),
        initialized(view, phase),
        ready,
        containers_ready,
        State::plain(true),
    ];

    let condition = |(kind, state): (&str, State)| {
        let status = if state.holds { "True" } else { "False" };
        let earlier = recall::condition(&history.status, kind).filter(|it| it.status == status);
        let since = earlier.and_then(|it| it.last_transition_time.clone());
        PodCondition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: non_empty_text(&state.why.reason),
            message: non_empty_text(&state.why.message),
            last_transition_time: since.or(Some(api_time(now.wall))),
            last_probe_time: None,
            observed_generation: view.pod.metadata.generation,
        }
    };
    let disruption = disruption_target(view).map(|state| (DISRUPTION, state));
    let restarting =
        round::has_rounds(view.pod).then(|| (ALL_RESTARTING, all_containers_restarting(view)));
    // Those of a resize are there only while they hold.
    let pending = history.pending_resize.clone().filter(|_| !history.is_over());
    let pending = pending.map(|why| (RESIZE_PENDING, State { holds: true, why: *why }));
    let in_progress = history.resize.as_ref().filter(|_| !history.is_over()).map(|resize| {
        let failed = |error| State::new(true, "Error", error);
        let state = resize.error.as_ref().map_or(State::plain(true), failed);
        let observed_generation = resize.generation;
        PodCondition { observed_generation, ..condition((RESIZE_IN_PROGRESS, state)) }
    });
    let all = OWNED_CONDITIONS.into_iter().zip(states).chain(disruption).chain(restarting);
    all.chain(pending).map(&condition).chain(in_progress).collect()
}

fn all_containers_restarting(view: &PodView<'_>) -> State {
    if view.history.stop_by.is_some() || !view.is_between_rounds() {
        return State::plain(false);
    }
    State::new(true, "RestartAllContainersStarted", "container exited with restart policy rule")
}

/// It stays when the agent that disrupted the pod has gone.
fn disruption_target(view: &PodView<'_>) -> Option<State> {
    let message =
        view.history.disruption().and_then(|disruption| disruption.target_message.clone());
    let message =
        message.or_else(|| disruption::disruption_target(&view.history.status)?.message.clone())?;
    Some(State::new(true, BY_KUBELET, message))
}

/// Once true it stays true, even while a new sandbox runs the init containers again.
pub(super) fn is_initialized(view: &PodView<'_>) -> bool {
    view.with_role(Role::Regular)
        .any(|container| container.run.is_some() || container.is_starting())
        || holds(&view.history.status, "Initialized")
        || !view.containers.iter().any(is_incomplete)
}

fn is_incomplete(container: &ContainerView<'_>) -> bool {
    match container.role {
        Role::Init => !container.succeeded(),
        Role::Sidecar => !container.is_started(),
        Role::Regular | Role::Ephemeral => false,
    }
}

fn initialized(view: &PodView<'_>, phase: &str) -> State {
    if phase == "Succeeded" {
        return State::new(true, "PodCompleted", "");
    }
    if is_initialized(view) {
        return State::plain(true);
    }
    let message = format!("containers with incomplete status: [{}]", names(view, is_incomplete));
    State::new(false, "ContainersNotInitialized", message)
}

fn containers_ready(view: &PodView<'_>, phase: &str) -> State {
    let unready =
        names(view, |it| matches!(it.role, Role::Sidecar | Role::Regular) && !it.is_ready());
    let message = format!("containers with unready status: [{unready}]");
    match phase {
        "Succeeded" => State::new(false, "PodCompleted", ""),
        "Failed" => State::new(false, "PodFailed", ""),
        _ if unready.is_empty() => State::plain(true),
        _ => State::new(false, "ContainersNotReady", message),
    }
}

fn readiness_gates(pod: &Pod) -> State {
    let mut complaints = Vec::new();
    for gate in items(&pod.spec().readiness_gates) {
        let kind = &gate.condition_type;
        let condition = pod.status.as_ref().and_then(|status| recall::condition(status, kind));
        complaints.push(match condition.map(|it| it.status.as_str()) {
            Some("True") => continue,
            Some(other) => {
                format!("the status of pod readiness gate {kind:?} is not \"True\", but {other}")
            }
            None => {
                format!("corresponding condition of pod readiness gate {kind:?} does not exist.")
            }
        });
    }
    if complaints.is_empty() {
        return State::plain(true);
    }
    State::new(false, "ReadinessGatesNotReady", complaints.join(", "))
}

fn names(view: &PodView<'_>, is_meant: fn(&ContainerView<'_>) -> bool) -> String {
    let names: Vec<_> =
        view.containers.iter().filter(|it| is_meant(it)).map(|it| it.spec.name.as_str()).collect();
    names.join(" ")
}
