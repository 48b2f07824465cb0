//! The pod-resources socket, which tells exporters and network plugins what each container has.

use std::{convert::Infallible, fs, io, os::unix::fs::MetadataExt, path::Path, sync::Arc};

use k8s_openapi::api::core::v1::{Container, Pod};
use pod_manager::{
    PodSnapshot, Pods,
    resources::{Allocators, Assigned, AssignedDevice, AssignedMemory, ClaimedDevice},
};
use podwright_core::{
    file::at,
    id_set::IdSet,
    pod::{PodExt, is_sidecar},
    status::is_finished,
};
use podwright_grpc::{Call, Replies, Status, unary};
use podwright_plugins::pod_resources::*;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};
use tokio::net::UnixListener;

/// The time of last modification that tells our socket from a kubelet's.
const MARK: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// Serves `v1.PodResourcesLister`. It checks nobody: the permissions of its folder must.
pub struct PodResourcesServer {
    pods: Pods,
    allocators: Allocators,
}

impl PodResourcesServer {
    /// A server for a manager's pods and allocators.
    pub fn new(pods: Pods, allocators: Allocators) -> Self {
        Self { pods, allocators }
    }

    /// Opens the socket where a kubelet has it, in the place of any that is there. It blocks.
    ///
    /// # Errors
    /// If the socket or its folder cannot be made.
    pub fn listen(root_dir: &Path) -> io::Result<UnixListener> {
        let socket = root_dir.join(SOCKET);
        // It is marked before it gets its name, so a kill leaves none that passes for a kubelet's.
        let draft = socket.with_file_name(".draft");
        let listener = podwright_grpc::listen(&draft)?;
        let times = Timestamps { last_access: MARK, last_modification: MARK };
        utimensat(CWD, &draft, &times, AtFlags::empty()).map_err(|it| at(&draft)(it.into()))?;
        fs::rename(&draft, &socket).map_err(at(&socket))?;
        Ok(listener)
    }

    /// Whether the socket is one that [`listen`](Self::listen) made. Each start of a kubelet
    /// replaces it. It blocks.
    pub fn has_own_socket(root_dir: &Path) -> bool {
        fs::metadata(root_dir.join(SOCKET)).is_ok_and(|it| it.mtime() == MARK.tv_sec)
    }

    /// Serves for ever. Dropping the future closes all connections.
    pub async fn serve(self, listener: UnixListener) -> Infallible {
        let server = Arc::new(self);
        podwright_grpc::serve(listener, move |call| server.clone().answer(call)).await
    }

    async fn answer(self: Arc<Self>, call: Call) -> Result<Replies, Status> {
        match call.path() {
            path if path == LIST.path => unary(&call, async |()| Ok(self.list())).await,
            path if path == GET.path => unary(&call, async |request| self.get(&request)).await,
            path if path == GET_ALLOCATABLE.path => {
                unary(&call, async |()| Ok(allocatable(self.allocators.allocatable()))).await
            }
            _ => Err(call.unimplemented()),
        }
    }

    fn list(&self) -> ListPodResourcesResponse {
        let is_active = |it: &PodSnapshot| !is_finished(&it.status);
        let active = self.pods.list().into_iter().map(|pod| pod.snapshot()).filter(is_active);
        ListPodResourcesResponse {
            pod_resources: active.map(|it| self.describe(&it.pod)).collect(),
        }
    }

    fn get(&self, request: &GetPodResourcesRequest) -> Result<GetPodResourcesResponse, Status> {
        let GetPodResourcesRequest { pod_name, pod_namespace } = request;
        let missing = || format!("pod {pod_name:.253} in namespace {pod_namespace:.63} not found");
        let pod =
            self.pods.find(pod_namespace, pod_name).ok_or_else(|| Status::unknown(missing()))?;
        Ok(GetPodResourcesResponse { pod_resources: Some(self.describe(&pod.snapshot().pod)) })
    }

    /// Init containers are left out, since they pass on what they had.
    fn describe(&self, pod: &Pod) -> PodResources {
        let sidecars = pod.init_containers().iter().filter(|container| is_sidecar(container));
        let describe = |Container { name, .. }: &Container| {
            container(name, pod.namespace(), self.allocators.assigned(pod, name))
        };
        PodResources {
            name: pod.name().into(),
            namespace: pod.namespace().into(),
            containers: sidecars.chain(&pod.spec().containers).map(describe).collect(),
        }
    }
}

fn container(name: &str, namespace: &str, mut assigned: Assigned) -> ContainerResources {
    let claimed = std::mem::take(&mut assigned.claimed);
    let claim = |devices: &[ClaimedDevice]| DynamicResource {
        claim_name: devices[0].claim.clone(),
        claim_namespace: namespace.into(),
        claim_resources: devices.iter().map(claim_resource).collect(),
    };
    let dynamic_resources = claimed.chunk_by(|a, b| a.claim == b.claim).map(claim).collect();
    let AllocatableResourcesResponse { devices, cpu_ids, memory } = allocatable(assigned);
    ContainerResources { name: name.into(), devices, cpu_ids, memory, dynamic_resources }
}

fn claim_resource(device: &ClaimedDevice) -> ClaimResource {
    ClaimResource {
        cdi_devices: device.cdi_names.iter().cloned().map(|name| CdiDevice { name }).collect(),
        driver_name: device.driver.clone(),
        pool_name: device.pool.clone(),
        device_name: device.device.clone(),
    }
}

fn allocatable(Assigned { cpus, memory, devices, .. }: Assigned) -> AllocatableResourcesResponse {
    let block = |AssignedMemory { resource, bytes, numa_nodes }| ContainerMemory {
        memory_type: resource,
        size: bytes,
        topology: topology(numa_nodes),
    };
    AllocatableResourcesResponse {
        devices: devices.into_iter().flat_map(entries).collect(),
        cpu_ids: cpus.into_iter().map(i64::from).collect(),
        memory: memory.into_iter().map(block).collect(),
    }
}

/// As from a kubelet, a device has an entry of its own for each of its NUMA nodes.
fn entries(
    AssignedDevice { resource, id, numa_nodes, .. }: AssignedDevice,
) -> Vec<ContainerDevices> {
    let entry = |topology| ContainerDevices {
        resource_name: resource.clone(),
        device_ids: vec![id.clone()],
        topology,
    };
    match numa_nodes.is_empty() {
        true => vec![entry(None)],
        false => numa_nodes.into_iter().map(|node| entry(topology([node].into()))).collect(),
    }
}

fn topology(nodes: IdSet) -> Option<TopologyInfo> {
    let nodes = Vec::from_iter(nodes.into_iter().map(|id| NumaNode { id: id.into() }));
    (!nodes.is_empty()).then_some(TopologyInfo { nodes })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_memory_and_claims_are_shown_beside_devices() {
        let mut assigned = Assigned::default();
        assigned.cpus = [2, 3].into();
        assigned.memory =
            vec![AssignedMemory { resource: "memory".into(), bytes: 8, numa_nodes: [0, 1].into() }];
        assigned.devices = vec![AssignedDevice { numa_nodes: [0, 1].into(), ..Default::default() }];
        assigned.claimed = Vec::from_iter(
            ["a", "a", "b"]
                .map(|claim| ClaimedDevice { claim: claim.into(), ..Default::default() }),
        );

        let shown = container("main", "shop", assigned);
        assert_eq!(shown.cpu_ids, [2, 3]);
        assert!(shown.memory[0].size == 8 && shown.memory[0].topology == topology([0, 1].into()));
        assert!(
            shown
                .devices
                .iter()
                .map(|it| it.topology.clone())
                .eq([0, 1].map(|node| topology([node].into())))
        );
        let claims = shown
            .dynamic_resources
            .iter()
            .map(|it| (&*it.claim_namespace, &*it.claim_name, it.claim_resources.len()));
        assert_eq!(Vec::from_iter(claims), [("shop", "a", 2), ("shop", "b", 1)]);
    }
}
