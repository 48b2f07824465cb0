//! The planner: from a pod's spec, the runtime's record and the history, to all that should be
//! under way and the status to show. It does no I/O and reads no clock.
//!
//! A plan is a level, not an edge. The worker starts what is newly in it, and abandons what no
//! longer is.

mod action;
mod disrupt;
mod disruption;
mod history;
mod notice;
mod reason;
mod recall;
pub(crate) mod resize;
mod resize_progress;
mod round;
mod sizes;
mod start;
mod status;
mod stop;
mod verdict;
mod view;

use std::net::IpAddr;

pub(crate) use action::{Action, Failure, Outcome, ProbeKind, ProbeWatch, ResizeStep, Start};
pub(crate) use disruption::Disruption;
pub(crate) use history::History;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
pub(crate) use notice::{Notice, grace};
pub(crate) use reason::Reason;
pub(crate) use recall::{final_phase, find as find_status, owned_part};
pub(crate) use status::back_off_notices;
use tokio::time::Instant;
pub(crate) use verdict::Verdict;
use view::PodView;

use crate::{
    Config,
    runtime::{Observed, RunState},
    time::Now,
};

#[derive(Debug)]
pub(crate) struct Plan {
    /// What should be under way now.
    pub(crate) actions: Vec<Action>,
    /// What has failed, and is to be tried again.
    pub(crate) deferred: Vec<Action>,
    pub(crate) status: PodStatus,
    pub(crate) stage: Stage,
    /// When the plan changes by time alone.
    pub(crate) wake_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Active,
    /// Nothing runs, or will again.
    Stopped,
    /// Its volumes are gone too.
    Released,
    /// Nothing of it is left on the node.
    Gone,
}

/// What a plan needs to know of the node.
pub(crate) struct Host<'a> {
    pub(crate) config: &'a Config,
    /// The node's addresses, the primary one first.
    pub(crate) ips: &'a [IpAddr],
    /// Whether the pod has limits of disk space that the node enforces.
    pub(crate) watches_storage: bool,
    /// Whether running containers can be resized.
    pub(crate) can_resize: bool,
    /// The scheme of container IDs.
    pub(crate) runtime_name: &'a str,
}

pub(crate) fn plan(
    pod: &Pod,
    observed: &Observed,
    history: &History,
    host: &Host<'_>,
    now: Now,
) -> Plan {
    let view = PodView::new(pod, observed, history);
    let mut plan = PlanBuilder {
        history,
        now: now.instant,
        actions: Vec::new(),
        deferred: Vec::new(),
        wake_at: None,
    };

    let stage = if history.stop_by.is_some() {
        // A grace period may outlast a token. A pod that has left its source can get no other.
        if !history.removed && view.settled_alive_runs().next().is_some() {
            start::serve_volumes(&view, host, &mut plan);
        }
        stop::wind_down(&view, &mut plan)
    } else {
        start::keep_running(&view, host, &mut plan);
        resize::actuate(&view, &mut plan);
        Stage::Active
    };
    stop::runs_to_kill(&view, &mut plan);
    for container in &view.containers {
        start::post_start(container, &mut plan);
        start::probes(container, &mut plan);
    }
    for run in view.settled_alive_runs().filter(|run| run.state == RunState::Running) {
        // A stop ends with the exit. In a burst, asking after it as well would cost many calls.
        let stops_it =
            |it: &Action| matches!(it, Action::StopContainer { id, .. } if *id == run.id);
        if !plan.actions.iter().any(stops_it) {
            plan.want(Action::AwaitContainerExit(run.id.clone()));
        }
    }

    let status = status::of(&view, host, now, &mut plan);
    Plan { actions: plan.actions, deferred: plan.deferred, status, stage, wake_at: plan.wake_at }
}

impl History {
    /// Forgets the failures of what is no longer wanted.
    pub(crate) fn follow(&mut self, plan: &Plan) {
        self.retries.retain(|retry| {
            plan.actions.iter().chain(&plan.deferred).any(|it| *it == retry.action)
        });
    }
}

/// Collects a plan's actions and its next deadline.
struct PlanBuilder<'a> {
    history: &'a History,
    now: Instant,
    actions: Vec<Action>,
    deferred: Vec<Action>,
    wake_at: Option<Instant>,
}

impl PlanBuilder<'_> {
    /// Asks for an action, as soon as its back-off allows.
    fn want(&mut self, action: Action) {
        match self.history.retry(&action) {
            Some(retry) if !self.has_come(retry.retry_at) => self.deferred.push(action),
            _ => self.actions.push(action),
        }
    }

    /// Whether `time` has come. If not, the pod is looked at again when it does.
    fn has_come(&mut self, time: Instant) -> bool {
        if time > self.now {
            self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        time <= self.now
    }
}
