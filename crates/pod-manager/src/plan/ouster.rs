//! Why the node takes back what it gave an admitted pod, in the kubelet's words.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PodCondition, PodStatus};

use super::{History, Reason, Verdict};
use crate::pod::{items, text};

pub(super) const DISRUPTION: &str = "DisruptionTarget";
pub(super) const BY_KUBELET: &str = "TerminationByKubelet";
const PREEMPTING: &str = "Preempting";
const TERMINATED: &str = "Terminated";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ouster {
    pub(crate) why: Reason,
    /// The message of the condition which tells a Job that the pod is not to blame.
    pub(crate) disruption: Option<String>,
    /// Cuts the pod's own grace period short.
    pub(crate) grace: Option<Duration>,
}

impl Ouster {
    pub(crate) const EVICTED: &str = "Evicted";

    pub(crate) fn over_limit(message: String) -> Self {
        Self { disruption: None, ..Self::pressure(message, Some(Duration::ZERO)) }
    }

    pub(crate) fn pressure(message: String, grace: Option<Duration>) -> Self {
        Self { why: Reason::new(Self::EVICTED, &message), disruption: Some(message), grace }
    }

    pub(crate) fn preemption() -> Self {
        let disruption = "Pod was preempted by Kubelet to accommodate a critical pod.";
        let why = Reason::new(PREEMPTING, "Preempted in order to admit critical pod");
        Self { why, disruption: Some(disruption.into()), grace: None }
    }

    pub(crate) fn shutdown(grace: Duration) -> Self {
        let message = "Pod was terminated in response to imminent node shutdown.";
        let why = Reason::new(TERMINATED, message);
        Self { why, disruption: Some(message.into()), grace: Some(grace) }
    }

    /// The one that an earlier agent had begun to carry out.
    pub(super) fn shown_in(status: &PodStatus) -> Option<Self> {
        let reason = text(&status.reason);
        let is_under_way =
            matches!(text(&status.phase), "Pending" | "Running") && was_ousted(status);
        is_under_way.then(|| Self {
            why: Reason::new(reason, text(&status.message)),
            disruption: disruption(status).and_then(|condition| condition.message.clone()),
            grace: (reason == Self::EVICTED).then_some(Duration::ZERO),
        })
    }
}

pub(super) fn was_ousted(status: &PodStatus) -> bool {
    [Ouster::EVICTED, PREEMPTING, TERMINATED].contains(&text(&status.reason))
}

/// Others set the same condition, with other reasons.
pub(super) fn is_own_disruption(condition: &PodCondition) -> bool {
    condition.type_ == DISRUPTION && text(&condition.reason) == BY_KUBELET
}

pub(super) fn disruption(status: &PodStatus) -> Option<&PodCondition> {
    items(&status.conditions).iter().find(|condition| is_own_disruption(condition))
}

impl History {
    /// A pod that is over already keeps its own outcome, and only loses grace.
    pub(crate) fn oust(&mut self, ouster: Ouster) {
        self.max_grace = self.max_grace.into_iter().chain(ouster.grace).min();
        if self.stop_by.is_none() {
            self.verdict.get_or_insert(Verdict::Ousted(Box::new(ouster)));
        }
    }

    pub(crate) fn ouster(&self) -> Option<&Ouster> {
        match &self.verdict {
            Some(Verdict::Ousted(ouster)) => Some(ouster),
            _ => None,
        }
    }
}
