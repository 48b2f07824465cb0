//! What a pod's worker remembers, which neither the spec nor the runtime can tell.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Pod, PodStatus};
use podwright_core::duration::seconds;
use tokio::time::Instant;

use super::{
    Action, Disruption, Failure, Outcome, ProbeKind, Reason, Verdict, disruption::was_disrupted,
    recall, resize_progress::Resize,
};
use crate::{
    runtime::{Observed, Refusal},
    time::{Now, RUNTIME_BACKOFF},
};

#[derive(Debug)]
pub(crate) struct History {
    /// The last planned status; at first, the one that the source gave.
    pub(crate) status: Arc<PodStatus>,
    /// The actions under way, abandoned ones included.
    pub(crate) busy: Vec<Action>,
    pub(crate) admitted: bool,
    pub(crate) prepared: bool,
    pub(crate) refusal: Option<Refusal>,
    /// Holds back only the ephemeral containers, since they cannot be taken out of a pod again.
    pub(crate) ephemeral_refusal: Option<Refusal>,
    /// Why the size in the pod's spec has not been granted.
    pub(crate) pending_resize: Option<Box<Reason>>,
    pub(super) resize: Option<Box<Resize>>,
    /// The pod has left its source.
    pub(crate) removed: bool,
    pub(super) started: Instant,
    pub(super) last_look: Now,
    pub(super) verdict: Option<Verdict>,
    /// Set by the node, which may not be able to wait as long as the pod asks.
    pub(super) max_grace: Option<Duration>,
    /// Whether an eviction gives the pod all of that.
    pub(crate) eviction_overwrites_grace: bool,
    /// Set once the pod is over: when its grace period runs out.
    pub(super) stop_by: Option<Instant>,
    pub(super) runs: BTreeMap<String, RunHistory>,
    pub(super) retries: Vec<Retry>,
    pub(crate) has_mounted: bool,
    pub(super) sync_volumes_at: Option<Instant>,
    /// Keeps a sandbox that dies at once from being re-created in a hot loop.
    pub(super) next_sandbox_at: Instant,
    /// Finished actions whose effect the runtime does not show.
    pub(super) done: Vec<Action>,
}

/// An action that failed.
#[derive(Debug)]
pub(super) struct Retry {
    pub(super) action: Action,
    pub(super) failure: Failure,
    pub(super) count: u32,
    pub(super) at: Instant,
    pub(super) retry_at: Instant,
}

#[derive(Clone, Debug)]
pub(super) struct RunHistory {
    pub(super) spec_image: String,
    pub(super) started_at: Instant,
    pub(super) exited_at: Option<Instant>,
    /// Its postStart hook is not known to have succeeded.
    pub(super) awaits_post_start: bool,
    pub(super) startup_passed: bool,
    pub(super) readiness_passing: bool,
    pub(super) readiness_changed_at: Option<Instant>,
    /// A fault that the next look turns into a `kill`.
    pub(super) fault: Option<Cause>,
    pub(super) kill: Option<Kill>,
    pub(super) pre_stop_done: bool,
    pub(super) termination_message: Option<String>,
}

/// A run is to be stopped.
#[derive(Clone, Copy, Debug)]
pub(super) struct Kill {
    pub(super) cause: Cause,
    pub(super) deadline: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    PodOver,
    SandboxDied,
    /// It was told to stop for a shutdown that has been cancelled since.
    ShutdownCancelled,
    ImageChanged,
    /// Its `resizePolicy` asks for a restart.
    Resized,
    AllRestart,
    ProbeFailed(ProbeKind),
    PostStartFailed,
    StateUnknown,
}

impl History {
    pub(crate) fn new(pod: &Pod, now: Now) -> Self {
        let status = recall::owned_part(pod);
        let disruption = Disruption::shown_in(&status);
        Self {
            started: now.instant_of(status.start_time.as_ref().map(|time| time.0)),
            last_look: now,
            status: Arc::new(status),
            busy: Vec::new(),
            admitted: false,
            prepared: true,
            refusal: None,
            ephemeral_refusal: None,
            pending_resize: None,
            resize: None,
            removed: false,
            max_grace: disruption.as_ref().and_then(|it| it.grace),
            verdict: disruption.map(|it| Verdict::Disrupted(Box::new(it))),
            eviction_overwrites_grace: false,
            stop_by: None,
            runs: BTreeMap::new(),
            retries: Vec::new(),
            has_mounted: false,
            sync_volumes_at: Some(now.instant),
            next_sandbox_at: now.instant,
            done: Vec::new(),
        }
    }

    /// Carries on from the status that an earlier agent kept. A pod of which the runtime has lost
    /// even the sandbox, as some do at a reboot, starts afresh. So does one that a kubelet disrupted.
    pub(crate) fn resume(&mut self, status: Arc<PodStatus>, observed: &Observed, now: Now) {
        if !observed.sandboxes.is_empty() && !was_disrupted(&status) {
            self.started = now.instant_of(status.start_time.as_ref().map(|time| time.0));
            self.status = status;
        }
    }

    /// The status for the next agent to resume from. A pod that was rejected, evicted or removed
    /// has none, so that it gets another chance.
    pub(crate) fn status_to_keep(&self, observed: &Observed) -> Option<&Arc<PodStatus>> {
        let was_disrupted = self.removed || self.disruption().is_some();
        (!was_disrupted && !observed.sandboxes.is_empty()).then_some(&self.status)
    }

    pub(crate) fn began(&mut self, action: Action) {
        if action == Action::SyncVolumes {
            self.sync_volumes_at = None;
        }
        self.busy.push(action);
    }

    pub(crate) fn ended(&mut self, action: Action, outcome: Outcome, now: Instant) {
        use Action::{Release, RemoveFolders, StopSandbox};
        self.busy.retain(|busy| *busy != action);
        let earlier = self.retries.iter().position(|retry| retry.action == action);
        let failures = earlier.map_or(0, |index| self.retries.swap_remove(index).count);
        let outcome = match outcome {
            // If it did take effect, the next plan does not want it and the retry is forgotten.
            Outcome::Done if action.shows_in_runtime() => {
                Outcome::Failed(Failure::quiet(RUNTIME_BACKOFF))
            }
            outcome => outcome,
        };
        if let Action::Resize(step) = &action {
            self.resize.take_if(|resize| resize.step_ended(step, &outcome));
        }
        match (outcome, action) {
            (Outcome::Failed(failure), action) => {
                let count = failures.saturating_add(1);
                let retry_at = now + failure.backoff.after(count);
                self.retries.push(Retry { action, failure, count, at: now, retry_at });
            }
            (Outcome::Refused(refusal), _) => self.refusal = Some(refusal),
            (Outcome::PodFailed(Verdict::Disrupted(disruption)), _) => self.disrupt(*disruption),
            (Outcome::PodFailed(verdict), _) => self.verdict = Some(verdict),
            (Outcome::VolumesSynced { refresh_in }, _) => {
                self.has_mounted = true;
                self.sync_volumes_at =
                    self.sync_volumes_at.or(refresh_in.and_then(|wait| now.checked_add(wait)));
            }
            (Outcome::Probed { passing }, Action::Probe(probe)) => {
                self.edit_run(&probe.id, |run| run.probed(probe.kind, passing, now));
            }
            (Outcome::PostStartFailed, Action::PostStart(id)) => {
                self.edit_run(&id, |run| run.fault = Some(Cause::PostStartFailed));
            }
            (Outcome::Done, Action::PostStart(id)) => self.post_start_succeeded(&id),
            (Outcome::Done, Action::Admit) => self.admitted = true,
            (Outcome::Done, Action::Prepare) => self.prepared = true,
            (Outcome::Done, Action::StartSandbox) => self.next_sandbox_at = now + seconds(1),
            (Outcome::Done, Action::PreStop(id)) => {
                self.edit_run(&id, |run| run.pre_stop_done = true)
            }
            (Outcome::Done, action @ (StopSandbox(_) | Release | RemoveFolders)) => {
                self.done.push(action)
            }
            _ => {}
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.stop_by.is_some()
    }

    /// Something that volumes or environments are made from has changed.
    pub(crate) fn inputs_changed(&mut self, now: Instant) {
        self.sync_volumes_at = Some(now);
        for retry in &mut self.retries {
            let is_pull =
                retry.failure.waiting.as_ref().is_some_and(|it| it.reason == Failure::PULL_REASON);
            if matches!(retry.action, Action::SyncVolumes | Action::StartContainer(_)) && !is_pull {
                retry.retry_at = now;
            }
        }
    }

    pub(crate) fn awaits_post_start(&self, id: &str) -> bool {
        self.runs.get(id).is_some_and(|run| run.awaits_post_start)
    }

    pub(crate) fn post_start_succeeded(&mut self, id: &str) {
        self.edit_run(id, |run| run.awaits_post_start = false);
    }

    /// Whether the node has asked this run to stop.
    pub(crate) fn is_stopping(&self, id: &str) -> bool {
        self.runs.get(id).is_some_and(|run| run.kill.is_some())
    }

    pub(crate) fn lacks_termination_message(&self, id: &str) -> bool {
        self.runs.get(id).is_some_and(|run| run.termination_message.is_none())
    }

    pub(crate) fn set_termination_message(&mut self, id: &str, message: String) {
        self.edit_run(id, |run| run.termination_message = Some(message));
    }

    pub(super) fn retry(&self, action: &Action) -> Option<&Retry> {
        self.retries.iter().find(|retry| retry.action == *action)
    }

    pub(super) fn edit_run(&mut self, id: &str, edit: impl FnOnce(&mut RunHistory)) {
        if let Some(run) = self.runs.get_mut(id) {
            edit(run);
        }
    }
}

impl RunHistory {
    fn probed(&mut self, kind: ProbeKind, passing: bool, now: Instant) {
        match kind {
            ProbeKind::Readiness => {
                (self.readiness_passing, self.readiness_changed_at) = (passing, Some(now))
            }
            ProbeKind::Startup if passing => self.startup_passed = true,
            ProbeKind::Startup | ProbeKind::Liveness => self.fault = Some(Cause::ProbeFailed(kind)),
        }
    }
}
