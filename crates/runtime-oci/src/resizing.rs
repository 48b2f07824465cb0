//! Changes the cgroups of containers that exist.

use std::{fs, io, path::PathBuf};

use k8s_openapi::api::core::v1::Container;
use podwright_core::{
    file::{at, found, replace},
    id_set,
};
use podwright_runtime::{
    Cpuset, Cpusets, LiveContainer, Observed, Resized, Resizing, RunState, RuntimeError,
    async_trait,
};
use podwright_supervisor::{ContainerRecord, Entry, Record, failed};
use runtime_linux::{PodResources, Resources};
use serde_json::Value;

use crate::{OciRuntime, node::Details, spec, tool::Tool};

/// The spec of a container that is created or running.
pub(crate) struct Bundle {
    tool: Tool,
    path: PathBuf,
    pub(crate) spec: Value,
}

impl Bundle {
    /// It blocks.
    pub(crate) fn read(entry: &Entry) -> io::Result<Option<Self>> {
        let Some(record) = ContainerRecord::<Details>::read(&entry.folder)? else {
            return Ok(None);
        };
        let (tool, path) = (record.own.tool, record.own.bundle.join(spec::FILE));
        let Some(bytes) = found(fs::read(&path)).map_err(at(&path))? else { return Ok(None) };
        Ok(Some(Self { tool, path, spec: serde_json::from_slice(&bytes)? }))
    }
}

impl OciRuntime {
    /// Changes what is set. The spec follows, and so never claims more than the cgroup has.
    async fn update(&self, id: &str, resources: &Resources) -> Result<(), RuntimeError> {
        let (entry, change) = (self.pods.container(id)?, spec::resources(resources));
        let update = self.pods.on_disk(move |_, _| {
            let Some(mut bundle) = Bundle::read(&entry)? else { return Ok(()) };
            if bundle.tool.has(&entry.id) {
                bundle.tool.update(&entry.id, &change)?;
            }
            for (group, values) in change.as_object().into_iter().flatten() {
                for (key, value) in values.as_object().into_iter().flatten() {
                    bundle.spec["linux"]["resources"][group][key] = value.clone();
                }
            }
            found(replace(&bundle.path, &serde_json::to_vec(&bundle.spec)?, 0o600)).map(drop)
        });
        let _one_at_a_time = self.updates.lock().await;
        self.counted("update_container", update).await
    }
}

#[async_trait]
impl Resizing for OciRuntime {
    async fn grow_pod(&self, resized: &Resized<'_>) -> Result<(), RuntimeError> {
        let Some(mut cgroups) = self.pod_cgroups() else { return Ok(()) };
        cgroups.grow_pod(resized.pod).await.map_err(failed)
    }

    async fn resize_container(
        &self,
        resized: &Resized<'_>,
        id: &str,
        container: &Container,
    ) -> Result<(), RuntimeError> {
        let node = self.pods.backend();
        let pod = PodResources::new(&node.config.linux, &node.kernel, resized.pod, resized.source);
        self.update(id, &pod.of_container(container)).await
    }

    async fn fit_pod(&self, resized: &Resized<'_>) -> Result<(), RuntimeError> {
        let Some(mut cgroups) = self.pod_cgroups() else { return Ok(()) };
        cgroups.fit_pod(resized.pod).await.map_err(failed)
    }
}

#[async_trait]
impl Cpusets for OciRuntime {
    async fn live_containers(&self) -> Result<Vec<LiveContainer>, RuntimeError> {
        let live = |uid: &str, pod: Observed| {
            let runs = pod.runs.into_iter();
            let runs =
                runs.filter(|run| matches!(run.state, RunState::Created | RunState::Running));
            Vec::from_iter(runs.map(|run| LiveContainer {
                is_running: run.state == RunState::Running,
                id: run.id,
                pod_uid: uid.into(),
                name: run.name,
            }))
        };
        self.pods.observe_all(live).await
    }

    async fn cpuset(&self, id: &str) -> Result<Cpuset, RuntimeError> {
        let entry = self.pods.container(id)?;
        let bundle = self.pods.on_disk(move |_, _| Bundle::read(&entry)).await?;
        let spec = bundle.map(|bundle| bundle.spec).unwrap_or_default();
        let [cpus, memory_nodes] = ["cpus", "mems"].map(|key| {
            let text = spec["linux"]["resources"]["cpu"][key].as_str().unwrap_or_default();
            id_set::parse(text).unwrap_or_default()
        });
        Ok(Cpuset { cpus, memory_nodes })
    }

    async fn set_cpuset(&self, id: &str, cpuset: &Cpuset) -> Result<(), RuntimeError> {
        let [cpus, memory_nodes] = [&cpuset.cpus, &cpuset.memory_nodes].map(id_set::format);
        self.update(id, &Resources { cpus, memory_nodes, ..Resources::default() }).await
    }
}
