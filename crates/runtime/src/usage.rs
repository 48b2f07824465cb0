//! What a runtime has measured. These types grow, so take the fields that you do not set from `Default`.

use std::{path::PathBuf, sync::Mutex, time::Duration};

use k8s_openapi::jiff::Timestamp;
use podwright_core::{
    histogram::Histogram,
    sync::lock,
    usage::{FsUsage, Memory},
};

/// What one run of a container uses. What the runtime cannot tell is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ContainerUsage {
    /// The run's ID.
    pub id: String,
    /// When its CPU time was read.
    pub time: Timestamp,
    /// The time that it has run, on all cores together.
    pub cpu_time: Option<Duration>,
    /// Its memory.
    pub memory: Option<Memory>,
    /// Its writable layer. The figure may be some seconds old.
    pub layer: Option<FsUsage>,
}

/// Where a runtime keeps images and writable layers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ImageStore {
    /// A folder on its file system.
    pub path: PathBuf,
    /// What it takes there.
    pub used: FsUsage,
}

/// The calls of one kind that a runtime has been asked to make since the agent started.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Operation {
    /// The kubelet's name for it, such as `run_podsandbox`.
    pub name: &'static str,
    /// How long those took that have ended, in the kubelet's buckets.
    pub durations: Histogram,
    /// How many of them failed.
    pub errors: u64,
}

impl Operation {
    /// No calls yet.
    pub fn new(name: &'static str) -> Self {
        let bounds = std::iter::successors(Some(0.005), |bound| Some(bound * 2.5));
        Self { name, durations: Histogram::new(bounds.take(14)), errors: 0 }
    }

    /// Counts a call that has ended.
    pub fn record(&mut self, took: Duration, has_failed: bool) {
        self.durations.record(took);
        self.errors += u64::from(has_failed);
    }
}

/// Counts a runtime's calls.
#[derive(Debug, Default)]
pub struct Operations(Mutex<Vec<Operation>>);

impl Operations {
    /// Counts a call of this name that has ended.
    pub fn record(&self, name: &'static str, took: Duration, has_failed: bool) {
        let mut all = lock(&self.0);
        let index = all.binary_search_by_key(&name, |known| known.name).unwrap_or_else(|index| {
            all.insert(index, Operation::new(name));
            index
        });
        all[index].record(took, has_failed);
    }

    /// All so far, by name.
    pub fn read(&self) -> Vec<Operation> {
        lock(&self.0).clone()
    }
}
