//! A pod's volumes, in the kubelet's folders.
//!
//! A sync first asks the cluster about all volumes at once, which gives each a [`Plan`], and then
//! carries the plans out in one piece of blocking work.

mod atomic;
mod claim;
mod cleanup;
mod content;
mod disk;
mod empty_dir;
mod host_path;
mod identity;
mod local;
mod mount;
mod mounts;
mod nfs;
mod paths;
mod plan;
mod refusal;
mod sub_path;
#[cfg(test)]
mod tests;
mod token;
mod tree;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{Pod, Volume};

pub(crate) use self::token::token_request;
pub(crate) use self::{
    cleanup::{release, remove_pod_dir, unsupported_on_disk},
    disk::in_turn,
    empty_dir::{empty_dir_path, has_size_limits},
    refusal::refusal,
    tree::disk_usage,
};
use self::{
    content::Content,
    empty_dir::Medium,
    paths::Plugin,
    plan::{Plan, Ready, Source, failed},
    token::Tokens,
};
use crate::{
    Config,
    pod::{PodExt, items},
    references::References,
};

/// The volumes of one pod.
pub(crate) struct Volumes {
    config: Arc<Config>,
    references: Arc<References>,
    tokens: Tokens,
    /// By their name in the pod. A failed refresh leaves a volume here, with its old files.
    ready: Mutex<BTreeMap<String, Ready>>,
}

impl Volumes {
    pub(crate) fn new(config: Arc<Config>, references: Arc<References>) -> Self {
        Self { config, references, tokens: Tokens::default(), ready: Mutex::default() }
    }

    fn ready(&self) -> MutexGuard<'_, BTreeMap<String, Ready>> {
        self.ready.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Creates the pod's folder, and sets up or refreshes each volume that a container mounts.
    ///
    /// Returns how soon it must be called again, or a `FailedMount` message for each volume that
    /// failed; the others are set up all the same. Call it also when a reference, a label or an
    /// annotation changes and when an ephemeral container is added, but never twice at once.
    pub(crate) async fn sync(&self, pod: &Arc<Pod>) -> Result<Option<Duration>, Vec<String>> {
        let mut names = Vec::new();
        let mut plans = Vec::new();
        for volume in items(&pod.spec().volumes).iter().filter(|volume| self.is_due(pod, volume)) {
            names.push(volume.name.clone());
            plans.push(self.plan(pod, volume));
        }
        let plans = join_all(plans).await;

        let shared = Arc::clone(pod);
        let results = disk::in_turn(self.config.pod_dir(pod.uid()), move |pod_dir| {
            disk::make_dirs(&pod_dir.join(paths::VOLUMES), 0o750)?;
            disk::make_dirs(&pod_dir.join(paths::PLUGINS), 0o750)?;
            Ok(Vec::from_iter(plans.into_iter().map(|plan| plan?.set_up(&shared, pod_dir))))
        });
        let results = results.await;
        let results =
            results.map_err(|why| vec![format!("Unable to attach or mount volumes: {why}")])?;

        let mut errors = Vec::new();
        for (name, result) in names.into_iter().zip(results) {
            match result {
                Ok(ready) => drop(self.ready().insert(name, ready)),
                Err(message) => errors.push(message),
            }
        }
        if errors.is_empty() { Ok(self.tokens.next_refresh()) } else { Err(errors) }
    }

    /// Where each volume that has been set up is.
    pub(crate) fn paths(&self) -> Arc<[(String, std::path::PathBuf)]> {
        self.ready().iter().map(|(name, ready)| (name.clone(), ready.path.clone())).collect()
    }

    /// The eviction message, if an emptyDir on disk has outgrown its `sizeLimit`.
    pub(crate) async fn over_limit(&self, pod: &Arc<Pod>) -> Option<String> {
        empty_dir::over_limit(pod, &self.config).await
    }

    /// Volumes of files are refreshed, others are set up once, and unused ones never.
    fn is_due(&self, pod: &Pod, volume: &Volume) -> bool {
        mounts::by_container(pod).flatten().any(|mount| mount.name == volume.name)
            && (Content::of(volume).is_some() || !self.ready().contains_key(&volume.name))
    }

    async fn plan(&self, pod: &Pod, volume: &Volume) -> Result<Plan, String> {
        let name = volume.name.clone();
        let (source, read_only) = if let Some(content) = Content::of(volume) {
            let plugin = content.plugin;
            let medium = match plugin {
                Plugin::ConfigMap => Medium::Disk,
                _ if !self.config.can_mount => Medium::Disk,
                _ => Medium::memory(None, pod, &self.config),
            };
            let dir = plugin.volume_dir(&self.config.pod_dir(pod.uid()), &name);
            (Source::Files(plugin, medium, content.read(self, pod, &dir).await), true)
        } else if volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some() {
            return Box::pin(claim::plan(self.references.cluster().as_ref(), pod, volume)).await;
        } else if let Some(host_path) = &volume.host_path {
            (Source::HostPath(host_path.clone()), false)
        } else if let Some(nfs) = &volume.nfs {
            (Source::Nfs(nfs.clone(), Vec::new()), nfs.read_only == Some(true))
        } else if let Some(empty_dir) = &volume.empty_dir {
            let medium = Medium::of(empty_dir, pod, &self.config);
            (Source::EmptyDir(medium.map_err(|why| failed("SetUp", &name, &why))?), false)
        } else if *volume == (Volume { name: name.clone(), ..Volume::default() }) {
            (Source::EmptyDir(Medium::Disk), false)
        } else {
            return Err(failed("SetUp", &name, "this kind of volume is not supported"));
        };
        Ok(Plan { name, source, read_only })
    }
}
