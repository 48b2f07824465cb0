//! The restart rule `RestartAllContainers`.
//!
//! Each such restart begins a new round, and the runtime keeps the round of each run. A run of an
//! earlier round is stopped and counts for nothing, so the pod starts over as in a new sandbox.
//! Nothing has to be remembered, so an agent that is killed halfway loses nothing.

use k8s_openapi::api::core::v1::{Container, Pod};
use podwright_core::{
    pod::{PodExt, is_sidecar},
    restart::{self, Action},
};

use super::history::{Cause, History};
use crate::runtime::{Exit, Observed, Run};

pub(super) fn has_rounds(pod: &Pod) -> bool {
    pod.all_containers().any(restart::may_restart_all)
}

/// The round that containers start in now.
pub(super) fn current(pod: &Pod, observed: &Observed, history: &History) -> u32 {
    if !has_rounds(pod) {
        return 0;
    }
    let round = observed.runs.iter().map(|run| run.round).max().unwrap_or(0);
    // A run that the node has stopped only to replace it has not ended by itself.
    let is_replaced = |run: &Run| {
        let kill = history.runs.get(&run.id).and_then(|it| it.kill);
        kill.is_some_and(|kill| kill.cause == Cause::ImageChanged)
            || history.resize.as_ref().is_some_and(|resize| resize.restarts.contains(&run.id))
    };
    let exit_of = |container: &Container| {
        observed
            .newest_run(&container.name)
            .filter(|run| run.round == round && !is_replaced(run))?
            .exit()
    };
    // Sidecars are stopped once the pod's work is done, and that must not start it again.
    let is_after_the_work = |late: &Exit| {
        let last_exit = |container| {
            exit_of(container).filter(|exit| {
                exit.finished_at < late.finished_at
                    && !restart::restarts_after(pod, container, exit.code)
            })
        };
        let mut inits = pod.init_containers().iter().filter(|it| !is_sidecar(it));
        pod.spec().containers.iter().all(|container| last_exit(container).is_some())
            || inits.any(|init| last_exit(init).is_some_and(|exit| exit.code != 0))
    };
    let ends_the_round = |container| {
        exit_of(container).is_some_and(|exit| {
            restart::action(container, exit.code) == Some(Action::RestartAllContainers)
                && !is_after_the_work(exit)
        })
    };
    round.saturating_add(pod.all_containers().any(ends_the_round).into())
}
