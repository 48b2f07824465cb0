//! What containers use.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::Mutex,
    time::{Duration, Instant},
};

use podwright_core::{metric::Metric, sync::lock};
use podwright_host::{Cgroup, tree::disk_usage};
use podwright_runtime::{ContainerUsage, FsUsage, Operation, RuntimeError, Stats, async_trait};

use crate::{OciRuntime, node::Details, rootfs::UPPER};

/// As often as containerd walks a layer.
const LAYER_PERIOD: Duration = Duration::from_secs(10);
/// A large layer is walked for at most one part of the time in this many.
const LAYER_REST: u32 = 20;

/// The sizes of writable layers by container, and until when each holds.
#[derive(Default)]
pub(crate) struct Layers(Mutex<HashMap<String, (Instant, FsUsage)>>);

impl Layers {
    /// It blocks.
    fn measure(&self, id: &str, upper: PathBuf) -> FsUsage {
        let began = Instant::now();
        if let Some((_, size)) = lock(&self.0).get(id).filter(|(until, _)| began < *until) {
            return *size;
        }
        let size = disk_usage(&upper);
        let until = Instant::now() + LAYER_PERIOD.max(began.elapsed() * LAYER_REST);
        lock(&self.0).insert(id.into(), (until, size));
        size
    }
}

#[async_trait]
impl Stats for OciRuntime {
    async fn container_usage(
        &self,
        uid: Option<&str>,
    ) -> Result<Vec<ContainerUsage>, RuntimeError> {
        let (uid, layers) = (uid.map(String::from), self.layers.clone());
        self.pods
            .on_disk(move |_, store| {
                lock(&layers.0).retain(|_, (until, _)| Instant::now() < *until);
                let mut usages = store
                    .usage(uid, |_, it: Details| Some(Cgroup::new(it.cgroup?).with_limits()))?;
                for usage in &mut usages {
                    let upper = store.entry(&usage.id).map(|entry| entry.folder.join(UPPER));
                    usage.layer = upper.map(|upper| layers.measure(&usage.id, upper));
                }
                Ok(usages)
            })
            .await
    }

    async fn cgroup_of(&self, pod: Option<(&str, &str)>) -> Option<PathBuf> {
        let config = &self.pods.backend().config;
        (!config.is_rootless())
            .then(|| config.linux.cgroup_of(config.linux.cgroup_driver, pod).into())
    }

    fn operations(&self) -> Vec<Operation> {
        self.operations.read()
    }

    fn metrics(&self) -> Vec<&Metric> {
        vec![self.cgroups.metric()]
    }
}
