//! The pod conditions that a node owns.

use k8s_openapi::api::core::v1::{Pod, PodCondition};
use podwright_core::{
    containers::Role,
    pod::{PodExt, items},
};

use super::non_empty_text;
use crate::{
    plan::{
        disruption::{self, BY_KUBELET, DISRUPTION},
        recall::{ALL_RESTARTING, OWNED_CONDITIONS},
        round,
        view::{ContainerView, PodView},
    },
    time::{Now, api_time},
};

#[derive(Clone, Default)]
struct State {
    holds: bool,
    reason: &'static str,
    message: String,
}

impl State {
    fn plain(holds: bool) -> Self {
        Self { holds, ..Self::default() }
    }
}

pub(super) fn of(view: &PodView<'_>, phase: &str, now: Now) -> Vec<PodCondition> {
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
        let mut earlier = items(&view.history.status.conditions).iter();
        let since = earlier
            .find(|it| it.type_ == kind && it.status == status)
            .and_then(|it| it.last_transition_time.clone());
        PodCondition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: non_empty_text(state.reason),
            message: non_empty_text(&state.message),
            last_transition_time: since.or(Some(api_time(now.wall))),
            last_probe_time: None,
            observed_generation: view.pod.metadata.generation,
        }
    };
    let disruption = disruption_target(view).map(|state| (DISRUPTION, state));
    let restarting =
        round::has_rounds(view.pod).then(|| (ALL_RESTARTING, all_containers_restarting(view)));
    OWNED_CONDITIONS
        .into_iter()
        .zip(states)
        .chain(disruption)
        .chain(restarting)
        .map(condition)
        .collect()
}

fn all_containers_restarting(view: &PodView<'_>) -> State {
    if view.history.stop_by.is_some() || !view.is_between_rounds() {
        return State::default();
    }
    let message = "container exited with restart policy rule".to_owned();
    State { holds: true, reason: "RestartAllContainersStarted", message }
}

/// It stays when the agent that disrupted the pod has gone.
fn disruption_target(view: &PodView<'_>) -> Option<State> {
    let message =
        view.history.disruption().and_then(|disruption| disruption.target_message.clone());
    let message =
        message.or_else(|| disruption::disruption_target(&view.history.status)?.message.clone())?;
    Some(State { holds: true, reason: BY_KUBELET, message })
}

/// Once true it stays true, even while a new sandbox runs the init containers again.
pub(super) fn is_initialized(view: &PodView<'_>) -> bool {
    view.with_role(Role::Regular)
        .any(|container| container.run.is_some() || container.is_starting())
        || items(&view.history.status.conditions)
            .iter()
            .any(|it| it.type_ == "Initialized" && it.status == "True")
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
        return State { reason: "PodCompleted", ..State::plain(true) };
    }
    if is_initialized(view) {
        return State::plain(true);
    }
    let message = format!("containers with incomplete status: [{}]", names(view, is_incomplete));
    State { holds: false, reason: "ContainersNotInitialized", message }
}

fn containers_ready(view: &PodView<'_>, phase: &str) -> State {
    let unready =
        names(view, |it| matches!(it.role, Role::Sidecar | Role::Regular) && !it.is_ready());
    match phase {
        "Succeeded" => State { reason: "PodCompleted", ..State::plain(false) },
        "Failed" => State { reason: "PodFailed", ..State::plain(false) },
        _ if unready.is_empty() => State::plain(true),
        _ => State {
            holds: false,
            reason: "ContainersNotReady",
            message: format!("containers with unready status: [{unready}]"),
        },
    }
}

fn readiness_gates(pod: &Pod) -> State {
    let conditions = pod.status.as_ref().map_or(&[][..], |status| items(&status.conditions));
    let complaint =
        |kind: &String| match conditions.iter().find(|condition| condition.type_ == *kind) {
            None => Some(format!(
                "corresponding condition of pod readiness gate {kind:?} does not exist."
            )),
            Some(condition) if condition.status == "True" => None,
            Some(condition) => Some(format!(
                "the status of pod readiness gate {kind:?} is not \"True\", but {}",
                condition.status
            )),
        };
    let complaints: Vec<_> = items(&pod.spec().readiness_gates)
        .iter()
        .filter_map(|gate| complaint(&gate.condition_type))
        .collect();
    if complaints.is_empty() {
        return State::plain(true);
    }
    State { holds: false, reason: "ReadinessGatesNotReady", message: complaints.join(", ") }
}

fn names(view: &PodView<'_>, is_meant: fn(&ContainerView<'_>) -> bool) -> String {
    let names: Vec<_> =
        view.containers.iter().filter(|it| is_meant(it)).map(|it| it.spec.name.as_str()).collect();
    names.join(" ")
}
