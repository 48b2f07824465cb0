//! Reads the signals that have a threshold: a few small files and `statvfs`, and no pod.

use std::{path::PathBuf, time::Duration};

use podwright_core::usage::Memory;
use podwright_host::{Capacity, Cgroup, Disk};
use tokio::time::timeout;

use crate::{context::NodeContext, eviction::Signal};

/// A runtime that hangs must not keep the other signals from being read.
const RUNTIME_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct SignalObserver<'a> {
    node: &'a NodeContext,
    /// These two are `None` until the runtime has answered.
    image_dir: Option<Option<PathBuf>>,
    pods: Option<Cgroup>,
}

impl<'a> SignalObserver<'a> {
    pub(super) fn new(node: &'a NodeContext) -> Self {
        Self { node, image_dir: None, pods: None }
    }

    /// One reading for each threshold.
    pub(super) async fn read(&mut self) -> Vec<Option<Capacity>> {
        let _asked_again_next_time = timeout(RUNTIME_PATIENCE, self.ask_runtime()).await;
        let thresholds = self.node.config.eviction.thresholds.iter();
        thresholds.map(|threshold| self.supply(threshold.signal)).collect()
    }

    /// Whether images and writable layers have a file system of their own.
    pub(super) fn has_image_disk(&self) -> bool {
        let disks = self.node_disk().zip(self.image_disk());
        disks.is_some_and(|(node, images)| node.device != images.device)
    }

    async fn ask_runtime(&mut self) {
        let NodeContext { config, runtime, .. } = self.node;
        let mut signals = config.eviction.thresholds.iter().map(|it| it.signal);
        if self.pods.is_none() && signals.clone().any(|it| it == Signal::PodsMemory) {
            self.pods = runtime.cgroup_of(None).await.map(Cgroup::new);
        }
        if self.image_dir.is_none() && signals.any(Signal::is_of_disk) {
            self.image_dir = runtime.image_store().await.ok().map(|store| Some(store?.path));
        }
    }

    fn supply(&self, signal: Signal) -> Option<Capacity> {
        match signal {
            Signal::Memory => of_memory(podwright_host::node_memory()?),
            Signal::PodsMemory => of_memory(self.pods.as_ref()?.memory()?),
            Signal::NodeFs => Some(self.node_disk()?.bytes),
            Signal::NodeFsInodes => Some(self.node_disk()?.inodes),
            Signal::ImageFs => Some(self.image_disk()?.bytes),
            Signal::ImageFsInodes => Some(self.image_disk()?.inodes),
            Signal::Pids => podwright_host::process_ids(),
        }
    }

    fn node_disk(&self) -> Option<Disk> {
        Disk::holding(&self.node.config.root_dir)
    }

    fn image_disk(&self) -> Option<Disk> {
        // A folder that this process cannot see says nothing of the file system above it.
        Disk::at(self.image_dir.as_ref()?.as_ref()?)
    }
}

fn of_memory(memory: Memory) -> Option<Capacity> {
    let (used, free) =
        (i64::try_from(memory.working_set).ok()?, memory.available?.try_into().ok()?);
    Some(Capacity { total: used.saturating_add(free), free })
}
