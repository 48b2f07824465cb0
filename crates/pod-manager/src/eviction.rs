//! When the node counts as short of something, and what its pods get then.

use std::time::Duration;

/// The settings of eviction. By default there is no threshold, so nothing of the node is measured.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Eviction {
    /// A signal may have several, such as a soft and a hard one.
    pub thresholds: Vec<Threshold>,
    /// How long a pressure condition lasts after its cause.
    pub transition_period: Duration,
    /// The most grace that a pod gets at a soft threshold. `None` leaves it its own.
    pub max_pod_grace: Option<Duration>,
    /// Whether a pod gets all of `max_pod_grace`, even if its own grace period is shorter.
    pub overwrites_grace: bool,
    /// Whether a pod is evicted for outgrowing its limit of `ephemeral-storage` or a `sizeLimit`.
    pub enforces_storage_limits: bool,
}

impl Default for Eviction {
    fn default() -> Self {
        Self {
            thresholds: Vec::new(),
            transition_period: Duration::from_secs(300),
            max_pod_grace: Some(Duration::ZERO),
            overwrites_grace: false,
            enforces_storage_limits: true,
        }
    }
}

/// The least of something that must stay free.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Threshold {
    /// Of what.
    pub signal: Signal,
    /// How much.
    pub least: Amount,
    /// How long less is borne. Without it the threshold is hard: pods are killed with no grace.
    pub grace_period: Option<Duration>,
    /// How much more than `least` is to be freed, once eviction has begun.
    pub minimum_reclaim: Amount,
}

impl Threshold {
    /// A hard threshold.
    pub fn new(signal: Signal, least: Amount) -> Self {
        Self { signal, least, grace_period: None, minimum_reclaim: Amount::Fixed(0) }
    }
}

/// Something that a node can run out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// The machine's memory, less its working set.
    Memory,
    /// The memory limit of all pods together, less their working set.
    PodsMemory,
    /// Space on the file system of the root folder.
    NodeFs,
    /// Inodes there.
    NodeFsInodes,
    /// Space on the file system of the runtime's images and writable layers.
    ImageFs,
    /// Inodes there.
    ImageFsInodes,
    /// Process IDs.
    Pids,
}

/// Bytes, inodes or process IDs.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Amount {
    /// So many.
    Fixed(i64),
    /// So many in a hundred of all there are.
    Percent(f64),
}

impl Amount {
    /// The amount, where there is `capacity` in all.
    pub fn of(self, capacity: i64) -> i64 {
        match self {
            Self::Fixed(amount) => amount,
            Self::Percent(percent) => (capacity as f64 * percent / 100.0) as i64,
        }
    }
}

/// What the node is short of, or was within the transition period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pressure {
    /// Memory.
    pub memory: bool,
    /// Disk space or inodes.
    pub disk: bool,
    /// Process IDs.
    pub pids: bool,
}

/// The Node's conditions, in the order of [`Signal::condition`].
pub(crate) const CONDITIONS: [&str; 3] = ["MemoryPressure", "DiskPressure", "PIDPressure"];

impl Pressure {
    pub(crate) fn conditions(self) -> impl Iterator<Item = &'static str> {
        let all = CONDITIONS.into_iter().zip([self.memory, self.disk, self.pids]);
        all.filter_map(|(name, holds)| holds.then_some(name))
    }
}

impl Signal {
    /// As in the kubelet's settings and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory.available",
            Self::PodsMemory => "allocatableMemory.available",
            Self::NodeFs => "nodefs.available",
            Self::NodeFsInodes => "nodefs.inodesFree",
            Self::ImageFs => "imagefs.available",
            Self::ImageFsInodes => "imagefs.inodesFree",
            Self::Pids => "pid.available",
        }
    }

    /// Also the order in which shortages are dealt with.
    pub(crate) fn condition(self) -> usize {
        match self {
            Self::Memory | Self::PodsMemory => 0,
            Self::NodeFs | Self::NodeFsInodes | Self::ImageFs | Self::ImageFsInodes => 1,
            Self::Pids => 2,
        }
    }

    /// Its name in requests and in messages.
    pub(crate) fn resource(self) -> &'static str {
        match self {
            Self::Memory | Self::PodsMemory => "memory",
            Self::NodeFs | Self::ImageFs => "ephemeral-storage",
            Self::NodeFsInodes | Self::ImageFsInodes => "inodes",
            Self::Pids => "pids",
        }
    }

    pub(crate) fn is_of_memory(self) -> bool {
        matches!(self, Self::Memory | Self::PodsMemory)
    }

    pub(crate) fn is_of_images(self) -> bool {
        matches!(self, Self::ImageFs | Self::ImageFsInodes)
    }

    pub(crate) fn is_of_disk(self) -> bool {
        !self.is_of_memory() && self != Self::Pids
    }
}
