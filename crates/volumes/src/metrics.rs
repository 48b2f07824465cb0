//! What a pod's volumes hold.

use std::{
    collections::HashMap,
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::{
    names::is_file_name,
    pod::{PodExt, items},
};

use crate::{
    claim::claim_name,
    disk::in_turn,
    live::{Figures, Live},
    paths::volume_dir,
    plugin::{Ownership, Source, VolumePlugin},
    plugins,
};

/// Where a volume that has been set up is.
#[derive(Clone)]
pub struct Location {
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    pub(crate) live: Option<Arc<dyn Live>>,
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Location").field(&self.name).field(&self.path).finish()
    }
}

/// A volume that can be measured.
pub struct Measurable {
    /// Its name in the pod.
    pub name: String,
    /// The name of its claim, if it has one.
    pub claim: Option<String>,
    /// Whether it counts against the pod's limit of `ephemeral-storage`.
    pub is_ephemeral: bool,
    path: PathBuf,
    live: Option<Arc<dyn Live>>,
    plugin: &'static dyn VolumePlugin,
}

impl Measurable {
    /// Whether its figures come from a file server or a driver, which may hang.
    pub fn is_external(&self) -> bool {
        self.claim.is_some() || self.live.is_some()
    }

    /// Blocks. The figures of a volume that is not external.
    pub fn measure(&self) -> Option<Figures> {
        figures(self.plugin, &self.path)
    }

    /// The figures of an external volume. A driver is asked at most once in `max_age`.
    pub async fn ask(&self, max_age: Duration) -> Option<Figures> {
        let plugin = self.plugin;
        match &self.live {
            Some(live) => live.measure(max_age).await,
            None => in_turn(self.path.clone(), move |path| figures(plugin, path)).await.ok()?,
        }
    }
}

fn figures(plugin: &dyn VolumePlugin, path: &Path) -> Option<Figures> {
    plugin.measure(path).map(|(disk, used)| Figures { disk, used, is_abnormal: None })
}

/// The pod's own volumes and its claims, given its [`locations`](crate::Volumes::locations).
pub fn measurable(pod: &Pod, pod_dir: &Path, locations: &[Location]) -> Vec<Measurable> {
    let locations: HashMap<_, _> = locations.iter().map(|it| (&it.name, it)).collect();
    let volumes = items(&pod.spec().volumes).iter().filter_map(|volume| {
        let (name, claim) = (volume.name.clone(), claim_name(pod, volume));
        let location = locations.get(&volume.name);
        let live = location.and_then(|it| it.live.clone());
        let path = location.map(|it| it.path.clone()).or_else(|| {
            // After a restart, what the pod wrote is there before it has been set up again.
            let plugin = plugins::supporting(Source::Inline(volume))?;
            (plugin.ownership() == Ownership::Pod && is_file_name(&name))
                .then(|| volume_dir(pod_dir, plugin.folder(), &name))
        })?;
        let plugin = plugins::holding(pod_dir, &path)?;
        let is_ephemeral = plugin.is_ephemeral_storage(volume);
        let measurable = Measurable { name, claim, is_ephemeral, path, live, plugin };
        Some(measurable).filter(|it| it.is_external() || plugin.ownership() != Ownership::External)
    });
    volumes.collect()
}
