//! Measures pods.

use std::{
    collections::HashMap,
    ops::Add,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::future::join_all;
use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, timeout};

use super::{Cgroup, Disk, Footprint, Memory};
use crate::{
    Config, PodSnapshot, admission,
    layout::is_file_name,
    pod::{PodExt, items, text},
    runtime::{ContainerUsage, RunState, Runtime, RuntimeError},
    volumes::{disk_usage, in_turn},
};

/// A file server that is down costs only the figures of its volumes.
const CLAIM_PATIENCE: Duration = Duration::from_secs(2);

/// How much to measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// What the kernel and the runtime have counted already.
    Compute,
    /// Logs and volumes too, which takes a walk over their files.
    All,
}

/// What a pod uses.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PodUsage {
    /// The pod.
    pub snapshot: PodSnapshot,
    /// The cgroup that holds all of it, if the runtime has one.
    pub cgroup: Option<Cgroup>,
    /// Of its cgroup, or else of its containers together.
    pub cpu_time: Option<Duration>,
    /// Likewise.
    pub memory: Option<Memory>,
    /// How many process IDs it holds.
    pub processes: Option<u64>,
    /// Its running containers.
    pub containers: Vec<RunUsage>,
    /// Its volumes, but for host paths.
    pub volumes: Vec<VolumeUsage>,
    /// The logs of all its containers.
    pub logs: Footprint,
}

impl PodUsage {
    /// The writable layers of its running containers.
    pub fn layers(&self) -> Footprint {
        self.containers.iter().filter_map(|container| container.usage.layer).sum()
    }

    /// The volumes that count as ephemeral storage.
    pub fn local_volumes(&self) -> Footprint {
        self.volumes.iter().filter(|volume| volume.is_ephemeral).map(|volume| volume.used).sum()
    }

    /// All that counts against its limit of `ephemeral-storage`.
    pub fn ephemeral_storage(&self) -> Footprint {
        self.layers() + self.local_volumes() + self.logs
    }
}

/// What a running container uses.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunUsage {
    /// Its name in the pod.
    pub name: String,
    /// When it started.
    pub started_at: Option<Timestamp>,
    /// What the runtime says.
    pub usage: ContainerUsage,
    /// Its logs, with those of its earlier runs.
    pub logs: Footprint,
}

/// What a volume holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VolumeUsage {
    /// Its name in the pod.
    pub name: String,
    /// The name of its claim, if it has one.
    pub claim: Option<String>,
    /// Its files or, for a claim, all that is on its file system.
    pub used: Footprint,
    /// The file system that it is on.
    pub disk: Disk,
    /// Whether it counts as ephemeral storage: an emptyDir on disk, or a ConfigMap.
    pub is_ephemeral: bool,
    /// When it was measured.
    pub time: Timestamp,
}

/// By the pod's UID, with the time of the walk.
type KeptVolumes = HashMap<String, (Instant, Vec<VolumeUsage>)>;

/// Measures the pods of one node. Cheap to clone.
#[derive(Clone)]
pub struct Meter {
    config: Arc<Config>,
    runtime: Arc<dyn Runtime>,
    volume_period: Duration,
    kept: Arc<Mutex<KeptVolumes>>,
}

impl Meter {
    /// A meter for the pods of the manager that has this configuration and runtime.
    pub fn new(config: Arc<Config>, runtime: Arc<dyn Runtime>) -> Self {
        Self { config, runtime, volume_period: Duration::ZERO, kept: Arc::default() }
    }

    /// Walks a pod's volumes at most once in `period`, and repeats their figures meanwhile.
    #[must_use]
    pub fn with_volume_period(self, period: Duration) -> Self {
        Self { volume_period: period, kept: Arc::default(), ..self }
    }

    /// The usage of each of these pods, in their order.
    pub async fn measure(
        &self,
        pods: Vec<PodSnapshot>,
        scope: Scope,
    ) -> Result<Vec<PodUsage>, RuntimeError> {
        let only = if let [only] = &pods[..] { Some(only.pod.uid()) } else { None };
        let containers = self.runtime.container_usage(only).await?;
        let containers = containers.iter().map(|usage| (usage.id.as_str(), usage)).collect();
        self.kept().retain(|_, (walked, _)| walked.elapsed() < self.volume_period);
        let mut usages = Vec::with_capacity(pods.len());
        for snapshot in pods {
            let mut usage = self.counters(snapshot, &containers).await;
            if scope == Scope::All {
                self.add_files(&mut usage).await;
            }
            usages.push(usage);
            tokio::task::yield_now().await;
        }
        if scope == Scope::All {
            join_all(usages.iter_mut().map(|usage| self.add_claims(usage))).await;
        }
        Ok(usages)
    }

    fn kept(&self) -> MutexGuard<'_, KeptVolumes> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn counters(
        &self,
        snapshot: PodSnapshot,
        all: &HashMap<&str, &ContainerUsage>,
    ) -> PodUsage {
        let running = snapshot.observed.runs.iter().filter(|run| run.state == RunState::Running);
        let containers = Vec::from_iter(running.filter_map(|run| {
            let (name, usage) = (run.name.clone(), (*all.get(run.id.as_str())?).clone());
            Some(RunUsage { name, started_at: run.started_at, usage, logs: Footprint::default() })
        }));
        let (pod, parts) = (&snapshot.pod, || containers.iter().map(|it| &it.usage));
        let cgroup = self.runtime.cgroup_of(Some((pod.uid(), admission::qos_class(pod)))).await;
        PodUsage {
            cpu_time: (cgroup.as_ref().and_then(Cgroup::cpu_time))
                .or_else(|| parts().filter_map(|it| it.cpu_time).reduce(Duration::saturating_add)),
            memory: (cgroup.as_ref().and_then(Cgroup::memory))
                .or_else(|| parts().filter_map(|it| it.memory).reduce(Memory::add)),
            processes: cgroup.as_ref().and_then(Cgroup::processes),
            cgroup,
            containers,
            volumes: Vec::new(),
            logs: Footprint::default(),
            snapshot,
        }
    }

    async fn add_files(&self, usage: &mut PodUsage) {
        let pod = usage.snapshot.pod.clone();
        if ![pod.uid(), pod.namespace(), pod.name()].into_iter().all(is_file_name) {
            return;
        }
        let kept = self.kept().get(pod.uid()).map(|(_, volumes)| volumes.clone());
        let (log_dir, is_fresh) = (self.config.pod_log_dir(&pod), kept.is_none());
        let mut volumes = self.volumes(&usage.snapshot);
        volumes.retain(|(volume, _)| volume.claim.is_none());
        let mut walked = usage.clone();
        // In a turn of its own: it only reads, and callers who give up must not pile up walks.
        let walk = in_turn(self.config.pod_dir(pod.uid()).join("usage"), move |_| {
            walked.logs = disk_usage(&log_dir);
            for container in walked.containers.iter_mut().filter(|it| is_file_name(&it.name)) {
                container.logs = disk_usage(&log_dir.join(&container.name));
            }
            let measure = |(volume, path): (VolumeUsage, PathBuf)| {
                Some(VolumeUsage { disk: Disk::at(&path)?, used: disk_usage(&path), ..volume })
            };
            walked.volumes =
                kept.unwrap_or_else(|| volumes.into_iter().filter_map(measure).collect());
            Ok(walked)
        });
        match walk.await {
            Ok(walked) => *usage = walked,
            Err(why) => {
                return tracing::warn!(pod = ?pod.describe(), "cannot measure a pod's files: {why}");
            }
        }
        if is_fresh && !usage.volumes.is_empty() && !self.volume_period.is_zero() {
            self.kept().insert(pod.uid().into(), (Instant::now(), usage.volumes.clone()));
        }
    }

    async fn add_claims(&self, usage: &mut PodUsage) {
        let volumes = self.volumes(&usage.snapshot).into_iter();
        for (volume, path) in volumes.filter(|(volume, _)| volume.claim.is_some()) {
            let ask = in_turn(path, |path| Ok(Disk::at(path)));
            if let Ok(Ok(Some(disk))) = timeout(CLAIM_PATIENCE, ask).await {
                let inodes = (disk.inodes.total - disk.inodes.free).try_into().unwrap_or(0);
                let used = Footprint { bytes: disk.used_bytes, inodes };
                usage.volumes.push(VolumeUsage { used, disk, ..volume });
            }
        }
    }

    /// The volumes that can be measured, with no figures yet.
    fn volumes(&self, snapshot: &PodSnapshot) -> Vec<(VolumeUsage, PathBuf)> {
        let pod = &snapshot.pod;
        let pod_dir = self.config.pod_dir(pod.uid());
        let own = snapshot.volume_paths.iter().filter(|(_, path)| path.starts_with(&pod_dir));
        own.filter_map(|(name, path)| {
            let mut volumes = items(&pod.spec().volumes).iter();
            let volume = volumes.find(|it| it.name == *name && it.nfs.is_none())?;
            let claim = (volume.persistent_volume_claim.as_ref().map(|it| it.claim_name.clone()))
                .or_else(|| volume.ephemeral.as_ref().map(|_| format!("{}-{name}", pod.name())));
            let is_ephemeral = volume.config_map.is_some()
                || volume.empty_dir.as_ref().is_some_and(|it| text(&it.medium).is_empty());
            let (used, disk, time) = (Footprint::default(), Disk::default(), Timestamp::now());
            let volume = VolumeUsage { name: name.clone(), claim, used, disk, is_ephemeral, time };
            Some((volume, path.clone()))
        })
        .collect()
    }
}
