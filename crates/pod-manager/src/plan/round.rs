//! The restart rule `RestartAllContainers`.
//!
//! Each such restart begins a new round, and the runtime keeps the round of each run. A run of an
//! earlier round is stopped and counts for nothing, so the pod starts over as in a new sandbox.
//! Nothing has to be remembered, so an agent that is killed halfway loses nothing.

use k8s_openapi::api::core::v1::{Container, Pod};
use podwright_core::{
    pod::PodExt,
    restart::{self, Action},
};

use crate::runtime::{Exit, Observed, Run};

/// The type of the condition that holds while the last round's containers are being stopped.
pub(super) const CONDITION: &str = "AllContainersRestarting";

pub(super) fn has_rounds(pod: &Pod) -> bool {
    pod.all_containers().any(restart::may_restart_all)
}

/// The round that containers start in now.
pub(super) fn current(pod: &Pod, observed: &Observed) -> u32 {
    if !has_rounds(pod) {
        return 0;
    }
    let round = observed.runs.iter().map(|run| run.round).max().unwrap_or(0);
    let exit_of = |container: &Container| {
        observed.newest_run(&container.name).filter(|run| run.round == round).and_then(Run::exit)
    };
    // Sidecars are stopped once the pod's work is done, and that must not start it again.
    let is_after_the_work = |late: &Exit| {
        pod.spec().containers.iter().all(|container| {
            exit_of(container).is_some_and(|exit| {
                exit.finished_at < late.finished_at
                    && !restart::restarts_after(pod, container, exit.code)
            })
        })
    };
    let ends_the_round = |container| {
        exit_of(container).is_some_and(|exit| {
            restart::action(container, exit.code) == Some(Action::RestartAllContainers)
                && !is_after_the_work(exit)
        })
    };
    round.saturating_add(pod.all_containers().any(ends_the_round).into())
}
