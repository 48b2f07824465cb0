//! Removes the containers of pods that are over, and whose objects remain.

use podwright_core::{names::is_file_name, pod::text, status::is_finished};

use super::House;
use crate::{
    PodSnapshot, files,
    layout::has_safe_names,
    runtime::{Run, RuntimeError},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Of {
    Evicted,
    /// Evicted ones included.
    Finished,
}

impl Of {
    /// A pod's containers are the record that it has run, until its source knows. An evicted pod
    /// cannot wait for that: its disk space is what the node needs.
    fn includes(self, pod: &PodSnapshot) -> bool {
        let is_recorded = pod.pod.status.as_ref().is_some_and(is_finished);
        is_finished(&pod.status)
            && (text(&pod.status.reason) == "Evicted" || (self == Self::Finished && is_recorded))
    }
}

impl House {
    /// One failure holds up no other removal.
    pub(super) async fn remove_containers(&self, of: Of) -> Result<(), RuntimeError> {
        let mut removed = self.removed_runs.lock().await;
        let pods = self.snapshots();
        removed.retain(|id| pods.iter().any(|pod| pod.observed.run(id).is_some()));
        let mut result = Ok(());
        for pod in pods.iter().filter(|pod| of.includes(pod)) {
            for run in pod.observed.runs.iter().filter(|run| !run.is_alive()) {
                if !removed.contains(&run.id) {
                    let removal = self.remove_container(pod, run).await;
                    removed.extend(removal.is_ok().then(|| run.id.clone()));
                    result = result.and(removal);
                }
            }
        }
        result
    }

    async fn remove_container(&self, pod: &PodSnapshot, run: &Run) -> Result<(), RuntimeError> {
        let pod = &pod.pod;
        if has_safe_names(pod) && is_file_name(&run.name) {
            let logs = self.config.pod_log_dir(pod).join(&run.name);
            let link = self.config.container_log_link(pod, &run.name, &run.id);
            let remove = move || files::remove_dir(&logs).and_then(|()| files::remove_file(&link));
            files::blocking(remove)
                .await
                .map_err(|error| RuntimeError::Failed(error.to_string()))?;
        }
        self.runtime.remove_container(&run.id).await
    }
}
