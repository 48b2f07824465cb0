//! Keeps one pod's volumes set up.
//!
//! A sync first has the plugins ask the cluster about all volumes at once, and then sets them up in
//! one piece of blocking work. A volume that another program mounts takes its own time.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{Pod, Volume};
use podwright_core::{
    pod::{PodExt, items, text},
    sync::lock,
};
use tokio::time::timeout;

use crate::{
    claim::{self, claim_name},
    cleanup,
    csi::Csi,
    disk,
    error::Error,
    host::VolumeHost,
    metrics::Location,
    paths,
    plugin::{Context, Fields, Ownership, Ready, SetUp, Source, Spec, VolumePlugin},
    plugins,
    pod::{by_container, devices},
    receipt,
    token::Tokens,
};

/// The first sync waits this long for a volume that another program mounts. A quick one then costs
/// the pod no status of its own, and a slow one does not keep other pods from their turn.
const PATIENCE: Duration = Duration::from_millis(500);

/// The volumes of one pod.
pub struct Volumes {
    pods_dir: PathBuf,
    host: Arc<dyn VolumeHost>,
    csi: Option<Csi>,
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
        Self { pods_dir, host: host.into(), csi: None, tokens, ready, has_succeeded }
    }

    /// Has CSI volumes served by the node's drivers. Without them, such a volume fails.
    #[must_use]
    pub fn with_csi(self, csi: Option<Csi>) -> Self {
        Self { csi, ..self }
    }

    pub(crate) fn pod_dir(&self, pod: &Pod) -> PathBuf {
        self.pods_dir.join(pod.uid())
    }

    pub(crate) fn ready(&self) -> MutexGuard<'_, BTreeMap<String, Ready>> {
        lock(&self.ready)
    }

    /// Creates the pod's folder, and sets up or refreshes each volume that a container mounts.
    ///
    /// Returns how soon it must be called again, or a `FailedMount` error for each volume that
    /// failed; the others are set up all the same. A volume that a driver has yet to mount gives no
    /// error here, so the list may be empty. Call it also when a reference, a label or an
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

        let (mut errors, mut is_usable, mut patience) = (Vec::new(), true, Duration::ZERO);
        for (index, result) in results.await.flatten().map_err(unable)? {
            match result {
                Ok(ready) => {
                    errors.extend(ready.stale.clone());
                    patience = if ready.is_pending { PATIENCE } else { patience };
                    self.ready().insert(volumes[index].name.clone(), ready);
                }
                Err(error) => {
                    errors.push(error);
                    is_usable = false;
                }
            }
        }
        let is_pending = self.await_live(pod, patience).await.map_err(unable)?;
        let is_usable = is_usable && !is_pending;
        let is_first_success = is_usable && !self.has_succeeded.swap(true, Relaxed);
        if errors.is_empty() && !is_pending {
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
            let volumes = items(&shared.spec().volumes);
            let read = |index: usize| Some((index, receipt::read(pod_dir, &volumes[index])?));
            Vec::from_iter(due.into_iter().filter_map(read))
        });
        let (pod_dir, fields) = (&self.pod_dir(pod), Fields::default());
        for (index, mut ready) in found.await? {
            let volume = &items(&pod.spec().volumes)[index];
            if let Some(plugin) = plugins::holding(pod_dir, &ready.path) {
                let spec = Spec { plugin, pod, pod_dir, volume, name: &ready.name };
                let context = self.context(pod, Source::Inline(volume), &fields);
                ready.live = plugin.resume(&ready, &spec, context);
            }
            self.ready().insert(volume.name.clone(), ready);
        }
        Ok(())
    }

    /// Notes which volumes another program has mounted by now. Returns whether any is left.
    async fn await_live(&self, pod: &Arc<Pod>, patience: Duration) -> Result<bool, Error> {
        let mut pending = Vec::new();
        for (name, ready) in self.ready().iter() {
            let Some(live) = &ready.live else { continue };
            live.follow(pod);
            pending.extend(ready.is_pending.then(|| (name.clone(), ready.clone(), live.mounted())));
        }
        let waits =
            pending.iter_mut().map(async |(.., it)| it.wait_for(Option::is_some).await.is_ok());
        if !patience.is_zero() {
            let _late = timeout(patience, join_all(waits)).await;
        }
        let mut is_pending = false;
        for (name, ready, mounted) in pending {
            let mounted = *mounted.borrow();
            let Some(mounted) = mounted else {
                is_pending = true;
                continue;
            };
            let ready =
                Ready { is_pending: false, selinux_relabel: mounted.selinux_relabel, ..ready };
            let (pod, key) = (Arc::clone(pod), name.clone());
            let kept = disk::in_turn(self.pod_dir(&pod), move |pod_dir| {
                let volume = items(&pod.spec().volumes).iter().find(|it| it.name == key);
                volume.into_iter().for_each(|volume| receipt::keep(pod_dir, volume, &ready));
                ready
            });
            let ready = kept.await?;
            self.ready().insert(name, ready);
        }
        Ok(is_pending)
    }

    /// Where each volume that has been set up is.
    pub fn locations(&self) -> Arc<[Location]> {
        let ready = self.ready();
        let usable = ready.iter().filter(|(_, ready)| !ready.is_pending);
        let locate = |(name, it): (&String, &Ready)| Location {
            name: name.clone(),
            path: it.path.clone(),
            live: it.live.clone(),
        };
        usable.map(locate).collect()
    }

    /// As [`release`](crate::release), and has the drivers unmount their volumes too. That takes
    /// as long as a driver does, with an event for each failure.
    pub async fn release(&self, uid: &str) -> Result<(), Error> {
        let (pod_dir, host) = (cleanup::pod_dir(&self.pods_dir, uid)?, self.host.clone());
        if let Some(csi) = &self.csi {
            let targets = csi.targets(&pod_dir).await;
            if !targets.is_empty() {
                let names = targets.iter().map(|it| it.name.clone()).collect();
                cleanup::release_before(pod_dir.clone(), names, host.clone()).await?;
                csi.release(targets, &self.host).await;
            }
        }
        disk::in_turn(pod_dir, move |dir| cleanup::release_volumes(dir, Some(&*host)).map(drop))
            .await?
    }

    /// Volumes of files are refreshed, others are set up once, and unused ones never. By index.
    fn due(&self, pod: &Pod) -> Vec<usize> {
        let mounted = by_container(pod).flatten().map(|it| &it.name);
        let used: HashSet<_> = mounted.chain(devices(pod)).collect();
        let ready = self.ready();
        let is_due = |volume: &Volume| {
            used.contains(&volume.name)
                && ready.get(&volume.name).is_none_or(|ready| ready.ownership == Ownership::Agent)
        };
        let volumes = items(&pod.spec().volumes).iter().enumerate();
        volumes.filter(|(_, volume)| is_due(volume)).map(|(index, _)| index).collect()
    }

    fn context<'a>(
        &'a self,
        pod: &'a Arc<Pod>,
        source: Source<'a>,
        fields: &'a Fields,
    ) -> Context<'a> {
        let Self { host, tokens, csi, .. } = self;
        let (memo, bound, csi) = (None, None, csi.as_ref());
        Context { source, host: &**host, tokens, fields, memo, bound, pod, host_handle: host, csi }
    }

    async fn plan(
        &self,
        pod: &Arc<Pod>,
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
        let bound = bound.as_deref();
        let persistent = bound.and_then(|it| Some((&it.volume.metadata, it.volume.spec.as_ref()?)));
        let (name, source) = match persistent {
            Some((metadata, spec)) => (text(&metadata.name), Source::Persistent(spec)),
            None => (volume.name.as_str(), Source::Inline(volume)),
        };
        let failed = |error: Error| error.during("SetUp", name);
        let plugin = plugins::supporting(source);
        if let Source::Persistent(spec) = source {
            let affinity = claim::check_affinity(host, spec, |key| plugin?.topology_key(spec, key));
            affinity.await.map_err(|why| why.during("NodeAffinity check", name))?;
            if text(&spec.volume_mode) == "Block" && !plugin.is_some_and(|it| it.maps_devices()) {
                let why = format!("block devices of kind {} are not supported", claim::kind(spec));
                return Err(failed(Error::Invalid(why)));
            }
        }
        let plugin = plugin.ok_or_else(|| failed(unsupported(source)))?;
        // Taken, since the disk may change even if this sync is dropped.
        let memo = self.ready().get_mut(&volume.name).and_then(|ready| ready.memo.take());
        let context = Context { memo, bound, ..self.context(pod, source, fields) };
        let spec = Spec { plugin, pod, pod_dir, volume, name };
        let work = crate::operations::mount(&self.host, plugin, plugin.prepare(&spec, context));
        let work = work.await.map_err(failed)?;
        Ok(Plan { plugin, name: name.into(), work })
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
        if ready.ownership == Ownership::External && !ready.is_pending {
            receipt::keep(pod_dir, volume, &ready);
        }
        Ok(ready)
    }
}
