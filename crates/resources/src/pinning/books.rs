//! What the CPU and memory managers have given out. No I/O.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Container, Pod};
use podwright_core::{id_set::IdSet, pod::PodExt};
use podwright_runtime::{Cpuset, LiveContainer};

use super::config::PinningConfig;
use crate::{Demand, NumaMask, Rejection, cpus::Cpus, memory::Memory, topology::TopologyManager};

#[derive(Clone, Debug)]
pub(super) struct Books {
    pub(super) cpus: Option<Cpus>,
    pub(super) memory: Option<Memory>,
    pub(super) topology: Arc<TopologyManager>,
}

impl Books {
    pub(super) fn new(PinningConfig { machine, cpus, memory, topology }: &PinningConfig) -> Self {
        Self {
            cpus: cpus.clone().map(|cpus| Cpus::new(cpus, machine)),
            memory: memory.as_ref().map(|memory| Memory::new(memory, machine)),
            topology: Arc::new(TopologyManager::new(*topology, machine)),
        }
    }

    pub(super) fn demands(&self, pod: &Pod, container: Option<&Container>) -> Vec<Demand> {
        let cpus = self.cpus.as_ref().and_then(|cpus| cpus.demand(pod, container));
        let memory = self.memory.as_ref().and_then(|memory| memory.demand(pod, container));
        // As for the kubelet, memory that is nowhere to be had is no matter of locality.
        let memory =
            memory.filter(|it| container.is_none() || self.topology.narrowest(&[it]).is_some());
        cpus.into_iter().chain(memory).collect()
    }

    pub(super) fn allocate(
        &mut self,
        pod: &Pod,
        container: &Container,
        affinity: Option<NumaMask>,
    ) -> Result<(), Rejection> {
        self.cpus.iter_mut().try_for_each(|cpus| cpus.allocate(pod, container, affinity))?;
        self.memory
            .iter_mut()
            .try_for_each(|it| it.allocate(pod, container, affinity, &self.topology))
    }

    /// Keeps what a running pod had, and gives it what it lacks as far as there is room.
    pub(super) fn restore(&mut self, pod: &Pod) -> Result<(), Rejection> {
        self.cpus.iter_mut().for_each(|cpus| cpus.confirm(pod));
        self.memory.iter_mut().for_each(|memory| memory.confirm(pod));
        let mut outcome = Ok(());
        for container in pod.all_containers() {
            let affinity = self.topology.best_effort(&self.demands(pod, Some(container)));
            if let Some(cpus) = &mut self.cpus {
                outcome = outcome.and(cpus.allocate(pod, container, affinity));
            }
            if let Some(memory) =
                self.memory.as_mut().filter(|it| !it.has_ended(pod, &container.name))
            {
                outcome = outcome.and(memory.allocate(pod, container, affinity, &self.topology));
            }
        }
        outcome
    }

    /// Whether the pod had anything.
    pub(super) fn release(&mut self, uid: &str) -> bool {
        self.cpus.as_mut().is_some_and(|cpus| cpus.release(uid))
            | self.memory.as_mut().is_some_and(|memory| memory.release(uid))
    }

    /// The UIDs of those that have anything, perhaps twice.
    pub(super) fn pods(&self) -> impl Iterator<Item = &String> {
        self.cpus.iter().flat_map(Cpus::pods).chain(self.memory.iter().flat_map(Memory::pods))
    }

    pub(super) fn exclusive(&self, uid: &str, name: &str) -> Option<&IdSet> {
        self.cpus.as_ref()?.exclusive(uid, name)
    }

    /// Tells the cpuset of a container, by its pod's UID and its name.
    pub(super) fn cpusets(&self) -> impl Fn(&str, &str) -> Cpuset {
        let shared = self.cpus.as_ref().map(Cpus::shared).unwrap_or_default();
        move |uid, name| {
            let nodes = self.memory.as_ref().and_then(|memory| memory.nodes(uid, name));
            Cpuset {
                cpus: self.exclusive(uid, name).unwrap_or(&shared).clone(),
                memory_nodes: nodes.unwrap_or_default().iter().collect(),
            }
        }
    }

    /// Takes the CPUs that only one pod runs on for its own, until its spec says otherwise.
    pub(super) fn recall_cpus(&mut self, running: &[(LiveContainer, Cpuset)]) {
        let Some(cpus) = &mut self.cpus else { return };
        let assignable = cpus.assignable();
        let confined = running.iter().filter(|(_, cpuset)| cpuset.cpus.is_subset(&assignable));
        for (container, cpuset) in confined.clone() {
            let mut others = confined.clone().filter(|it| it.0.pod_uid != container.pod_uid);
            if others.all(|(_, theirs)| theirs.cpus.is_disjoint(&cpuset.cpus)) {
                cpus.recall(&container.pod_uid, &container.name, cpuset.cpus.clone());
            }
        }
    }

    pub(super) fn recall_memory(&mut self, running: &[(LiveContainer, Cpuset)]) {
        let Some(memory) = &mut self.memory else { return };
        // A container that was let loose has all nodes, and must not displace the pinned ones.
        let mut running = Vec::from_iter(running);
        running.sort_by_key(|(_, cpuset)| cpuset.memory_nodes.len());
        for (container, cpuset) in running {
            let nodes = cpuset.memory_nodes.iter().copied().collect();
            memory.recall(&container.pod_uid, &container.name, nodes, Default::default());
        }
    }
}
