//! What a pod uses.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use podwright_core::usage::{FsUsage, Memory};
use podwright_host::{Cgroup, Disk};

use crate::{
    PodSnapshot,
    runtime::{ContainerUsage, RunState},
};

/// What a pod uses.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PodUsage {
    /// The pod.
    pub snapshot: PodSnapshot,
    /// The cgroup that holds all of it, if the runtime has one.
    pub cgroup: Option<Cgroup>,
    /// Of its cgroup, or else of its containers together.
    pub cpu_time: Option<Duration>,
    /// Likewise.
    pub memory: Option<Memory>,
    /// How many process IDs it holds.
    pub processes: Option<u64>,
    /// Its running containers.
    pub containers: Vec<RunUsage>,
    /// Its volumes, but for host paths.
    pub volumes: Vec<VolumeUsage>,
    /// The logs of all its containers.
    pub logs: FsUsage,
    /// The node's files that its containers can write: termination logs, `/etc/hosts` and its like.
    pub node_files: FsUsage,
    /// Whether `volumes` and `logs` were measured. A walk over very many files is given up.
    pub(crate) is_walked: bool,
}

impl PodUsage {
    /// Nothing is measured yet. Of its running containers it has those that `usage_of` knows by ID.
    pub(super) fn new(
        snapshot: PodSnapshot,
        usage_of: impl Fn(&str) -> Option<ContainerUsage>,
    ) -> Self {
        let running = snapshot.observed.runs.iter().filter(|run| run.state == RunState::Running);
        let containers = Vec::from_iter(running.filter_map(|run| {
            let (name, usage) = (run.name.clone(), usage_of(&run.id)?);
            let (logs, termination_logs) = Default::default();
            Some(RunUsage { name, started_at: run.started_at, usage, logs, termination_logs })
        }));
        Self {
            snapshot,
            cgroup: None,
            cpu_time: None,
            memory: None,
            processes: None,
            containers,
            volumes: Vec::new(),
            logs: FsUsage::default(),
            node_files: FsUsage::default(),
            is_walked: false,
        }
    }

    /// Blocks. The cgroup of each of its running containers, in their order.
    pub fn container_cgroups(&self) -> Vec<Option<Cgroup>> {
        let children = self.cgroup.as_ref().map(Cgroup::children).unwrap_or_default();
        let find = |run: &RunUsage| children.iter().find(|it| it.is_of_container(&run.usage.id));
        self.containers.iter().map(|run| find(run).map(Cgroup::with_limits)).collect()
    }

    /// The writable layers of its running containers.
    pub(crate) fn layers(&self) -> FsUsage {
        self.containers.iter().filter_map(|container| container.usage.layer).sum()
    }

    /// All that counts against its limit of `ephemeral-storage`.
    pub fn ephemeral_storage(&self) -> FsUsage {
        self.layers() + self.outside_layers()
    }

    /// What of that is not on the images' file system, if they have one.
    pub(crate) fn outside_layers(&self) -> FsUsage {
        let local = self.volumes.iter().filter(|volume| volume.is_ephemeral);
        local.map(|volume| volume.used).sum::<FsUsage>() + self.logs + self.node_files
    }
}

/// What a running container uses.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunUsage {
    /// Its name in the pod.
    pub name: String,
    /// When it started.
    pub started_at: Option<Timestamp>,
    /// What the runtime says.
    pub usage: ContainerUsage,
    /// Its logs, with those of its earlier runs.
    pub logs: FsUsage,
    /// Its termination logs, likewise.
    pub termination_logs: FsUsage,
}

impl RunUsage {
    /// What it has written to its own file tree, outside its volumes.
    pub fn root_fs(&self) -> FsUsage {
        self.usage.layer.unwrap_or_default() + self.termination_logs
    }

    /// All that counts against its limit of `ephemeral-storage`.
    pub(crate) fn ephemeral_storage(&self) -> FsUsage {
        self.root_fs() + self.logs
    }
}

/// What a volume holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VolumeUsage {
    /// Its name in the pod.
    pub name: String,
    /// The name of its claim, if it has one.
    pub claim: Option<String>,
    /// Its files or, for a claim, all that is on its file system.
    pub used: FsUsage,
    /// The file system that it is on.
    pub disk: Disk,
    /// Whether its driver finds something wrong with it, if the driver tells.
    pub is_abnormal: Option<bool>,
    /// Whether it counts as ephemeral storage: an emptyDir on disk, or a ConfigMap.
    pub(crate) is_ephemeral: bool,
    /// When it was measured.
    pub time: Timestamp,
}
