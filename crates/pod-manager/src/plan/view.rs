//! The spec, the runtime's record and the history, joined container by container.

use std::borrow::Cow;

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod};
use podwright_core::{
    containers::{self, Role},
    pod::text,
    restart,
};

use super::{
    Action, Start,
    history::{Cause, History, Kill, RunHistory},
    recall,
};
use crate::runtime::{Exit, Observed, Run, RunState, Sandbox};

pub(super) struct PodView<'a> {
    pub(super) pod: &'a Pod,
    pub(super) observed: &'a Observed,
    pub(super) history: &'a History,
    /// The sandbox that containers can start in.
    pub(super) sandbox: Option<&'a Sandbox>,
    /// The [round](super::round) that containers start in.
    pub(super) round: u32,
    /// In the order of starting.
    pub(super) containers: Vec<ContainerView<'a>>,
}

pub(super) struct ContainerView<'a> {
    pub(super) role: Role,
    pub(super) spec: Cow<'a, Container>,
    /// The newest run. One that is still being started does not count yet.
    pub(super) run: Option<Cow<'a, Run>>,
    pub(super) run_history: Option<&'a RunHistory>,
    pub(super) previous_run: Option<&'a Run>,
    pub(super) last_status: Option<&'a ContainerStatus>,
    pub(super) starting: Option<&'a Start>,
    /// The run that waits for its postStart hook. Until then it does not count either.
    pub(super) post_starting: Option<&'a Run>,
    /// The pod's.
    pub(super) round: u32,
    /// Whether it has run, or is being started, in the present sandbox and round.
    pub(super) in_sandbox: bool,
}

impl<'a> PodView<'a> {
    pub(super) fn new(pod: &'a Pod, observed: &'a Observed, history: &'a History) -> Self {
        let sandbox =
            observed.ready_sandbox().filter(|_| !history.busy.contains(&Action::StartSandbox));
        let round = super::round::current(pod, observed, history);
        let view = |(role, spec)| ContainerView::new(role, spec, sandbox, round, observed, history);
        let containers = containers::with_roles(pod).map(view).collect();
        Self { round, pod, observed, history, sandbox, containers }
    }

    pub(super) fn with_role(&self, role: Role) -> impl Iterator<Item = &ContainerView<'a>> {
        self.containers.iter().filter(move |container| container.role == role)
    }

    pub(super) fn container(&self, name: &str) -> Option<&ContainerView<'a>> {
        self.containers.iter().find(|container| container.spec.name == name)
    }

    /// Whether a run has a process and is not still being started.
    pub(super) fn is_settled_and_alive(&self, run: &Run) -> bool {
        let starting = self.container(&run.name).and_then(|container| container.starting);
        run.is_alive() && starting.is_none_or(|start| run.attempt < start.attempt)
    }

    pub(super) fn settled_alive_runs(&self) -> impl Iterator<Item = &Run> {
        self.observed.runs.iter().filter(|run| self.is_settled_and_alive(run))
    }

    /// The index of the init container that the present sandbox waits for.
    pub(super) fn pending_init(&self) -> Option<usize> {
        // Whatever came before the furthest container is done, even if it has since been pruned.
        let furthest =
            self.containers.iter().rposition(|it| it.in_sandbox && it.role != Role::Ephemeral);
        (furthest.unwrap_or(0)..self.containers.len()).find(|&index| {
            let container = &self.containers[index];
            match container.role {
                // While it is being started again, its run is still that of the last sandbox.
                Role::Init => {
                    container.starting.is_some() || !(container.in_sandbox && container.succeeded())
                }
                Role::Sidecar => !(container.in_sandbox && container.is_started()),
                Role::Regular | Role::Ephemeral => false,
            }
        })
    }

    /// Whether a container that has exited is to run again in the same sandbox.
    pub(super) fn restarts(&self, container: &ContainerView<'_>) -> bool {
        let policy = restart::policy(self.pod, &container.spec);
        let has_rule = |exit: &Exit| restart::action(&container.spec, exit.code).is_some();
        match (container.role, container.kill().map(|kill| kill.cause)) {
            (Role::Ephemeral, _) => false,
            _ if self.restarts_to_resize(container) => true,
            (Role::Sidecar, _) | (_, Some(Cause::ImageChanged)) => true,
            _ if container.run.as_ref().is_some_and(|run| run.round < self.round) => true,
            _ if container.exit().is_some_and(has_rule) => true,
            _ if policy == "Never" => false,
            (
                _,
                Some(
                    Cause::ProbeFailed(_)
                    | Cause::SandboxDied
                    | Cause::ShutdownCancelled
                    | Cause::StateUnknown,
                ),
            ) => true,
            (Role::Regular, _) if policy == "Always" => true,
            _ => !container.succeeded(),
        }
    }

    /// Whether the pod's own work has come to an end.
    pub(super) fn has_run_its_course(&self) -> bool {
        let is_final =
            |container: &ContainerView<'_>| container.exit().is_some() && !self.restarts(container);
        let is_one_shot = restart::is_one_shot(self.pod);
        self.with_role(Role::Regular).all(is_final)
            || self.with_role(Role::Init).any(|it| is_final(it) && !it.succeeded())
            || (is_one_shot
                && self.sandbox.is_none()
                && self.containers.iter().any(|it| it.run.is_some()))
    }

    /// Whether the container's newest run is to be replaced by one of another size.
    pub(super) fn restarts_to_resize(&self, container: &ContainerView<'_>) -> bool {
        let both = self.history.resize.as_ref().zip(container.run.as_ref());
        both.is_some_and(|(resize, run)| resize.restarts.contains(&run.id))
    }

    /// Whether anything of an earlier round runs, or is about to.
    pub(super) fn is_between_rounds(&self) -> bool {
        let starts = self.containers.iter().filter_map(|it| Some(it.starting?.round));
        let runs = self.observed.runs.iter().filter(|run| run.is_alive()).map(|run| run.round);
        starts.chain(runs).any(|round| round < self.round)
    }

    /// Whether nothing of the pod runs, or is about to.
    pub(super) fn is_still(&self) -> bool {
        !self.history.busy.iter().any(Action::is_start)
            && !self.observed.runs.iter().any(Run::is_alive)
    }

    pub(super) fn is_stopped(&self, sandbox: &Sandbox) -> bool {
        self.history
            .done
            .iter()
            .any(|done| matches!(done, Action::StopSandbox(id) if *id == sandbox.id))
    }

    /// Whether the pod is over and holds neither a process nor an address.
    pub(super) fn has_stopped(&self) -> bool {
        self.history.stop_by.is_some()
            && self.is_still()
            && self.observed.sandboxes.iter().all(|it| self.is_stopped(it))
    }
}

impl<'a> ContainerView<'a> {
    fn new(
        role: Role,
        spec: Cow<'a, Container>,
        sandbox: Option<&Sandbox>,
        round: u32,
        observed: &'a Observed,
        history: &'a History,
    ) -> Self {
        let starting = history.busy.iter().find_map(|action| match action {
            Action::StartContainer(start) if start.name == spec.name => Some(start),
            _ => None,
        });
        let newest_before = |attempt: Option<u32>| {
            let counts = |run: &&Run| {
                run.name == spec.name && !matches!(run.state, RunState::Created | RunState::Aborted)
            };
            let runs = observed.runs.iter().filter(counts);
            runs.filter(|run| attempt.is_none_or(|attempt| run.attempt < attempt))
                .max_by_key(|run| run.attempt)
        };
        let newest = newest_before(starting.map(|start| start.attempt));
        let post_starting = newest.filter(|run| {
            let is_due =
                |it: &RunHistory| it.awaits_post_start && it.fault.is_none() && it.kill.is_none();
            run.state == RunState::Running && history.runs.get(&run.id).is_some_and(is_due)
        });
        let recorded = post_starting.map_or(newest, |run| newest_before(Some(run.attempt)));
        let last_status = recall::find(&history.status, &spec.name);
        // The runtime may have lost the newest run, but it still happened.
        let lost = last_status
            .filter(|it| post_starting.is_none_or(|run| recall::run_id(it) != run.id))
            .filter(|status| {
                recorded.is_none_or(|run| {
                    !run.is_alive() && i64::from(run.attempt) < status.restart_count.into()
                })
            })
            .and_then(|status| recall::remembered_run(status, sandbox, round));
        let run = lost.map(Cow::Owned).or(recorded.map(Cow::Borrowed));
        Self {
            role,
            run_history: run.as_ref().and_then(|run| history.runs.get(&run.id)),
            previous_run: run.as_ref().and_then(|run| newest_before(Some(run.attempt))),
            in_sandbox: starting.is_some()
                || post_starting.is_some()
                || (run.as_ref().filter(|run| run.round >= round).zip(sandbox))
                    .is_some_and(|(run, it)| run.sandbox_id == it.id),
            round,
            run,
            spec,
            last_status,
            starting,
            post_starting,
        }
    }

    pub(super) fn image(&self) -> &str {
        text(&self.spec.image)
    }

    pub(super) fn is_starting(&self) -> bool {
        self.starting.is_some() || self.post_starting.is_some()
    }

    pub(super) fn alive_run(&self) -> Option<&Run> {
        self.run.as_deref().filter(|run| run.is_alive())
    }

    pub(super) fn exit(&self) -> Option<&Exit> {
        self.run.as_ref()?.exit()
    }

    /// An init container that has lost a process for lack of memory may have left its work half done.
    pub(super) fn succeeded(&self) -> bool {
        self.exit()
            .is_some_and(|exit| exit.code == 0 && !(self.role == Role::Init && exit.is_oom_kill()))
    }

    pub(super) fn kill(&self) -> Option<Kill> {
        self.run_history?.kill
    }

    pub(super) fn is_started(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.state == RunState::Running)
            && self.run_history.is_none_or(|run| !run.awaits_post_start)
            && (self.spec.startup_probe.is_none()
                || self.run_history.is_some_and(|run| run.startup_passed))
    }

    pub(super) fn is_ready(&self) -> bool {
        match self.role {
            Role::Init => self.succeeded(),
            Role::Ephemeral => false,
            Role::Sidecar | Role::Regular => {
                self.in_sandbox
                    && self.is_started()
                    && (self.spec.readiness_probe.is_none()
                        || self.run_history.is_some_and(|run| run.readiness_passing))
            }
        }
    }
}
