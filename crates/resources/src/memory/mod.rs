//! The memory manager's static policy: the NUMA nodes that guarantee each container's memory.
//!
//! The kernel takes a container's pages from any of its nodes. So that the books stay true, two
//! containers therefore have either the same nodes or none in common.

mod checkpoint;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, Pod};
use podwright_core::{
    huge_pages::resource_name,
    pod::PodExt,
    resources::{listed, peak, requests},
};
use podwright_host::topology::{NumaNode, Topology};

pub(crate) use self::checkpoint::MemoryCheckpoint;
use self::checkpoint::{Block, NodeState, Table};
use crate::{
    AssignedMemory, Demand, Need, NumaMask, Pool, Rejection,
    pinnable::{ended_before, is_pinnable},
    topology::TopologyManager,
};

const POLICY: &str = "Static";
const MEMORY: &str = "memory";

/// The settings of `memoryManagerPolicy: Static`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryConfig {
    /// The bytes that are guaranteed to no pod, by NUMA node.
    pub reserved: BTreeMap<u32, u64>,
}

/// Bytes by resource name.
type Sizes = BTreeMap<String, u64>;

#[derive(Clone, Debug)]
struct Share {
    nodes: NumaMask,
    /// For an init container, less what later containers use again.
    sizes: Sizes,
}

#[derive(Clone, Debug)]
pub(crate) struct Memory {
    /// With nothing assigned.
    machine: BTreeMap<u32, NodeState>,
    /// By pod UID and container name.
    held: BTreeMap<String, BTreeMap<String, Share>>,
}

impl Memory {
    pub(crate) fn new(config: &MemoryConfig, topology: &Topology) -> Self {
        let node = |node: &NumaNode| {
            (node.id, empty_node(node, config.reserved.get(&node.id).copied().unwrap_or(0)))
        };
        Self { machine: topology.nodes.iter().map(node).collect(), held: BTreeMap::new() }
    }

    /// What one container is to be guaranteed or, for `None`, the pod at its peak.
    pub(crate) fn wanted(pod: &Pod, container: Option<&Container>) -> Sizes {
        let size = |resource: &String| {
            let of = |container: &Container| listed(requests(container), resource);
            let size = container.map_or_else(|| peak(pod, &of), of);
            (size > 0).then(|| (resource.clone(), size.try_into().unwrap_or(u64::MAX)))
        };
        let names = pod.all_containers().filter_map(requests).flat_map(BTreeMap::keys);
        let names = names.filter(|name| *name == MEMORY || name.starts_with("hugepages-"));
        if is_pinnable(pod) { names.filter_map(size).collect() } else { Sizes::new() }
    }

    fn share(&self, uid: &str, name: &str) -> Option<&Share> {
        self.held.get(uid)?.get(name)
    }

    fn shares(&self) -> impl Iterator<Item = &Share> {
        self.held.values().flat_map(BTreeMap::values)
    }

    pub(crate) fn nodes(&self, uid: &str, name: &str) -> Option<NumaMask> {
        self.share(uid, name).map(|share| share.nodes)
    }

    /// As in the kubelet's books, a share fills its nodes in ascending order.
    fn machine_state(&self) -> BTreeMap<u32, NodeState> {
        let mut machine = self.machine.clone();
        for share in self.shares() {
            for (resource, mut size) in share.sizes.iter().map(|(name, size)| (name, *size)) {
                for (_, node) in machine.iter_mut().filter(|(id, _)| share.nodes.contains(**id)) {
                    node.number_of_assignments += 1;
                    node.cells = share.nodes.iter().collect();
                    if let Some(table) = node.memory_map.get_mut(resource) {
                        let taken = size.min(table.free);
                        (table.free, table.reserved) = (table.free - taken, table.reserved + taken);
                        size -= taken;
                    }
                }
            }
        }
        machine
    }

    pub(crate) fn demand(&self, pod: &Pod, container: Option<&Container>) -> Option<Demand> {
        if let Some(nodes) = container.and_then(|it| self.nodes(pod.uid(), &it.name)) {
            return Some(Demand::at(nodes));
        }
        let wanted = Some(Self::wanted(pod, container)).filter(|sizes| !sizes.is_empty())?;
        let ended = container.into_iter().flat_map(|it| ended_before(pod, &it.name));
        let reusable = Vec::from_iter(ended.filter_map(|it| self.share(pod.uid(), &it.name)));
        let machine = self.machine_state();
        let need = |(resource, amount): (String, u64)| {
            let own = machine.iter().filter_map(|(id, node)| {
                let Table { allocatable: total, free, .. } = *node.memory_map.get(&resource)?;
                Some(Pool { nodes: NumaMask::of(*id), total, free })
            });
            let reused = reusable.iter().filter_map(|Share { nodes, sizes }| {
                Some(Pool { nodes: *nodes, total: 0, free: *sizes.get(&resource)? })
            });
            Need { amount, pools: own.chain(reused).collect() }
        };
        let needs = wanted.into_iter().map(need).collect();
        Some(Demand { needs, groups: self.groups(), ..Demand::default() })
    }

    fn groups(&self) -> Vec<NumaMask> {
        let mut groups = Vec::from_iter(self.shares().map(|share| share.nodes));
        groups.sort_unstable();
        groups.dedup();
        groups
    }

    /// Does nothing for a container that has its memory already.
    pub(crate) fn allocate(
        &mut self,
        pod: &Pod,
        container: &Container,
        affinity: Option<NumaMask>,
        topology: &TopologyManager,
    ) -> Result<(), Rejection> {
        let is_new = self.share(pod.uid(), &container.name).is_none();
        let Some(demand) = self.demand(pod, Some(container)).filter(|_| is_new) else {
            return Ok(());
        };
        let around = Demand::at(affinity.unwrap_or_default());
        let nodes =
            topology.narrowest(&[&demand, &around]).or_else(|| topology.narrowest(&[&demand]));
        let nodes = nodes.ok_or_else(|| {
            Rejection::unexpected(
                "[memorymanager] failed to get the default NUMA affinity, \
                 no NUMA nodes with enough memory is available",
            )
        })?;
        self.place(pod, container, nodes);
        Ok(())
    }

    fn place(&mut self, pod: &Pod, container: &Container, nodes: NumaMask) {
        let sizes = Self::wanted(pod, Some(container));
        if sizes.is_empty() {
            return;
        }
        let (shares, mut lacking) = (self.held.entry(pod.uid().into()).or_default(), sizes.clone());
        for ended in ended_before(pod, &container.name) {
            let share = shares.get_mut(&ended.name).filter(|share| share.nodes == nodes);
            for (resource, size) in share.into_iter().flat_map(|share| &mut share.sizes) {
                let Some(lacking) = lacking.get_mut(resource) else { continue };
                let reused = (*size).min(*lacking);
                (*size, *lacking) = (*size - reused, *lacking - reused);
            }
        }
        shares.insert(container.name.clone(), Share { nodes, sizes });
    }

    /// Frees what the init containers before this one needed beyond the rest.
    pub(crate) fn release_ended(&mut self, pod: &Pod, name: &str) {
        if let Some(shares) = self.held.get_mut(pod.uid()).filter(|it| it.contains_key(name)) {
            ended_before(pod, name).for_each(|ended| drop(shares.remove(&ended.name)));
        }
    }

    /// Whether [`release_ended`](Self::release_ended) may be why this container has no share.
    pub(crate) fn has_ended(&self, pod: &Pod, name: &str) -> bool {
        let mut names = self.held.get(pod.uid()).into_iter().flat_map(BTreeMap::keys);
        names.any(|later| ended_before(pod, later).any(|ended| ended.name == name))
    }

    /// Whether the pod had any.
    pub(crate) fn release(&mut self, uid: &str) -> bool {
        self.held.remove(uid).is_some()
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = &String> {
        self.held.keys()
    }

    /// Notes what a container had under an earlier agent, unless no container may have that now.
    /// Without `sizes`, it only keeps others from straddling the nodes until it is confirmed.
    pub(crate) fn recall(&mut self, uid: &str, name: &str, nodes: NumaMask, mut sizes: Sizes) {
        sizes.entry(MEMORY.into()).or_default();
        let exists = |id| {
            let has_all =
                |it: &NodeState| sizes.keys().all(|name| it.memory_map.contains_key(name));
            self.machine.get(&id).is_some_and(has_all)
        };
        let rule = Demand { groups: self.groups(), ..Demand::default() };
        if !nodes.is_empty() && nodes.iter().all(exists) && rule.allows(nodes) {
            self.held.entry(uid.into()).or_default().insert(name.into(), Share { nodes, sizes });
        }
    }

    /// Keeps the nodes that were recalled for a pod, with the sizes of its spec.
    pub(crate) fn confirm(&mut self, pod: &Pod) {
        let recalled = self.held.remove(pod.uid()).unwrap_or_default();
        for container in pod.all_containers() {
            if let Some(share) = recalled.get(&container.name) {
                self.place(pod, container, share.nodes);
            }
        }
    }

    pub(crate) fn assigned(&self, uid: &str, name: &str) -> impl Iterator<Item = AssignedMemory> {
        self.share(uid, name).into_iter().flat_map(|Share { nodes, sizes }| {
            sizes.iter().map(|(resource, bytes)| assigned(resource, *bytes, *nodes))
        })
    }

    pub(crate) fn allocatable(&self) -> impl Iterator<Item = AssignedMemory> {
        self.machine.iter().flat_map(|(id, node)| {
            let tables = node.memory_map.iter().filter(|(_, table)| table.allocatable > 0);
            tables.map(|(resource, table)| assigned(resource, table.allocatable, NumaMask::of(*id)))
        })
    }

    pub(crate) fn load(&mut self, checkpoint: &MemoryCheckpoint) {
        for (uid, containers) in &checkpoint.entries {
            for (name, blocks) in containers {
                let nodes = blocks.iter().flat_map(|block| &block.numa_affinity).copied().collect();
                let sizes = blocks.iter().map(|block| (block.resource.clone(), block.size));
                self.recall(uid, name, nodes, sizes.collect());
            }
        }
    }

    pub(crate) fn checkpoint(&self) -> MemoryCheckpoint {
        let entry = |(name, share): (&String, &Share)| {
            let block = |(resource, size): (&String, &u64)| Block {
                numa_affinity: share.nodes.iter().collect(),
                resource: resource.clone(),
                size: *size,
            };
            (name.clone(), share.sizes.iter().map(block).collect())
        };
        let pods =
            self.held.iter().map(|(uid, pod)| (uid.clone(), pod.iter().map(entry).collect()));
        MemoryCheckpoint {
            policy_name: POLICY.into(),
            machine_state: self.machine_state(),
            entries: pods.collect(),
            checksum: 0,
        }
    }
}

fn assigned(resource: &str, bytes: u64, nodes: NumaMask) -> AssignedMemory {
    AssignedMemory { resource: resource.into(), bytes, numa_nodes: nodes.iter().collect() }
}

fn empty_node(node: &NumaNode, reserved: u64) -> NodeState {
    let table = |total, system_reserved, allocatable| Table {
        total,
        system_reserved,
        allocatable,
        reserved: 0,
        free: allocatable,
    };
    let (mut memory_map, mut left) = (BTreeMap::new(), node.memory.saturating_sub(reserved));
    for (page, count) in &node.huge_pages {
        let total = page.saturating_mul(*count);
        memory_map.insert(resource_name(page.cast_signed()), table(total, 0, total));
        left = left.saturating_sub(total);
    }
    memory_map.insert(MEMORY.into(), table(node.memory, reserved, left));
    NodeState { number_of_assignments: 0, memory_map, cells: vec![node.id] }
}
