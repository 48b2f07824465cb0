//! Plans for a pod that should be running: its sandbox, its containers in order, restarts, probes.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use podwright_core::{
    backoff::Backoff,
    containers::Role,
    pod::{PodExt, items},
};
use tokio::time::Instant;

use super::{
    Action, Host, PlanBuilder, ProbeKind, ProbeWatch, Start,
    history::Cause,
    view::{ContainerView, PodView},
};
use crate::runtime::{Run, RunState};

/// The newest run and the one before, for `kubectl logs --previous`.
const KEPT_RUNS: usize = 2;

pub(super) fn keep_running(view: &PodView<'_>, host: &Host<'_>, plan: &mut PlanBuilder<'_>) {
    let history = view.history;
    if let Some(deadline) = history.active_deadline(view.pod) {
        plan.has_come(deadline);
    }
    if let Some(sandbox) = view.sandbox {
        plan.want(Action::AwaitSandboxExit(sandbox.id.clone()));
    }
    // A refused pod that already runs still gets fresh tokens and files.
    if history.refusal.is_some() && !(history.admitted && view.sandbox.is_some()) {
        return;
    }
    if !history.admitted {
        return plan.want(Action::Admit);
    }

    serve_volumes(view, host, plan);
    if history.busy.contains(&Action::StartSandbox) {
        return plan.want(Action::StartSandbox);
    }
    collect_garbage(view, plan);
    if !history.prepared {
        return plan.want(Action::Prepare);
    }
    let may_go_on = history.has_mounted
        || (view.sandbox.is_none() && history.retries.is_empty() && has_only_its_token(view.pod));
    if !may_go_on || history.refusal.is_some() {
        return;
    }

    if view.sandbox.is_some() {
        start_containers(view, host, plan);
    } else if view.is_still()
        && view.observed.sandboxes.iter().all(|sandbox| view.is_stopped(sandbox))
        && plan.has_come(history.next_sandbox_at)
    {
        plan.want(Action::StartSandbox);
    }
}

/// Keeps its tokens and files fresh, and holds it to its limits of disk space.
pub(super) fn serve_volumes(view: &PodView<'_>, host: &Host<'_>, plan: &mut PlanBuilder<'_>) {
    let (history, sync) = (view.history, Action::SyncVolumes);
    let sync_is_due = history.sync_volumes_at.is_some_and(|time| plan.has_come(time));
    if sync_is_due || history.busy.contains(&sync) || history.retry(&sync).is_some() {
        plan.want(sync);
    }
    if view.sandbox.is_some() && host.watches_storage {
        plan.want(Action::WatchStorage);
    }
}

/// A hook needs nothing but its container, so it waits for nothing else.
pub(super) fn post_start(container: &ContainerView<'_>, plan: &mut PlanBuilder<'_>) {
    if let Some(run) = container.post_starting {
        plan.want(Action::PostStart(run.id.clone()));
    }
}

/// The volume that the API server adds to each pod hardly ever fails, so no sandbox waits for it.
fn has_only_its_token(pod: &Pod) -> bool {
    matches!(items(&pod.spec().volumes), [only]
        if only.projected.is_some() && only.name.starts_with("kube-api-access-"))
}

/// Containers start one after the other, each after the postStart hook of the one before. One
/// that has failed to start holds up no other.
fn start_containers(view: &PodView<'_>, host: &Host<'_>, plan: &mut PlanBuilder<'_>) {
    if view.is_between_rounds() {
        return;
    }
    let mut is_turn = true;
    for container in due_containers(view) {
        if container.post_starting.is_some() {
            is_turn = false;
            continue;
        }
        if restart_wait(container, host).is_some_and(|wait| !plan.has_come(wait.until)) {
            continue;
        }
        // It may mount a volume that is only now being set up.
        let awaits_volumes =
            container.starting.is_none() && plan.actions.contains(&Action::SyncVolumes);
        let is_ephemeral = container.role == Role::Ephemeral;
        if is_ephemeral && (view.history.ephemeral_refusal.is_some() || awaits_volumes) {
            continue;
        }
        let start = next_start(container, host);
        let holds_its_name = |run: &Run| run.name == start.name && is_leftover(view, run);
        let is_blocked = match container.starting {
            Some(under_way) => *under_way != start,
            None => view.observed.runs.iter().any(holds_its_name),
        };
        let action = Action::StartContainer(start);
        let has_failed = view.history.retry(&action).is_some();
        let may_jump = has_failed || container.starting.is_some() || is_ephemeral;
        if (is_turn || may_jump) && !is_blocked {
            plan.want(action);
        }
        is_turn &= has_failed;
    }
}

/// The containers that should be running in the present sandbox and are not.
pub(super) fn due_containers<'v, 'a>(
    view: &'v PodView<'a>,
) -> impl Iterator<Item = &'v ContainerView<'a>> {
    let pending_init = view.pending_init();
    let is_due = move |(index, container): &(usize, &ContainerView<'_>)| {
        let is_reached = pending_init.is_none_or(|pending| *index <= pending);
        container.alive_run().is_none()
            && match container.role {
                Role::Init => pending_init == Some(*index),
                Role::Sidecar => is_reached,
                Role::Regular => {
                    is_reached && (container.run.is_none() || view.restarts(container))
                }
                Role::Ephemeral => container.run.is_none(),
            }
    };
    view.containers.iter().enumerate().filter(is_due).map(|(_, container)| container)
}

pub(super) fn next_start(container: &ContainerView<'_>, host: &Host<'_>) -> Start {
    let run = container.run.as_ref();
    Start {
        name: container.spec.name.clone(),
        image: container.image().to_owned(),
        attempt: run.map_or(0, |run| run.attempt.saturating_add(1)),
        crash_streak: run.map_or(0, |_| crash_streak(container, host).saturating_add(1)),
        round: container.round,
    }
}

pub(super) struct RestartWait {
    pub(super) delay: Duration,
    pub(super) until: Instant,
}

/// The first restart comes at once; later ones wait 10 s, 20 s, 40 s and so on from the exit.
pub(super) fn restart_wait(container: &ContainerView<'_>, host: &Host<'_>) -> Option<RestartWait> {
    let backoff =
        Backoff { first: host.config.first_restart_delay, max: host.config.max_restart_delay };
    let delay = backoff.after(crash_streak(container, host));
    Some(RestartWait { delay, until: container.run_history?.exited_at? + delay })
}

/// A long run, a new image or a new size wipes the slate, and so does a reboot, which is no crash.
fn crash_streak(container: &ContainerView<'_>, host: &Host<'_>) -> u32 {
    let long_run = (host.config.max_restart_delay * 2).max(Duration::from_secs(600));
    let Some((run, known)) = container.run.as_ref().zip(container.run_history) else { return 0 };
    let was_short =
        known.exited_at.is_some_and(|exit| exit.duration_since(known.started_at) <= long_run);
    let is_lost = run.exit().is_some_and(|exit| exit.is_lost());
    let is_resized = known.kill.is_some_and(|kill| kill.cause == Cause::Resized);
    if was_short && !is_lost && !is_resized && known.spec_image == container.image() {
        run.crash_streak
    } else {
        0
    }
}

/// A container that never ran and never will, but holds the name of the next attempt.
fn is_leftover(view: &PodView<'_>, run: &Run) -> bool {
    run.state == RunState::Aborted
        || (run.state == RunState::Created
            && (run.round < view.round || view.sandbox.is_none_or(|it| it.id != run.sandbox_id)))
}

fn collect_garbage(view: &PodView<'_>, plan: &mut PlanBuilder<'_>) {
    let runs = &view.observed.runs;
    for run in runs {
        let newer = runs
            .iter()
            .filter(|other| other.name == run.name && other.attempt > run.attempt)
            .count();
        if is_leftover(view, run) || (newer >= KEPT_RUNS && !run.is_alive()) {
            plan.want(Action::RemoveContainer(run.id.clone()));
        }
    }
    for sandbox in view.observed.sandboxes.iter().filter(|&sandbox| view.sandbox != Some(sandbox)) {
        let mut its_runs = runs.iter().filter(|run| run.sandbox_id == sandbox.id);
        if !view.is_stopped(sandbox) {
            if !its_runs.any(Run::is_alive) {
                plan.want(Action::StopSandbox(sandbox.id.clone()));
            }
        } else if its_runs.next().is_none() && view.observed.newest_sandbox() != Some(sandbox) {
            plan.want(Action::RemoveSandbox(sandbox.id.clone()));
        }
    }
}

/// Readiness is probed for as long as a container runs, the others only until it is to stop.
pub(super) fn probes(container: &ContainerView<'_>, plan: &mut PlanBuilder<'_>) {
    let Some((run, known)) = container.alive_run().zip(container.run_history) else { return };
    let may_fail = known.kill.is_none() && known.fault.is_none();
    let is_started = container.is_started();
    let run_started = known.started_at;
    for kind in ProbeKind::ALL {
        let (applies, passing, last_changed) = match kind {
            ProbeKind::Startup => (!is_started && may_fail, None, None),
            ProbeKind::Liveness => (is_started && may_fail, Some(true), None),
            ProbeKind::Readiness => {
                (is_started, Some(known.readiness_passing), known.readiness_changed_at)
            }
        };
        if applies && kind.of(&container.spec).is_some() {
            let id = run.id.clone();
            plan.want(Action::Probe(ProbeWatch { id, kind, passing, run_started, last_changed }));
        }
    }
}
