//! Ends all pods, with no manager at hand.

use std::{fs::File, time::Duration};

use futures_util::future::{join_all, try_join_all};
use podwright_runtime::{Run, RuntimeError};
use tokio::time::{Instant, sleep};

use crate::{Backend, Pods, observe::INTERRUPTED, record::SandboxRecord};

const DEFAULT_GRACE_SECONDS: u64 = 30;
/// Even after a hook that took all the time, a container has this long before SIGKILL.
const MIN_GRACE: Duration = Duration::from_secs(2);

impl<B: Backend> Pods<B> {
    /// Stops every pod within its grace period, as a shutdown of the node would: `exec` and `sleep`
    /// preStop hooks run, sidecars stop last, and logs and records stay. No manager may be running.
    /// Whatever its exit code, a run that it ends is reported as after a reboot: 255 and `Unknown`.
    ///
    /// Returns the `NAMESPACE/NAME` of each pod that was running, and an error for each that could
    /// not be stopped.
    pub async fn stop_all(
        &self,
        stop_sandbox: impl AsyncFn(&str) -> Result<(), RuntimeError>,
    ) -> Vec<Result<String, RuntimeError>> {
        match self.on_disk(|_, store| store.uids()).await {
            Ok(uids) => {
                let outcomes =
                    join_all(uids.iter().map(|uid| self.stop_pod(uid, &stop_sandbox))).await;
                outcomes.into_iter().filter_map(Result::transpose).collect()
            }
            Err(error) => vec![Err(error)],
        }
    }

    async fn stop_pod(
        &self,
        uid: &str,
        stop_sandbox: &impl AsyncFn(&str) -> Result<(), RuntimeError>,
    ) -> Result<Option<String>, RuntimeError> {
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
            stop_sandbox(sandbox).await?;
        }
        Ok(records.running().next().map(|_| format!("{}/{}", pod.namespace, pod.name)))
    }

    async fn stop_run(
        &self,
        pod: &SandboxRecord,
        run: &Run,
        began: Instant,
    ) -> Result<(), RuntimeError> {
        // First, since the hook may end the run, and this process may not live to see it.
        let entry = self.container(&run.id)?;
        if let Err(error) =
            self.on_disk(move |_, _| File::create(entry.folder.join(INTERRUPTED))).await
        {
            tracing::warn!(container = ?run.name, "cannot mark the run as interrupted: {error}");
        }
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

#[cfg(test)]
mod tests {
    use podwright_runtime::RunState;
    use tokio::{io::AsyncReadExt, net::UnixListener};

    use super::*;
    use crate::{
        Record, Store, control,
        fixture::{self, Plain, completed, running},
    };

    #[tokio::test]
    async fn a_job_that_is_stopped_has_not_succeeded_but_a_finished_one_has() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store(folder.path().into());
        fixture::sandbox(&store);
        let [finished, job] =
            [completed(), running()].map(|it| fixture::container(&store, Some(it)));
        let listener = control::listen(&job.folder).unwrap();
        listener.set_nonblocking(true).unwrap();
        let listener = UnixListener::from_std(listener).unwrap();
        let job_folder = job.folder.clone();
        tokio::spawn(async move {
            // The job exits with 0 at the first request.
            while listener.accept().await.unwrap().0.read_u8().await.is_err() {}
            completed().write(&job_folder).unwrap();
        });

        let pods = Pods::new(store, Plain);
        assert!(matches!(pods.stop_all(async |id| pods.stop_sandbox(id).await).await[..], [Ok(_)]));
        let runs = pods.records("u1").await.unwrap().runs;
        for (id, expected) in [(finished.id, (0, "Completed")), (job.id, (255, "Unknown"))] {
            let (run, _) = runs.iter().find(|(run, _)| run.id == id).unwrap();
            let RunState::Exited(exit) = &run.state else { panic!("{run:?}") };
            assert_eq!((exit.code, &*exit.reason), expected);
        }
    }
}
