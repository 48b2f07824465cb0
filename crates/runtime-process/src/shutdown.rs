//! Ends all pods, with no manager at hand.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use pod_manager::runtime::{Run, Runtime, RuntimeError};
use tokio::time::{Instant, sleep};

use crate::{ProcessRuntime, record::SandboxRecord};

const DEFAULT_GRACE_SECONDS: u64 = 30;
/// Even after a hook that took all the time, a container has this long before SIGKILL.
const MIN_GRACE: Duration = Duration::from_secs(2);

impl ProcessRuntime {
    /// Stops every pod within its grace period, as a shutdown of the node would: `exec` and `sleep`
    /// preStop hooks run, sidecars stop last, and logs and records stay. No manager may be running.
    ///
    /// Returns the `NAMESPACE/NAME` of each pod that was running, and an error for each that could
    /// not be stopped.
    pub async fn stop_all(&self) -> Vec<Result<String, RuntimeError>> {
        match self.on_disk(|node| node.store.uids()).await {
            Ok(uids) => {
                let outcomes = join_all(uids.iter().map(|uid| self.stop_pod(uid))).await;
                outcomes.into_iter().filter_map(Result::transpose).collect()
            }
            Err(error) => vec![Err(error)],
        }
    }

    async fn stop_pod(&self, uid: &str) -> Result<Option<String>, RuntimeError> {
        let records = self.records(uid).await?;
        let Some(pod) = records.newest_sandbox() else { return Ok(None) };
        let began = Instant::now();
        let regular = records.running().filter(|run| !pod.sidecars.contains(&run.name));
        try_join_all(regular.map(|run| self.stop_run(pod, run, began))).await?;
        for name in pod.sidecars.iter().rev() {
            if let Some(run) = records.running().find(|run| run.name == *name) {
                self.stop_run(pod, run, began).await?;
            }
        }
        for (sandbox, _) in &records.sandboxes {
            self.stop_sandbox(&sandbox.id).await?;
        }
        Ok(records.running().next().map(|_| format!("{}/{}", pod.namespace, pod.name)))
    }

    async fn stop_run(
        &self,
        pod: &SandboxRecord,
        run: &Run,
        began: Instant,
    ) -> Result<(), RuntimeError> {
        let grace = Duration::from_secs(pod.grace_seconds.unwrap_or(DEFAULT_GRACE_SECONDS));
        let left = || grace.saturating_sub(began.elapsed());
        if let Some((_, hook)) = pod.pre_stop.iter().find(|(name, _)| *name == run.name) {
            if let Some(command) = hook.exec.as_ref().and_then(|exec| exec.command.as_ref()) {
                let _stopped_anyway = self.exec(&run.id, command, Some(left())).await;
            } else if let Some(pause) = &hook.sleep {
                sleep(Duration::from_secs(pause.seconds.try_into().unwrap_or(0)).min(left())).await;
            }
        }
        self.stop_container(&run.id, left().max(MIN_GRACE)).await
    }
}
