//! Decides when a pod's status is worth a write.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::PodStatus;
use podwright_core::pod::{PodExt, text};
use tokio::time::Instant;

use super::start_permit::StartPermit;
use crate::{
    PodSnapshot, Report,
    context::NodeContext,
    plan::{Action, History, Stage},
};

/// How long a status that is about to be outdated may be held back. A quick start or stop thus
/// costs the API server one write.
const HOLD: Duration = Duration::from_secs(1);
/// A start that shares the machine with many others takes longer.
const HOLD_IN_A_BURST: Duration = Duration::from_secs(3);
/// For a status that says no more than that the node has seen the pod, or its deletion.
const HOLD_WITHOUT_NEWS: Duration = Duration::from_secs(30);

/// What the pod is doing.
pub(super) struct Progress<'a> {
    pub(super) history: &'a History,
    pub(super) stage: Stage,
    pub(super) permit: &'a StartPermit,
}

#[derive(Default)]
pub(super) struct Reporter {
    /// What the source has, or will have. `None` if it was seen to have something else.
    reported: Option<Arc<PodStatus>>,
    held_until: Option<Instant>,
    said_terminated: bool,
    said_removed: bool,
}

impl Reporter {
    pub(super) fn new(shown: Arc<PodStatus>) -> Self {
        Self { reported: Some(shown), ..Self::default() }
    }

    /// Someone else may overwrite a status, as the node controller does while a node is away.
    pub(super) fn source_shows(&mut self, shown: &PodStatus) {
        self.reported.take_if(|reported| **reported != *shown);
    }

    /// Sends what is due, and returns when a held status will be.
    pub(super) async fn report(
        &mut self,
        node: &NodeContext,
        PodSnapshot { pod, status, .. }: PodSnapshot,
        progress: Progress<'_>,
        now: Instant,
    ) -> Option<Instant> {
        if progress.history.removed {
            if !std::mem::replace(&mut self.said_removed, true) {
                node.report(Report::Removed(pod.uid().to_owned())).await;
            }
            return None;
        }
        let is_deleted = pod.metadata.deletion_timestamp.is_some();
        if self.reported.as_ref() != Some(&status) {
            let latest = now + self.hold(&status, &progress, is_deleted);
            let due = *self.held_until.insert(self.held_until.map_or(latest, |it| it.min(latest)));
            if now < due {
                return Some(due);
            }
            node.report(Report::Status { pod: pod.clone(), status: status.clone() }).await;
        }
        (self.reported, self.held_until) = (Some(status), None);
        if is_deleted
            && progress.stage >= Stage::Released
            && !std::mem::replace(&mut self.said_terminated, true)
        {
            node.report(Report::Terminated(pod)).await;
        }
        None
    }

    fn hold(&self, status: &PodStatus, progress: &Progress<'_>, is_deleted: bool) -> Duration {
        let is_pending = text(&status.phase) == "Pending";
        // A pod that has run may be Pending again, and then it is news that it is not ready.
        let is_first = self.reported.as_ref().is_some_and(|it| it.container_statuses.is_none());
        if is_pending && is_first && progress.permit.is_queued() {
            return HOLD_WITHOUT_NEWS;
        }
        let hold = |action: &Action| match action {
            Action::Prepare
            | Action::SyncVolumes
            | Action::StartSandbox
            | Action::StartContainer(_)
            | Action::PostStart(_)
                if is_pending =>
            {
                Some(if is_first && progress.permit.was_queued { HOLD_IN_A_BURST } else { HOLD })
            }
            Action::PreStop(_) | Action::StopContainer { .. } if is_deleted => {
                let is_same = |reported| without_generation(reported) == without_generation(status);
                self.reported.as_deref().is_some_and(is_same).then_some(HOLD_WITHOUT_NEWS)
            }
            Action::StopSandbox(_) if is_deleted => Some(HOLD),
            Action::Resize(_) => Some(HOLD),
            _ => None,
        };
        progress.history.busy.iter().filter_map(hold).min().unwrap_or_default()
    }
}

/// A deletion raises the pod's generation, which its status echoes.
fn without_generation(status: &PodStatus) -> PodStatus {
    let mut status = PodStatus { observed_generation: None, ..status.clone() };
    status.conditions.iter_mut().flatten().for_each(|it| it.observed_generation = None);
    status
}
