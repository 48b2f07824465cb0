//! What a pod's volumes hold.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::{
    names::is_file_name,
    pod::{PodExt, items},
    usage::FsUsage,
};
use podwright_host::Disk;

use crate::{
    claim::claim_name,
    paths::volume_dir,
    plugin::{Ownership, Source, VolumePlugin},
    plugins,
};

/// A volume that can be measured.
pub struct Measurable {
    /// Its name in the pod.
    pub name: String,
    /// The name of its claim, if it has one.
    pub claim: Option<String>,
    /// Whether it counts against the pod's limit of `ephemeral-storage`.
    pub is_ephemeral: bool,
    /// Where it is.
    pub path: PathBuf,
    plugin: &'static dyn VolumePlugin,
}

impl Measurable {
    /// Blocks. Its file system, and what its files or, for a claim, all files there take.
    pub fn measure(&self) -> Option<(Disk, FsUsage)> {
        self.plugin.measure(&self.path)
    }
}

/// The pod's own volumes and its claims, given its [`Volumes::paths`](crate::Volumes::paths).
pub fn measurable(pod: &Pod, pod_dir: &Path, paths: &[(String, PathBuf)]) -> Vec<Measurable> {
    let paths: HashMap<_, _> = paths.iter().cloned().collect();
    let volumes = items(&pod.spec().volumes).iter().filter_map(|volume| {
        let (name, claim) = (volume.name.clone(), claim_name(pod, volume));
        let path = paths.get(&name).cloned().or_else(|| {
            // After a restart, what the pod wrote is there before it has been set up again.
            let plugin = plugins::supporting(Source::Inline(volume))?;
            (plugin.ownership() == Ownership::Pod && is_file_name(&name))
                .then(|| volume_dir(pod_dir, plugin.folder(), &name))
        })?;
        let plugin = path.strip_prefix(pod_dir).ok().and(path.ancestors().find_map(plugins::at))?;
        let is_ephemeral = plugin.is_ephemeral_storage(volume);
        (claim.is_some() || plugin.ownership() != Ownership::External).then_some(Measurable {
            name,
            claim,
            is_ephemeral,
            path,
            plugin,
        })
    });
    volumes.collect()
}
