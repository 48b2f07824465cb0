//! Plans for stopping runs, and for a pod that is over.

use podwright_core::containers::{self, Role};

use super::{Action, PlanBuilder, Stage, history::Cause, view::PodView};
use crate::runtime::{Run, RunState};

/// A run's preStop hook, its wait for its turn and its SIGTERM all share one deadline.
pub(super) fn runs_to_kill(view: &PodView<'_>, plan: &mut PlanBuilder<'_>) {
    for run in view.settled_alive_runs() {
        let Some(known) = view.history.runs.get(&run.id) else { continue };
        let Some(kill) = known.kill else { continue };
        let has_hook = view
            .container(&run.name)
            .is_some_and(|container| containers::pre_stop(&container.spec).is_some());
        let awaits_hook = has_hook && !known.pre_stop_done && run.state == RunState::Running;
        let awaits_turn =
            matches!(kill.cause, Cause::PodOver | Cause::SandboxDied | Cause::ShutdownCancelled)
                && is_still_needed(view, run);

        if !(awaits_hook || awaits_turn) || plan.has_come(kill.deadline) {
            plan.want(Action::StopContainer { id: run.id.clone(), deadline: kill.deadline });
        } else if awaits_hook {
            plan.want(Action::PreStop(run.id.clone()));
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
pub(super) fn wind_down(view: &PodView<'_>, plan: &mut PlanBuilder<'_>) -> Stage {
    let (history, observed) = (view.history, view.observed);
    if !view.has_stopped() {
        if view.is_still() {
            for sandbox in observed.sandboxes.iter().filter(|sandbox| !view.is_stopped(sandbox)) {
                plan.want(Action::StopSandbox(sandbox.id.clone()));
            }
        }
        return Stage::Active;
    }
    if !history.done.contains(&Action::Release) {
        let uses_it =
            |it: &Action| matches!(it, Action::Prepare | Action::SyncVolumes | Action::Resize(_));
        if !history.busy.iter().any(uses_it) {
            plan.want(Action::Release);
        }
        return Stage::Stopped;
    }
    if !history.removed {
        return Stage::Released;
    }

    // The sandbox goes last: until then, a new agent finds the pod and finishes the job.
    if !observed.runs.is_empty() {
        observed.runs.iter().for_each(|run| plan.want(Action::RemoveContainer(run.id.clone())));
    } else if !history.done.contains(&Action::RemoveFolders) {
        plan.want(Action::RemoveFolders);
    } else if !observed.sandboxes.is_empty() {
        observed
            .sandboxes
            .iter()
            .for_each(|sandbox| plan.want(Action::RemoveSandbox(sandbox.id.clone())));
    } else {
        return Stage::Gone;
    }
    Stage::Released
}
