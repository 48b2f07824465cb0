//! Keeps one pod's volumes set up.
//!
//! A sync first has the plugins ask the cluster about all volumes at once, and then sets them up in
//! one piece of blocking work.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{Pod, Volume};
use podwright_core::pod::{PodExt, items};

use crate::{
    claim::{self, claim_name},
    disk,
    error::Error,
    host::VolumeHost,
    paths,
    plugin::{Context, Fields, Ownership, Ready, SetUp, Source, Spec, VolumePlugin},
    plugins,
    pod::by_container,
    receipt,
    token::Tokens,
};

/// The volumes of one pod.
pub struct Volumes {
    pods_dir: PathBuf,
    host: Box<dyn VolumeHost>,
    tokens: Tokens,
    /// By their name in the pod. A failed refresh leaves a volume here, with its old files.
    ready: Mutex<BTreeMap<String, Ready>>,
    has_succeeded: AtomicBool,
}

impl Volumes {
    /// For a pod whose folder is in `pods_dir`, under its UID. That UID and the names of its
    /// volumes and containers must be valid file names.
    pub fn new(pods_dir: PathBuf, host: Box<dyn VolumeHost>) -> Self {
        let (tokens, ready, has_succeeded) = Default::default();
        Self { pods_dir, host, tokens, ready, has_succeeded }
    }

    pub(crate) fn pod_dir(&self, pod: &Pod) -> PathBuf {
        self.pods_dir.join(pod.uid())
    }

    pub(crate) fn ready(&self) -> MutexGuard<'_, BTreeMap<String, Ready>> {
        self.ready.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Creates the pod's folder, and sets up or refreshes each volume that a container mounts.
    ///
    /// Returns how soon it must be called again, or a `FailedMount` error for each volume that
    /// failed; the others are set up all the same. Call it also when a reference, a label or an
    /// annotation changes and when an ephemeral container is added, but never twice at once.
    pub async fn sync(&self, pod: &Arc<Pod>) -> Result<Option<Duration>, Vec<Error>> {
        let unable = |error| vec![Error::PodDir(Box::new(error))];
        let (volumes, pod_dir) = (items(&pod.spec().volumes), self.pod_dir(pod));
        self.adopt(pod).await.map_err(unable)?;

        let (due, fields) = (self.due(pod), Fields::default());
        let mut plans = Vec::new();
        for &index in &due {
            plans.push(self.plan(pod, &pod_dir, &volumes[index], &fields));
        }
        let plans = join_all(plans).await;

        let shared = Arc::clone(pod);
        let results = disk::in_turn(pod_dir, move |pod_dir| {
            disk::make_dirs(&pod_dir.join(paths::VOLUMES), 0o750)?;
            disk::make_dirs(&pod_dir.join(paths::PLUGINS), 0o750)?;
            let volumes = items(&shared.spec().volumes);
            Ok(Vec::from_iter(due.into_iter().zip(plans).map(|(index, plan)| {
                (index, plan.and_then(|plan| plan.set_up(&shared, pod_dir, &volumes[index])))
            })))
        });

        let (mut errors, mut is_usable) = (Vec::new(), true);
        for (index, result) in results.await.flatten().map_err(unable)? {
            match result {
                Ok(ready) => {
                    errors.extend(ready.stale.clone());
                    self.ready().insert(volumes[index].name.clone(), ready);
                }
                Err(error) => {
                    errors.push(error);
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
    async fn adopt(&self, pod: &Arc<Pod>) -> Result<(), Error> {
        let mut due = self.due(pod);
        due.retain(|&index| is_external(pod, &items(&pod.spec().volumes)[index]));
        if due.is_empty() {
            return Ok(());
        }
        let shared = Arc::clone(pod);
        let found = disk::in_turn(self.pod_dir(pod), move |pod_dir| {
            let volumes = due.into_iter().map(|index| &items(&shared.spec().volumes)[index]);
            let read = |it: &Volume| Some((it.name.clone(), receipt::read(pod_dir, it)?));
            Vec::from_iter(volumes.filter_map(read))
        });
        let found = found.await?;
        self.ready().extend(found);
        Ok(())
    }

    /// Where each volume that has been set up is.
    pub fn paths(&self) -> Arc<[(String, PathBuf)]> {
        self.ready().iter().map(|(name, ready)| (name.clone(), ready.path.clone())).collect()
    }

    /// Volumes of files are refreshed, others are set up once, and unused ones never. By index.
    fn due(&self, pod: &Pod) -> Vec<usize> {
        let used: HashSet<_> = by_container(pod).flatten().map(|it| &it.name).collect();
        let ready = self.ready();
        let is_due = |volume: &Volume| {
            used.contains(&volume.name)
                && ready.get(&volume.name).is_none_or(|ready| ready.ownership == Ownership::Agent)
        };
        let volumes = items(&pod.spec().volumes).iter().enumerate();
        volumes.filter(|(_, volume)| is_due(volume)).map(|(index, _)| index).collect()
    }

    async fn plan(
        &self,
        pod: &Pod,
        pod_dir: &Path,
        volume: &Volume,
        fields: &Fields,
    ) -> Result<Plan, Error> {
        let host = &*self.host;
        let bound = match claim_name(pod, volume) {
            // Boxed, since a persistent volume's spec is large and most volumes have none.
            Some(claim) => {
                Some(Box::new(Box::pin(claim::resolve(host, pod, volume, &claim)).await?))
            }
            None => None,
        };
        let (name, source) = match bound.as_deref() {
            Some((name, spec)) => (name, Source::Persistent(spec)),
            None => (&volume.name, Source::Inline(volume)),
        };
        let failed = |error: Error| error.during("SetUp", name);
        let plugin = plugins::supporting(source).ok_or_else(|| failed(unsupported(source)))?;
        // Taken, since the disk may change even if this sync is dropped.
        let memo = self.ready().get_mut(&volume.name).and_then(|ready| ready.memo.take());
        let context = Context { source, host, tokens: &self.tokens, fields, memo };
        let spec = Spec { plugin, pod, pod_dir, volume, name };
        let work = plugin.prepare(&spec, context).await.map_err(failed)?;
        Ok(Plan { plugin, name: name.clone(), work })
    }
}

fn is_external(pod: &Pod, volume: &Volume) -> bool {
    let plugin = plugins::supporting(Source::Inline(volume));
    claim_name(pod, volume).is_some()
        || plugin.is_some_and(|it| it.ownership() == Ownership::External)
}

fn unsupported(source: Source<'_>) -> Error {
    Error::Invalid(match source {
        Source::Inline(_) => "this kind of volume is not supported".to_owned(),
        Source::Persistent(spec) => {
            format!("persistent volumes of kind {} are not supported", claim::kind(spec))
        }
    })
}

/// One volume, with all that the cluster had to say about it, ready to be put on disk.
struct Plan {
    plugin: &'static dyn VolumePlugin,
    name: String,
    work: SetUp,
}

impl Plan {
    /// Blocks.
    fn set_up(self, pod: &Pod, pod_dir: &Path, volume: &Volume) -> Result<Ready, Error> {
        let spec = Spec { plugin: self.plugin, pod, pod_dir, volume, name: &self.name };
        let ready = (self.work)(&spec).map_err(|error| error.during("SetUp", spec.name))?;
        if ready.ownership == Ownership::External
            && let Err(error) = receipt::write(pod_dir, volume, &ready)
        {
            let (pod, error) = (pod.describe(), error.to_string());
            tracing::warn!(pod, error, "the next agent will set a volume up again");
        }
        Ok(ready)
    }
}
