//! Reads an earlier status, which is the only record of what the runtime has lost.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition, PodStatus};
use podwright_core::{
    pod::{items, text},
    status::{bare_id, is_finished},
};

use crate::{
    plan::disruption::is_own_disruption,
    runtime::{Exit, Run, RunState, Sandbox},
};

/// The conditions that a node owns.
pub(super) const OWNED_CONDITIONS: [&str; 5] =
    ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];

/// The condition of a pod whose spec asks for a size that has not been granted.
pub(super) const RESIZE_PENDING: &str = "PodResizePending";
/// The condition of a pod that does not yet have the size that was granted.
pub(super) const RESIZE_IN_PROGRESS: &str = "PodResizeInProgress";

/// The condition of a pod whose last round's containers are being stopped.
pub(super) const ALL_RESTARTING: &str = "AllContainersRestarting";
/// Why a container of the last round waits meanwhile.
pub(super) const RESTARTING_ALL: &str = "RestartingAllContainers";

/// The part of a pod's status that its node writes.
pub(crate) fn owned_part(pod: &Pod) -> PodStatus {
    let Some(status) = pod.status.clone() else { return PodStatus::default() };
    let is_owned = |it: &PodCondition| {
        let passing = [RESIZE_PENDING, RESIZE_IN_PROGRESS, ALL_RESTARTING];
        OWNED_CONDITIONS.iter().chain(&passing).any(|kind| *kind == it.type_)
            || is_own_disruption(it)
    };
    PodStatus {
        conditions: non_empty(status.conditions.into_iter().flatten().filter(is_owned)),
        container_statuses: status.container_statuses,
        ephemeral_container_statuses: status.ephemeral_container_statuses,
        host_ip: status.host_ip,
        host_ips: status.host_ips,
        init_container_statuses: status.init_container_statuses,
        message: status.message,
        observed_generation: status.observed_generation,
        phase: status.phase,
        pod_ip: status.pod_ip,
        pod_ips: status.pod_ips,
        qos_class: status.qos_class,
        reason: status.reason,
        start_time: status.start_time,
        ..PodStatus::default()
    }
}

pub(super) fn all(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    let lasting =
        items(&status.init_container_statuses).iter().chain(items(&status.container_statuses));
    lasting.chain(items(&status.ephemeral_container_statuses))
}

pub(crate) fn find<'a>(status: &'a PodStatus, name: &str) -> Option<&'a ContainerStatus> {
    all(status).find(|container| container.name == name)
}

pub(super) fn condition<'a>(status: &'a PodStatus, kind: &str) -> Option<&'a PodCondition> {
    items(&status.conditions).iter().find(|condition| condition.type_ == kind)
}

/// The ID of the run that a status tells of.
pub(super) fn run_id(status: &ContainerStatus) -> &str {
    bare_id(text(&status.container_id))
}

/// The newest run that a status tells of. If it was running then, it counts as killed.
pub(super) fn remembered_run(
    status: &ContainerStatus,
    sandbox: Option<&Sandbox>,
    round: u32,
) -> Option<Run> {
    let state = status.state.as_ref()?;
    let is_outdated = state.waiting.as_ref().is_some_and(|it| text(&it.reason) == RESTARTING_ALL);
    let (started_at, exit) = if let Some(running) = &state.running {
        (&running.started_at, not_found("deleted.  The container used to be Running"))
    } else {
        let ended = state
            .terminated
            .as_ref()
            .or(status.last_state.as_ref().and_then(|it| it.terminated.as_ref()))?;
        let (reason, message) = (text(&ended.reason).into(), text(&ended.message).into());
        let finished_at = ended.finished_at.as_ref().map(|time| time.0);
        (&ended.started_at, Exit { code: ended.exit_code, reason, message, finished_at })
    };
    let started_at = started_at.as_ref().map(|time| time.0);
    let its_sandbox = sandbox.filter(|it| {
        started_at.is_some_and(|start| start.as_second() >= it.created_at.as_second())
    });
    Some(Run {
        id: run_id(status).to_owned(),
        sandbox_id: its_sandbox.map(|sandbox| sandbox.id.clone()).unwrap_or_default(),
        name: status.name.clone(),
        attempt: status.restart_count.try_into().unwrap_or(0),
        image: status.image.clone(),
        image_id: status.image_id.clone(),
        state: RunState::Exited(exit),
        started_at,
        round: round.saturating_sub(is_outdated.into()),
        ..Run::default()
    })
}

/// The kubelet's stand-in for an exit that nobody saw.
pub(super) fn not_found(when: &str) -> Exit {
    let message = format!("The container could not be located when the pod was {when}");
    Exit { code: 137, reason: "ContainerStatusUnknown".into(), message, finished_at: None }
}

/// The terminal phase that the pod has been given, here or by anyone else. It never changes.
pub(crate) fn final_phase<'a>(pod: &'a Pod, last: &'a PodStatus) -> Option<&'a str> {
    pod.status.iter().chain([last]).find(|status| is_finished(status))?.phase.as_deref()
}

pub(super) fn non_empty<T>(items: impl Iterator<Item = T>) -> Option<Vec<T>> {
    let mut items: Vec<T> = items.collect();
    items.shrink_to_fit();
    Some(items).filter(|items| !items.is_empty())
}
