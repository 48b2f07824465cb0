//! Enters a disruption in the history, or takes it back.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Pod, PodStatus};
use podwright_core::{
    pod::{PodExt, text},
    restart,
};

use super::{
    Disruption, History, Verdict,
    disruption::{TERMINATED, is_own_disruption},
    final_phase,
    history::Cause,
};

impl History {
    /// A pod that is over already keeps its own outcome, and only loses grace.
    pub(crate) fn disrupt(&mut self, disruption: Disruption) {
        self.max_grace = self.max_grace.into_iter().chain(disruption.grace).min();
        if self.stop_by.is_none() {
            self.verdict.get_or_insert(Verdict::Disrupted(Box::new(disruption)));
        }
    }

    /// A restored pod may learn from the API server that a shutdown has failed it.
    pub(crate) fn heed(&mut self, shown: &PodStatus) {
        if self.verdict.is_none()
            && text(&shown.reason) == TERMINATED
            && let Some(disruption) = Disruption::named_in(shown)
        {
            self.verdict = Some(Verdict::Disrupted(Box::new(disruption)));
        }
    }

    pub(crate) fn disruption(&self) -> Option<&Disruption> {
        match &self.verdict {
            Some(Verdict::Disrupted(disruption)) => Some(disruption),
            _ => None,
        }
    }

    /// What an eviction may grant beyond the pod's own grace period, until the pod is deleted.
    pub(super) fn least_grace(&self, pod: &Pod) -> Duration {
        let applies = self.eviction_overwrites_grace
            && pod.metadata.deletion_timestamp.is_none()
            && self.disruption().is_some_and(|it| it.why.reason == Disruption::EVICTED);
        self.max_grace.filter(|_| applies).unwrap_or_default()
    }

    /// Whether the pod has been stopped, or turned away, because the node was shutting down.
    pub(crate) fn is_lost_to_shutdown(&self) -> bool {
        self.verdict
            .as_ref()
            .is_some_and(|it| matches!(&*it.reason().reason, TERMINATED | "NodeShutdown"))
    }

    /// Lets a pod live on, if its containers may run again and it has not failed yet. A signal
    /// cannot be taken back, so they finish stopping first.
    pub(crate) fn cancel_shutdown(&mut self, pod: &Pod) -> bool {
        let may_live = self.is_lost_to_shutdown()
            && self.disruption().is_some()
            && !self.removed
            && pod.metadata.deletion_timestamp.is_none()
            && final_phase(pod, &self.status).is_none()
            // A pod with claims gets its final phase only after this.
            && !self.busy.contains(&super::Action::Release)
            && self.retry(&super::Action::Release).is_none()
            && pod.spec().containers.iter().all(|it| restart::policy(pod, it) != "Never");
        if may_live {
            (self.verdict, self.stop_by, self.max_grace) = (None, None, None);
            for kill in self.runs.values_mut().filter_map(|run| run.kill.as_mut()) {
                kill.cause = Cause::ShutdownCancelled;
            }
            let status = Arc::make_mut(&mut self.status);
            (status.reason, status.message) = (None, None);
            status.conditions.iter_mut().for_each(|all| all.retain(|it| !is_own_disruption(it)));
        }
        may_live
    }
}
