//! The status of one container.

use std::time::Duration;

use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting,
    ContainerStatus, ContainerUser, Pod, PodStatus, VolumeMount, VolumeMountStatus,
};
use podwright_core::{
    containers::{self, Role},
    duration::go_format,
    pod::{PodExt, items, text},
};

use super::{conditions, non_empty, non_empty_text, recall};
use crate::{
    Severity,
    plan::{
        Action, Failure, Host, Notice, PlanBuilder, Reason,
        history::Retry,
        start,
        view::{ContainerView, PodView},
    },
    runtime::{Exit, Refusal, Run},
    time::api_time,
};

const CRASH_LOOP: &str = "CrashLoopBackOff";
const PULL_BACK_OFF: &str = "ImagePullBackOff";

/// How long a failed pull shows as such, before it shows as a back-off.
const PULL_ERROR_SHOWN_FOR: Duration = Duration::from_secs(3);

/// The bound on the termination messages of all a pod's containers together.
const MAX_POD_MESSAGE_BYTES: usize = 12 * 1024;

pub(super) fn status(
    view: &PodView<'_>,
    container: &ContainerView<'_>,
    host: &Host<'_>,
    plan: &mut PlanBuilder<'_>,
) -> ContainerStatus {
    let run = container.run.as_deref();
    let ended = |run: &Run| run.exit().map(|exit| terminated(view, host, run, exit));
    let earlier_state =
        || container.previous_run.and_then(ended).or_else(|| remembered_last_state(container));

    let why =
        waiting_reason(view, container, host, plan).or_else(|| restarting_reason(view, container));
    let (state, last_state) = match (run, why) {
        (Some(run), _) if run.is_alive() => (running(run), earlier_state()),
        (Some(run), None) if must_hide_exit(view, container) => {
            (waiting("ContainerCreating", ""), ended(run))
        }
        (Some(run), None) => (ended(run).unwrap_or_default(), earlier_state()),
        (run, Some(why)) => (waiting(&why.reason, &why.message), run.and_then(ended)),
        (None, None)
            if view.has_stopped()
                && container.role == Role::Regular
                && conditions::is_initialized(view) =>
        {
            (terminated(view, host, &Run::default(), &recall::not_found("terminated")), None)
        }
        (None, None) if view.pod.init_containers().is_empty() => {
            (waiting("ContainerCreating", ""), None)
        }
        (None, None) => (waiting("PodInitializing", ""), None),
    };
    ContainerStatus {
        name: container.spec.name.clone(),
        container_id: run.and_then(|run| container_id(host, run)),
        image: run.map_or(container.image(), |run| &run.image).to_owned(),
        image_id: run.map(|run| run.image_id.clone()).unwrap_or_default(),
        restart_count: run.map_or(0, |run| run.attempt.try_into().unwrap_or(i32::MAX)),
        ready: container.is_ready(),
        started: (container.role != Role::Ephemeral).then(|| container.is_started()),
        stop_signal: run.and(crate::runtime::stop_signal(&container.spec)).map(String::from),
        state: Some(state),
        last_state: Some(last_state.unwrap_or_default()),
        user: run.and_then(|run| run.user.clone()).map(|user| ContainerUser { linux: Some(user) }),
        volume_mounts: non_empty(
            items(&container.spec.volume_mounts).iter().map(|it| mount_status(it, run)),
        ),
        ..ContainerStatus::default()
    }
}

/// The node has stopped it only to start it again. The API server would let no later status undo an
/// exit that the restart policy makes final.
fn must_hide_exit(view: &PodView<'_>, container: &ContainerView<'_>) -> bool {
    let looks_final = match podwright_core::restart::policy(view.pod, &container.spec) {
        "Never" => true,
        "OnFailure" => container.succeeded(),
        _ => false,
    };
    let was_stopped = container.kill().is_some() || view.restarts_to_resize(container);
    looks_final
        && was_stopped
        && container.role != Role::Sidecar
        && view.history.stop_by.is_none()
        && view.restarts(container)
}

/// Why a container that should be running is not.
fn waiting_reason(
    view: &PodView<'_>,
    container: &ContainerView<'_>,
    host: &Host<'_>,
    plan: &mut PlanBuilder<'_>,
) -> Option<Reason> {
    if view.history.stop_by.is_some() {
        return None;
    }
    let is_due = start::due_containers(view).any(|due| std::ptr::eq(due, container));
    let own_refusal =
        view.history.ephemeral_refusal.as_ref().filter(|_| container.role == Role::Ephemeral);
    let refusal = view.history.refusal.as_ref().or(own_refusal);
    if let Some(refusal) = refusal.filter(|_| is_due || container.run.is_none()) {
        return Some(Reason::new(Refusal::REASON, refusal.to_string()));
    }
    if !is_due {
        return None;
    }
    if let Some(retry) =
        view.history.retry(&Action::StartContainer(start::next_start(container, host)))
    {
        return retry_reason(retry, container, plan);
    }
    // The reason stays until the next run has started, so that a restart is one change of status.
    let delay = start::restart_wait(container, host)
        .map(|wait| wait.delay)
        .filter(|delay| !delay.is_zero())?;
    let (delay, name, pod) = (go_format(delay), &container.spec.name, view.pod.describe());
    Some(Reason::new(
        CRASH_LOOP,
        format!("back-off {delay} restarting failed container={name} pod={pod}"),
    ))
}

/// Why one that has exited, and that a restart rule or a policy of its own runs again, shows as
/// waiting and not as terminated. An API server of 1.34 goes by the pod's policy for an init
/// container, and would refuse to let it run again.
fn restarting_reason(view: &PodView<'_>, container: &ContainerView<'_>) -> Option<Reason> {
    let run = container.run.as_ref().filter(|_| view.history.stop_by.is_none())?;
    if run.round < view.round && container.role != Role::Ephemeral {
        let message = "a restart rule is restarting all containers of the pod";
        return Some(Reason::new(recall::RESTARTING_ALL, message));
    }
    let has_own_policy = container.role == Role::Init && container.spec.restart_policy.is_some();
    (has_own_policy && !container.succeeded() && view.restarts(container))
        .then(|| Reason::new("PodInitializing", ""))
}

fn retry_reason(
    retry: &Retry,
    container: &ContainerView<'_>,
    plan: &mut PlanBuilder<'_>,
) -> Option<Reason> {
    let why = retry.failure.waiting.clone()?;
    if why.reason != Failure::PULL_REASON || !plan.has_come(retry.at + PULL_ERROR_SHOWN_FOR) {
        return Some(why);
    }
    let message =
        format!("Back-off pulling image {:?}: {}: {}", container.image(), why.reason, why.message);
    Some(Reason::new(PULL_BACK_OFF, message))
}

/// The state before the newest run's, when the runtime no longer has it.
fn remembered_last_state(container: &ContainerView<'_>) -> Option<ContainerState> {
    let (run, last) = container.run.as_ref().zip(container.last_status)?;
    if recall::run_id(last) == run.id {
        return last.last_state.clone().filter(|it| {
            it.terminated.as_ref().is_some_and(|it| it.container_id != last.container_id)
        });
    }
    [&last.state, &last.last_state]
        .into_iter()
        .flatten()
        .find(|state| state.terminated.is_some())
        .cloned()
}

fn running(run: &Run) -> ContainerState {
    let running = ContainerStateRunning { started_at: run.started_at.map(api_time) };
    ContainerState { running: Some(running), ..ContainerState::default() }
}

fn waiting(reason: &str, message: &str) -> ContainerState {
    let waiting =
        ContainerStateWaiting { reason: non_empty_text(reason), message: non_empty_text(message) };
    ContainerState { waiting: Some(waiting), ..ContainerState::default() }
}

fn terminated(view: &PodView<'_>, host: &Host<'_>, run: &Run, exit: &Exit) -> ContainerState {
    let own_words =
        view.history.runs.get(&run.id).map_or("", |known| text(&known.termination_message));
    let separator = if exit.message.is_empty() || own_words.is_empty() { "" } else { ": " };
    let message = format!("{}{separator}{own_words}", exit.message);
    let share = MAX_POD_MESSAGE_BYTES / view.containers.len().max(1);
    let terminated = ContainerStateTerminated {
        container_id: container_id(host, run),
        exit_code: exit.code,
        reason: non_empty_text(&exit.reason),
        message: non_empty_text(&message[..message.floor_char_boundary(share)]),
        started_at: run.started_at.map(api_time),
        finished_at: exit.finished_at.map(api_time),
        signal: None,
    };
    ContainerState { terminated: Some(terminated), ..ContainerState::default() }
}

fn container_id(host: &Host<'_>, run: &Run) -> Option<String> {
    (!run.id.is_empty()).then(|| format!("{}://{}", host.runtime_name, run.id))
}

fn mount_status(mount: &VolumeMount, run: Option<&Run>) -> VolumeMountStatus {
    let read_only = mount.read_only.filter(|read_only| *read_only);
    let is_it =
        |path: &String| path.trim_start_matches('/') == mount.mount_path.trim_start_matches('/');
    let is_recursive = text(&mount.recursive_read_only) == "Enabled"
        || run.is_some_and(|run| run.recursive_read_only_mounts.iter().any(is_it));
    let recursion = if is_recursive { "Enabled" } else { "Disabled" };
    VolumeMountStatus {
        name: mount.name.clone(),
        mount_path: mount.mount_path.clone(),
        read_only,
        recursive_read_only: read_only.map(|_| recursion.to_owned()),
        ..VolumeMountStatus::default()
    }
}

/// The events for the containers that have entered a back-off between two statuses.
pub(crate) fn back_off_notices(pod: &Pod, before: &PodStatus, after: &PodStatus) -> Vec<Notice> {
    fn wait(status: &ContainerStatus) -> Option<(&str, i32)> {
        Some((text(&status.state.as_ref()?.waiting.as_ref()?.reason), status.restart_count))
    }
    let mut notices = Vec::new();
    for status in recall::all(after) {
        let name = &status.name;
        let mut notice = |severity, reason, message| {
            notices.push(Notice::new(Some(name), severity, reason, message))
        };
        match wait(status).filter(|now| recall::find(before, name).and_then(wait) != Some(*now)) {
            Some((CRASH_LOOP, _)) => {
                let pod = pod.describe();
                let message = format!("Back-off restarting failed container {name} in pod {pod}");
                notice(Severity::Warning, "BackOff", message);
            }
            Some((PULL_BACK_OFF, _)) => {
                let image = containers::find(pod, name).and_then(|(_, spec)| spec.image.clone());
                let message = format!("Back-off pulling image {:?}", text(&image));
                notice(Severity::Normal, "BackOff", message);
                notice(Severity::Warning, "Failed", format!("Error: {PULL_BACK_OFF}"));
            }
            _ => {}
        }
    }
    notices
}
