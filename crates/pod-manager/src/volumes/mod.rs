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
mod nested;
mod nfs;
mod paths;
mod plan;
mod receipt;
mod refusal;
mod sub_path;
#[cfg(test)]
mod tests;
mod token;
mod tree;
mod visible;

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{Pod, Volume};
use podwright_core::pod::{PodExt, items};

pub(crate) use self::{
    cleanup::{release, remove_pod_dir, unsupported_on_disk},
    disk::in_turn,
    empty_dir::{empty_dir_path, has_size_limits},
    mount::is_mounted,
    refusal::refusal,
    token::token_request,
    tree::disk_usage,
};
use self::{
    content::{Content, Fields},
    empty_dir::Medium,
    paths::Plugin,
    plan::{Kind, Plan, Ready, Source, failed},
    token::Tokens,
};
use crate::{Config, references::References};

/// The volumes of one pod.
pub(crate) struct Volumes {
    config: Arc<Config>,
    references: Arc<References>,
    tokens: Tokens,
    /// By their name in the pod. A failed refresh leaves a volume here, with its old files.
    ready: Mutex<BTreeMap<String, Ready>>,
    has_succeeded: AtomicBool,
}

impl Volumes {
    pub(crate) fn new(config: Arc<Config>, references: Arc<References>) -> Self {
        let (tokens, ready, has_succeeded) = Default::default();
        Self { config, references, tokens, ready, has_succeeded }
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
        let unable = |why| vec![format!("Unable to attach or mount volumes: {why}")];
        let (volumes, pod_dir) = (items(&pod.spec().volumes), self.config.pod_dir(pod.uid()));
        self.adopt(pod).await.map_err(unable)?;

        let (due, fields) = (self.due(pod), Fields::default());
        let in_memory = match self.config.can_mount {
            true => Medium::memory(None, pod, &self.config),
            false => Medium::Disk,
        };
        let mut plans = Vec::new();
        for &index in &due {
            plans.push(self.plan(pod, &volumes[index], in_memory, &fields));
        }
        let plans = join_all(plans).await;

        let shared = Arc::clone(pod);
        let results = disk::in_turn(pod_dir, move |pod_dir| {
            disk::make_dirs(&pod_dir.join(paths::VOLUMES), 0o750)?;
            disk::make_dirs(&pod_dir.join(paths::PLUGINS), 0o750)?;
            let volumes = items(&shared.spec().volumes);
            Ok(Vec::from_iter(due.into_iter().zip(plans).map(|(index, plan)| {
                (index, plan.and_then(|plan| set_up(plan, &shared, &volumes[index], pod_dir)))
            })))
        });

        let (mut errors, mut is_usable) = (Vec::new(), true);
        for (index, result) in results.await.map_err(unable)? {
            match result {
                Ok(ready) => {
                    errors.extend(ready.stale.clone());
                    self.ready().insert(volumes[index].name.clone(), ready);
                }
                Err(message) => {
                    errors.push(message);
                    is_usable = false;
                }
            }
        }
        let is_first_success = is_usable && !self.has_succeeded.swap(true, Relaxed);
        if errors.is_empty() {
            Ok(self.tokens.next_refresh())
        } else if is_first_success {
            // Containers wait for one sync to succeed, so old files are reported by the next.
            Ok(Some(Duration::ZERO))
        } else {
            Err(errors)
        }
    }

    /// Takes over the external volumes that an earlier agent has set up.
    async fn adopt(&self, pod: &Arc<Pod>) -> Result<(), String> {
        let mut due = self.due(pod);
        due.retain(|&index| Kind::of(&items(&pod.spec().volumes)[index]) == Kind::External);
        if due.is_empty() {
            return Ok(());
        }
        let shared = Arc::clone(pod);
        let found = disk::in_turn(self.config.pod_dir(pod.uid()), move |pod_dir| {
            let volumes = due.into_iter().map(|index| &items(&shared.spec().volumes)[index]);
            let read = |it: &Volume| Some((it.name.clone(), receipt::read(pod_dir, it)?));
            Ok(Vec::from_iter(volumes.filter_map(read)))
        });
        let found = found.await?;
        self.ready().extend(found);
        Ok(())
    }

    /// Where each volume that has been set up is.
    pub(crate) fn paths(&self) -> Arc<[(String, std::path::PathBuf)]> {
        self.ready().iter().map(|(name, ready)| (name.clone(), ready.path.clone())).collect()
    }

    /// The eviction message, if an emptyDir on disk has outgrown its `sizeLimit`.
    pub(crate) async fn over_limit(&self, pod: &Arc<Pod>) -> Option<String> {
        empty_dir::over_limit(pod, &self.config).await
    }

    /// Volumes of files are refreshed, others are set up once, and unused ones never. By index.
    fn due(&self, pod: &Pod) -> Vec<usize> {
        let used: HashSet<_> = mounts::by_container(pod).flatten().map(|it| &it.name).collect();
        let ready = self.ready();
        let is_due = |volume: &Volume| {
            used.contains(&volume.name)
                && ready.get(&volume.name).is_none_or(|ready| ready.kind == Kind::Files)
        };
        let volumes = items(&pod.spec().volumes).iter().enumerate();
        volumes.filter(|(_, volume)| is_due(volume)).map(|(index, _)| index).collect()
    }

    async fn plan(
        &self,
        pod: &Pod,
        volume: &Volume,
        in_memory: Medium,
        fields: &Fields,
    ) -> Result<Plan, String> {
        let name = volume.name.clone();
        let (source, read_only) = if let Some(content) = Content::of(volume) {
            let medium = if content.plugin == Plugin::ConfigMap { Medium::Disk } else { in_memory };
            let dir = content.plugin.volume_dir(&self.config.pod_dir(pod.uid()), &name);
            let inputs = content.read(self, pod, &dir, fields).await;
            // Taken, since the disk may change even if this sync is dropped.
            let written = self.ready().get_mut(&name).and_then(|ready| ready.written.take());
            (Source::Files(medium, inputs, written), true)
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

/// Blocks.
fn set_up(plan: Plan, pod: &Pod, volume: &Volume, pod_dir: &Path) -> Result<Ready, String> {
    let ready = plan.set_up(pod, volume, pod_dir)?;
    if ready.kind == Kind::External
        && let Err(error) = receipt::write(pod_dir, volume, &ready)
    {
        tracing::warn!(pod = pod.describe(), error, "the next agent will set a volume up again");
    }
    Ok(ready)
}
