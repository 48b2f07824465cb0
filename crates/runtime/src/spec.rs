//! What a runtime is asked to run: the pod's own words, and all that the manager resolved for it.

use std::{collections::BTreeMap, fmt, path::PathBuf, sync::Arc};

use k8s_openapi::api::core::v1::{Container, Pod, SecurityContext};
use podwright_core::{Source, id_set::IdSet};

use super::Image;

/// A sandbox to start.
#[derive(Clone, Debug)]
pub struct SandboxSpec {
    /// The pod. Its namespaces, ports, sysctls and security context are the runtime's to honour.
    pub pod: Arc<Pod>,
    /// Where the pod came from, to be reported in the inventory.
    pub source: Source,
    /// Counts the pod's sandboxes from 0.
    pub attempt: u32,
    /// `Guaranteed`, `Burstable` or `BestEffort`.
    pub qos_class: &'static str,
    /// The pod's host name. Empty on the host's network.
    pub hostname: String,
    /// The pod's resolver settings.
    pub dns: Dns,
    /// The folder for its containers' logs, which exists.
    pub log_dir: PathBuf,
    /// The handler of its RuntimeClass. Empty for the default.
    pub handler: String,
    /// The containers that have CPUs to themselves. Neither they nor the pod get a CPU quota.
    pub unthrottled: Vec<String>,
    /// For `hostUsers: false`, the pod's users and groups.
    pub user_namespace: Option<IdRange>,
}

/// The node's user and group IDs that stand for a pod's, from 0 up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdRange {
    /// The one that stands for the pod's root.
    pub host_id: u32,
    /// How many there are.
    pub length: u32,
}

/// The contents of a `resolv.conf`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dns {
    /// Name servers.
    pub servers: Vec<String>,
    /// Search domains.
    pub searches: Vec<String>,
    /// Options, such as `ndots:5`.
    pub options: Vec<String>,
}

/// A container to create. It has no `Debug`, since its environment may hold secrets.
#[derive(Clone)]
pub struct ContainerSpec {
    /// The container as the pod has it. Its resources, terminal settings and working directory are
    /// the runtime's to honour.
    pub container: Container,
    /// The ID of the sandbox to run it in.
    pub sandbox_id: String,
    /// Counts the container's runs from 0. It is the restart count.
    pub attempt: u32,
    /// How many short runs came right before this one. The runtime keeps it, so that a crash
    /// loop's back-off outlives the agent.
    pub crash_streak: u32,
    /// How often a restart rule has restarted all of the pod's containers.
    pub round: u32,
    /// The image.
    pub image: Image,
    /// The command and its arguments, expanded. Either may be empty, which leaves the image's.
    pub command: Vec<String>,
    /// See `command`.
    pub args: Vec<String>,
    /// The environment, each name once.
    pub env: Vec<(String, String)>,
    /// The volumes, `/etc/hosts` and the termination log.
    pub mounts: Vec<Mount>,
    /// The container's security context, with the pod's filling its gaps.
    pub security: SecurityContext,
    /// The log file, relative to the sandbox's `log_dir`.
    pub log_path: PathBuf,
    /// The file on the node that is mounted at `terminationMessagePath`.
    pub termination_log: Option<PathBuf>,
    /// For an ephemeral container, the ID of the container whose processes it should see.
    pub target: Option<String>,
    /// The devices, CPUs and memory nodes that it has been given.
    pub allocation: Allocation,
}

impl ContainerSpec {
    /// For its run's [`volume_images`](crate::Run::volume_images).
    pub fn volume_images(&self) -> BTreeMap<String, String> {
        let images = self.mounts.iter().filter_map(|mount| mount.image.as_ref());
        images.map(|image| (image.reference.clone(), image.id.clone())).collect()
    }
}

/// What the node's allocators have given a container, besides variables and mounts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    /// Device files of the node.
    pub devices: Vec<Device>,
    /// Devices that the runtime looks up by their CDI names.
    pub cdi_devices: Vec<String>,
    /// Those of them that a runtime without CDI may pass over, since `devices` stand in for them.
    pub optional_cdi_devices: Vec<String>,
    /// For the runtime and its hooks.
    pub annotations: BTreeMap<String, String>,
    /// The CPUs that it may run on. Empty for all.
    pub cpus: IdSet,
    /// The NUMA nodes that it may take memory from. Empty for all.
    pub memory_nodes: IdSet,
}

/// A device file of the node, shown in a container.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Device {
    /// The path on the node.
    pub host_path: PathBuf,
    /// The path in the container.
    pub container_path: String,
    /// Any of `r`, `w` and `m`, as for the devices cgroup.
    pub permissions: String,
}

/// A file or folder of the node, shown in a container.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mount {
    /// The path on the node.
    pub host_path: PathBuf,
    /// The absolute path in the container.
    pub container_path: String,
    /// Whether the container may only read it.
    pub read_only: bool,
    /// Whether mounts below it must be read-only too.
    pub recursive_read_only: bool,
    /// Whether the runtime should give it the container's SELinux label.
    pub selinux_relabel: bool,
    /// Which way later mounts below it are seen.
    pub propagation: Propagation,
    /// For an image volume, what is shown in place of `host_path`.
    pub image: Option<ImageMount>,
}

/// An image's files, or some of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ImageMount {
    /// The name that the pod gives the image.
    pub reference: String,
    /// The ID of the [`Image`].
    pub id: String,
    /// What of it is shown. Empty for all.
    pub sub_path: PathBuf,
}

/// A `mountPropagation`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Propagation {
    /// Neither way.
    #[default]
    None,
    /// The container sees the node's mounts.
    HostToContainer,
    /// Both ways.
    Bidirectional,
}

/// A login to a registry.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Credentials {
    /// The user's name.
    pub username: String,
    /// The password.
    pub password: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}
