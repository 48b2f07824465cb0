//! Moving containers between CPUs while they run.

use async_trait::async_trait;
use podwright_core::id_set::IdSet;

use crate::{Allocation, RuntimeError};

/// A runtime that confines containers to their [`Allocation`]'s CPUs and NUMA nodes.
#[async_trait]
pub trait Cpusets: Sync {
    /// The containers of all pods that are created or running.
    async fn live_containers(&self) -> Result<Vec<LiveContainer>, RuntimeError>;

    /// What a container is confined to. It is empty if the runtime cannot tell.
    async fn cpuset(&self, id: &str) -> Result<Cpuset, RuntimeError>;

    /// Changes the parts that are not empty, and nothing else of the container. The change may be
    /// lost if the container is being started.
    async fn set_cpuset(&self, id: &str, cpuset: &Cpuset) -> Result<(), RuntimeError>;
}

/// Where a container may run. An empty part sets no bound.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cpuset {
    /// `cpuset.cpus`.
    pub cpus: IdSet,
    /// `cpuset.mems`.
    pub memory_nodes: IdSet,
}

/// One of [`Cpusets::live_containers`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LiveContainer {
    /// The runtime's ID for it.
    pub id: String,
    /// Its pod's UID.
    pub pod_uid: String,
    /// Its name in the pod.
    pub name: String,
    /// If not, a start of it may be under way.
    pub is_running: bool,
}

impl Allocation {
    /// Its CPUs and memory nodes.
    pub fn cpuset(&self) -> Cpuset {
        Cpuset { cpus: self.cpus.clone(), memory_nodes: self.memory_nodes.clone() }
    }
}
