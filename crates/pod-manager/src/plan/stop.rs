//! Plans for stopping runs, and for a pod that is over.

use podwright_core::{containers, containers::Role};

use super::{Action, Agenda, Stage, history::Cause, view::PodView};
use crate::runtime::{Run, RunState};

/// A run's preStop hook, its wait for its turn and its SIGTERM all share one deadline.
pub(super) fn doomed_runs(view: &PodView<'_>, agenda: &mut Agenda<'_>) {
    for run in view.settled_alive_runs() {
        let Some(known) = view.history.runs.get(&run.id) else { continue };
        let Some(doom) = known.doom else { continue };
        let has_hook = view
            .container(&run.name)
            .is_some_and(|container| containers::pre_stop(&container.spec).is_some());
        let awaits_hook = has_hook && !known.pre_stop_done && run.state == RunState::Running;
        let awaits_turn =
            matches!(doom.cause, Cause::PodOver | Cause::SandboxDied | Cause::ShutdownCancelled)
                && is_still_needed(view, run);

        if !(awaits_hook || awaits_turn) || agenda.has_come(doom.deadline) {
            agenda.want(Action::StopContainer { id: run.id.clone(), deadline: doom.deadline });
        } else if awaits_hook {
            agenda.want(Action::PreStop(run.id.clone()));
        }
    }
}

/// A sidecar outlives all that started after it.
fn is_still_needed(view: &PodView<'_>, run: &Run) -> bool {
    let mut from_it =
        view.containers.iter().skip_while(|container| container.spec.name != run.name);
    from_it.next().is_some_and(|container| container.role == Role::Sidecar)
        && from_it.any(|later| later.role != Role::Ephemeral && later.alive_run().is_some())
}

/// Takes the pod down one layer at a time. Its dead containers and logs stay while its object does.
pub(super) fn wind_down(view: &PodView<'_>, agenda: &mut Agenda<'_>) -> Stage {
    let (history, observed) = (view.history, view.observed);
    if !view.has_stopped() {
        if view.is_still() {
            for sandbox in observed.sandboxes.iter().filter(|sandbox| !view.is_stopped(sandbox)) {
                agenda.want(Action::StopSandbox(sandbox.id.clone()));
            }
        }
        return Stage::Active;
    }
    if !history.done.contains(&Action::Release) {
        if !history.busy.contains(&Action::SyncVolumes) {
            agenda.want(Action::Release);
        }
        return Stage::Stopped;
    }
    if !history.removed {
        return Stage::Released;
    }

    // The sandbox goes last: until then, a new agent finds the pod and finishes the job.
    if !observed.runs.is_empty() {
        observed.runs.iter().for_each(|run| agenda.want(Action::RemoveContainer(run.id.clone())));
    } else if !history.done.contains(&Action::RemoveFolders) {
        agenda.want(Action::RemoveFolders);
    } else if !observed.sandboxes.is_empty() {
        observed
            .sandboxes
            .iter()
            .for_each(|sandbox| agenda.want(Action::RemoveSandbox(sandbox.id.clone())));
    } else {
        return Stage::Gone;
    }
    Stage::Released
}
