//! Reads and changes the cpusets of containers.

use podwright_core::id_set;
use podwright_runtime::{Cpuset, Cpusets, LiveContainer, RuntimeError, async_trait};

use crate::{
    client::{Client, found},
    cri::{self, ContainerState},
    labels, observe,
};

#[async_trait]
impl Cpusets for Client {
    async fn live_containers(&self) -> Result<Vec<LiveContainer>, RuntimeError> {
        let (sandboxes, containers) = observe::list(self, None).await?;
        let live = |container: cri::Container| {
            let is_running = match container.state() {
                ContainerState::ContainerRunning => true,
                ContainerState::ContainerCreated => false,
                ContainerState::ContainerExited | ContainerState::ContainerUnknown => return None,
            };
            let sandbox = sandboxes.iter().find(|it| it.id == container.pod_sandbox_id)?;
            let pod_uid = sandbox.labels.get(labels::POD_UID)?.clone();
            let name = container.metadata?.name;
            Some(LiveContainer { id: container.id, pod_uid, name, is_running })
        };
        Ok(containers.into_iter().filter_map(live).collect())
    }

    async fn cpuset(&self, id: &str) -> Result<Cpuset, RuntimeError> {
        let reply = observe::container_status(self, id, false).await?;
        let resources = reply.and_then(|it| it.status?.resources?.linux).unwrap_or_default();
        Ok(Cpuset {
            cpus: id_set::parse(&resources.cpuset_cpus).unwrap_or_default(),
            memory_nodes: id_set::parse(&resources.cpuset_mems).unwrap_or_default(),
        })
    }

    async fn set_cpuset(&self, id: &str, cpuset: &Cpuset) -> Result<(), RuntimeError> {
        let linux = Some(cri::LinuxContainerResources {
            cpuset_cpus: id_set::format(&cpuset.cpus),
            cpuset_mems: id_set::format(&cpuset.memory_nodes),
            ..Default::default()
        });
        let request = cri::UpdateContainerResourcesRequest { container_id: id.into(), linux };
        found(self.update_container_resources(request).await)?;
        Ok(())
    }
}
