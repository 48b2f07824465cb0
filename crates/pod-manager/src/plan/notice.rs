//! Moves the history forward to a new look at the pod: dates what is new, and starts the clocks of
//! whatever has to stop.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::{
    containers,
    duration::seconds,
    pod::{PodExt, text},
    restart,
};
use tokio::time::Instant;

use super::{
    Action, Reason, Verdict,
    history::{Cause, History, Kill, RunHistory},
    recall,
    view::PodView,
};
use crate::{
    Severity,
    runtime::{Observed, Run, RunState},
    time::{Now, api_time},
};

const DEFAULT_GRACE_SECONDS: i64 = 30;

/// An event that follows from a change of state.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Notice {
    pub(crate) container: Option<String>,
    pub(crate) severity: Severity,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
    /// It is no warning, but the node's operator should hear of it.
    pub(crate) is_trouble: bool,
}

impl Notice {
    pub(super) fn new(
        container: Option<&str>,
        severity: Severity,
        reason: &'static str,
        message: String,
    ) -> Self {
        let container = container.map(str::to_owned);
        Self { container, severity, reason, message, is_trouble: false }
    }
}

impl History {
    /// Dates the runs and exits that are new in `observed`, and forgets what is gone from it.
    pub(crate) fn record_observation(&mut self, pod: &Pod, observed: &Observed, now: Now) {
        // Of a static pod whose last status is lost, only the runtime knows when it began.
        if self.status.start_time.is_none()
            && let Some(began) = observed.sandboxes.iter().map(|sandbox| sandbox.created_at).min()
        {
            Arc::make_mut(&mut self.status).start_time = Some(api_time(began));
            self.started = now.instant_of(Some(began));
        }
        // What is new may be dated from either side of a jump, so it is taken to have happened now.
        let has_jumped = now.has_jumped_since(std::mem::replace(&mut self.last_look, now));
        let date = |time: Option<_>| now.instant_of(time.filter(|_| !has_jumped));
        self.runs.retain(|id, _| observed.run(id).is_some());
        self.done.retain(|done| match done {
            Action::StopSandbox(id) => observed.sandboxes.iter().any(|sandbox| sandbox.id == *id),
            _ => true,
        });
        for run in observed.runs.iter().filter(|run| run.state != RunState::Created) {
            if !self.runs.contains_key(&run.id) {
                self.runs.insert(run.id.clone(), self.first_sight(pod, run, date(run.started_at)));
            }
            if let Some((known, exit)) = self.runs.get_mut(&run.id).zip(run.exit()) {
                known.exited_at.get_or_insert_with(|| date(exit.finished_at));
            }
        }
    }

    /// A run that an earlier agent probed keeps its results.
    fn first_sight(&self, pod: &Pod, run: &Run, started_at: Instant) -> RunHistory {
        let last = recall::find(&self.status, &run.name);
        let reported = last.filter(|it| recall::run_id(it) == run.id);
        let spec = containers::find(pod, &run.name).map(|(_, spec)| spec);
        let present_image = || spec.as_ref().map(|spec| text(&spec.image).to_owned());
        let is_past_post_start = match run.spec_image {
            // After a failed hook it shows as running and not started, as during a startup probe.
            Some(_) => reported.is_some_and(|status| {
                status.started == Some(true)
                    || spec.as_ref().is_some_and(|it| it.startup_probe.is_some())
            }),
            // A kubelet's run, which shows in its status as soon as the hook has ended.
            None => reported.is_some() || last.is_none(),
        };
        RunHistory {
            spec_image: run.spec_image.clone().or_else(present_image).unwrap_or_default(),
            started_at,
            exited_at: None,
            awaits_post_start: !is_past_post_start
                && spec.as_deref().and_then(containers::post_start).is_some(),
            startup_passed: reported.is_some_and(|status| status.started == Some(true)),
            readiness_passing: reported.is_some_and(|status| status.ready),
            readiness_changed_at: None,
            fault: None,
            kill: None,
            pre_stop_done: false,
            termination_message: None,
        }
    }

    /// Decides whether the pod is over and which runs must stop, and by when.
    pub(crate) fn advance(&mut self, pod: &Pod, observed: &Observed, now: Now) -> Vec<Notice> {
        let mut notices = Vec::new();

        let is_over = self.stop_by.is_some()
            || self.removed
            || self.verdict.is_some()
            || pod.metadata.deletion_timestamp.is_some()
            || recall::final_phase(pod, &self.status).is_some()
            || PodView::new(pod, observed, self).has_run_its_course();
        let is_overdue =
            !is_over && self.active_deadline(pod).is_some_and(|deadline| deadline <= now.instant);
        if is_overdue {
            let reason = "DeadlineExceeded";
            let message = "Pod was active on the node longer than the specified deadline";
            notices.push(Notice::new(None, Severity::Normal, reason, message.into()));
            self.verdict = Some(Verdict::Failed(Reason::new(reason, message)));
        }
        if is_over || is_overdue {
            // A second delete may shorten the grace period, but nothing lengthens it.
            let deadline = now.instant + grace(pod, self.max_grace).max(self.least_grace(pod));
            self.stop_by = Some(self.stop_by.map_or(deadline, |earlier| earlier.min(deadline)));
        }

        let view = PodView::new(pod, observed, self);
        let kills: Vec<_> =
            observed.runs.iter().filter_map(|run| Some((run, view.kill_of(run, now)?))).collect();
        for (run, kill) in kills {
            let Some(known) = self.runs.get_mut(&run.id) else { continue };
            match &mut known.kill {
                Some(earlier) => earlier.deadline = earlier.deadline.min(kill.deadline),
                None => {
                    let is_trouble =
                        matches!(kill.cause, Cause::ProbeFailed(_) | Cause::StateUnknown);
                    let message = killing_message(pod, &run.name, kill.cause);
                    let notice = Notice::new(Some(&run.name), Severity::Normal, "Killing", message);
                    notices.push(Notice { is_trouble, ..notice });
                    known.kill = Some(kill);
                }
            }
        }
        notices
    }

    pub(super) fn active_deadline(&self, pod: &Pod) -> Option<Instant> {
        pod.spec().active_deadline_seconds.map(|limit| self.started + seconds(limit))
    }
}

impl PodView<'_> {
    fn kill_of(&self, run: &Run, now: Now) -> Option<Kill> {
        if !self.is_settled_and_alive(run) {
            return None;
        }
        if let Some(deadline) = self.history.stop_by {
            return Some(Kill { cause: Cause::PodOver, deadline });
        }
        let known = self.history.runs.get(&run.id)?;
        let container = self.container(&run.name)?;
        let cause = if self.sandbox.is_none_or(|sandbox| sandbox.id != run.sandbox_id) {
            Cause::SandboxDied
        } else if run.state == RunState::Unknown {
            Cause::StateUnknown
        } else if self.history.refusal.is_some() || !self.history.has_mounted {
            // What is stopped now could not be started again.
            return None;
        } else if run.round < self.round {
            // As under the kubelet, with no preStop hook and no grace period.
            return Some(Kill { cause: Cause::AllRestart, deadline: now.instant });
        } else if known.spec_image != container.image() {
            Cause::ImageChanged
        } else if self.restarts_to_resize(container) {
            Cause::Resized
        } else {
            known.fault?
        };
        let probe =
            if let Cause::ProbeFailed(kind) = cause { kind.of(&container.spec) } else { None };
        let probe_grace = probe.and_then(|probe| probe.termination_grace_period_seconds);
        let grace = probe_grace.map_or_else(|| grace(self.pod, None), seconds);
        Some(Kill { cause, deadline: now.instant + grace })
    }
}

/// The pod's own grace period, cut to `max`. It is never less than a second.
pub(crate) fn grace(pod: &Pod, max: Option<Duration>) -> Duration {
    let asked =
        pod.metadata.deletion_grace_period_seconds.or(pod.spec().termination_grace_period_seconds);
    seconds(asked.unwrap_or(DEFAULT_GRACE_SECONDS))
        .min(max.unwrap_or(Duration::MAX))
        .max(seconds(1))
}

fn killing_message(pod: &Pod, name: &str, cause: Cause) -> String {
    match cause {
        Cause::PodOver | Cause::SandboxDied | Cause::ShutdownCancelled => {
            format!("Stopping container {name}")
        }
        Cause::AllRestart => format!("Stopping container {name} to restart all containers"),
        Cause::ImageChanged => format!("Container {name} definition changed, will be restarted"),
        Cause::Resized => format!("Container {name} resize requires restart"),
        Cause::ProbeFailed(kind) => {
            let container = containers::find(pod, name);
            let sequel = if container.is_some_and(|it| restart::policy(pod, &it.1) == "Never") {
                ""
            } else {
                ", will be restarted"
            };
            format!("Container {name} failed {} probe{sequel}", kind.name().to_lowercase())
        }
        Cause::PostStartFailed => "FailedPostStartHook".into(),
        Cause::StateUnknown => {
            format!("Container {name} is in an unknown state, will be restarted")
        }
    }
}
