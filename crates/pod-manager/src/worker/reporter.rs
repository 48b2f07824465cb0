//! Decides when a pod's status is worth a write.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::PodStatus;
use tokio::time::Instant;

use crate::{
    PodSnapshot, Report,
    context::NodeContext,
    plan::{Action, History, Stage},
    pod::{PodExt, text},
};

/// How long a status that is about to be outdated may be held back. A quick start or stop thus
/// costs the API server one write.
const MAX_HOLD: Duration = Duration::from_secs(1);

pub(super) struct Reporter {
    /// What the source has, or will have. `None` if it was seen to have something else.
    reported: Option<Arc<PodStatus>>,
    held_since: Option<Instant>,
    said_terminated: bool,
    said_removed: bool,
}

impl Reporter {
    pub(super) fn new(shown: Arc<PodStatus>) -> Self {
        Self {
            reported: Some(shown),
            held_since: None,
            said_terminated: false,
            said_removed: false,
        }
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
        history: &History,
        stage: Stage,
        now: Instant,
    ) -> Option<Instant> {
        if history.removed {
            if !std::mem::replace(&mut self.said_removed, true) {
                node.report(Report::Removed(pod.uid().to_owned())).await;
            }
            return None;
        }
        let is_deleted = pod.metadata.deletion_timestamp.is_some();
        if self.reported.as_ref() != Some(&status) {
            let is_passing = history.busy.iter().any(|action| match action {
                Action::SyncVolumes | Action::StartSandbox | Action::StartContainer(_) => {
                    text(&status.phase) == "Pending"
                }
                Action::StopSandbox(_) => is_deleted,
                _ => false,
            });
            let due = *self.held_since.get_or_insert(now) + MAX_HOLD;
            if is_passing && now < due {
                return Some(due);
            }
            node.report(Report::Status { pod: pod.clone(), status: status.clone() }).await;
        }
        (self.reported, self.held_since) = (Some(status), None);
        if is_deleted
            && stage >= Stage::Released
            && !std::mem::replace(&mut self.said_terminated, true)
        {
            node.report(Report::Terminated(pod)).await;
        }
        None
    }
}
