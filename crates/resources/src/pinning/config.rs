//! The settings of [`Pinning`](super::Pinning).

use podwright_host::topology::Topology;

use crate::{CpuConfig, MemoryConfig, TopologyConfig};

/// The settings of the CPU, memory and topology managers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PinningConfig {
    /// The machine. The numbers of its NUMA nodes are below 64.
    pub machine: Topology,
    /// With `None`, all containers share all CPUs.
    pub cpus: Option<CpuConfig>,
    /// With `None`, memory comes from any NUMA node.
    pub memory: Option<MemoryConfig>,
    /// How CPUs, memory and devices are kept together.
    pub topology: TopologyConfig,
}
