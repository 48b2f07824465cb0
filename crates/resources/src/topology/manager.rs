//! The topology manager: one set of NUMA nodes for all that a container or a pod is given.

use k8s_openapi::api::core::v1::Pod;
use podwright_core::pod::PodExt;
use podwright_host::topology::Topology;

use super::{
    demand::{Demand, NumaMask},
    search::{least_width, narrowest},
};
use crate::{Allocator, Rejection};

/// `topologyManagerPolicy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TopologyPolicy {
    /// Each kind of resource is chosen without regard to the others.
    #[default]
    None,
    /// They come from as few NUMA nodes as have room.
    BestEffort,
    /// A pod is rejected unless each would need just as many nodes on an empty machine.
    Restricted,
    /// A pod is rejected unless one node has room.
    SingleNumaNode,
}

/// `topologyManagerScope`: what is aligned together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TopologyScope {
    /// The resources of each container.
    #[default]
    Container,
    /// The resources of all of a pod's containers.
    Pod,
}

/// The topology manager's settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopologyConfig {
    /// How hard resources are aligned.
    pub policy: TopologyPolicy,
    /// Which resources are aligned together.
    pub scope: TopologyScope,
    /// `prefer-closest-numa-nodes`.
    pub prefers_closest: bool,
}

#[derive(Debug, Default)]
pub(crate) struct TopologyManager {
    config: TopologyConfig,
    nodes: NumaMask,
    distances: Option<Vec<Vec<u32>>>,
}

impl TopologyManager {
    pub(crate) fn new(config: TopologyConfig, topology: &Topology) -> Self {
        let nodes: NumaMask = topology.nodes.iter().map(|node| node.id).collect();
        let distances = config.prefers_closest.then(|| {
            let size = nodes.iter().last().map_or(0, |highest| highest as usize + 1);
            let mut distances = vec![vec![0; size]; size];
            for (from, node) in nodes.iter().zip(&topology.nodes) {
                for (to, distance) in nodes.iter().zip(&node.distances) {
                    distances[from as usize][to as usize] = *distance;
                }
            }
            distances
        });
        Self { config, nodes, distances }
    }

    /// Has each allocator choose each container's part, on the NUMA nodes that suit them all.
    pub(crate) fn allocate(
        &self,
        allocators: &mut [Box<dyn Allocator>],
        pod: &Pod,
    ) -> Result<(), Rejection> {
        let align = |allocators: &[Box<dyn Allocator>], container| {
            if self.config.policy == TopologyPolicy::None {
                return Ok(None);
            }
            let demands = allocators.iter().flat_map(|it| it.demands(pod, container));
            self.align(&Vec::from_iter(demands))
        };
        let of_pod = match self.config.scope {
            TopologyScope::Pod => Some(align(allocators, None)?),
            TopologyScope::Container => None,
        };
        for container in pod.all_containers() {
            let affinity = of_pod.map_or_else(|| align(allocators, Some(container)), Ok)?;
            allocators.iter_mut().try_for_each(|it| it.allocate(pod, container, affinity))?;
        }
        Ok(())
    }

    /// The nodes to take from, if the policy admits the demands. `None` leaves the choice open.
    pub(super) fn align(&self, demands: &[Demand]) -> Result<Option<NumaMask>, Rejection> {
        let is_single = match self.config.policy {
            TopologyPolicy::SingleNumaNode if !demands.is_empty() => true,
            TopologyPolicy::Restricted if !demands.is_empty() => false,
            _ => return Ok(self.best_effort(demands)),
        };
        let is_preferred = |nodes: &NumaMask| match is_single {
            true => nodes.len() == 1,
            false => demands.iter().all(|it| least_width(self.nodes, it) == nodes.len()),
        };
        self.narrowest(&Vec::from_iter(demands)).filter(is_preferred).map(Some).ok_or_else(|| {
            let message = "Resources cannot be allocated with Topology locality";
            Rejection::new("TopologyAffinityError", message)
        })
    }

    /// The same, with no rejection.
    pub(crate) fn best_effort(&self, demands: &[Demand]) -> Option<NumaMask> {
        if self.config.policy == TopologyPolicy::None {
            return None;
        }
        // Memory may be unable to follow, which is no reason to part CPUs from devices.
        let others = || Vec::from_iter(demands.iter().filter(|demand| demand.groups.is_empty()));
        self.narrowest(&Vec::from_iter(demands)).or_else(|| self.narrowest(&others()))
    }

    /// The fewest nodes that meet the demands, if there are any demands.
    pub(crate) fn narrowest(&self, demands: &[&Demand]) -> Option<NumaMask> {
        demands.first().and_then(|_| narrowest(self.nodes, demands, self.distances.as_deref()))
    }
}
