//! Which particular devices, CPUs and memory a container has.

use podwright_core::id_set::IdSet;

/// What one container has been given, or what the node has to give.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Assigned {
    /// The CPUs that it has to itself.
    pub cpus: IdSet,
    /// Memory and huge pages that are tied to NUMA nodes.
    pub memory: Vec<AssignedMemory>,
    /// From device plugins.
    pub devices: Vec<AssignedDevice>,
    /// From resource claims.
    pub claimed: Vec<ClaimedDevice>,
}

/// An amount of one kind of memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AssignedMemory {
    /// `memory`, or a name such as `hugepages-2Mi`.
    pub resource: String,
    /// How much.
    pub bytes: u64,
    /// Where.
    pub numa_nodes: IdSet,
}

/// One device of a device plugin.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AssignedDevice {
    /// Its extended resource, such as `nvidia.com/gpu`.
    pub resource: String,
    /// The plugin's name for it.
    pub id: String,
    /// Empty if the plugin does not say.
    pub numa_nodes: IdSet,
    /// `None` if that is not known.
    pub is_healthy: Option<bool>,
}

/// One device of a resource claim.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClaimedDevice {
    /// The ResourceClaim's name. It is in the pod's namespace.
    pub claim: String,
    /// The DRA driver.
    pub driver: String,
    /// The driver's pool.
    pub pool: String,
    /// Its name in the pool.
    pub device: String,
    /// Its names for the runtime.
    pub cdi_names: Vec<String>,
    /// Tells apart the shares of a device that several claims use.
    pub share_id: Option<String>,
    /// How the container's spec asks for it, each as `CLAIM` or `CLAIM/REQUEST`.
    pub references: Vec<String>,
    /// What the driver says of its health.
    pub message: String,
    /// `None` if that is not known.
    pub is_healthy: Option<bool>,
}
