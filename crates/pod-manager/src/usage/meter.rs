//! Measures pods.

use std::{
    collections::HashMap,
    ops::Add,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
use k8s_openapi::jiff::Timestamp;
use podwright_core::{
    pod::PodExt,
    resources::qos_class,
    sync::lock,
    usage::{FsUsage, Memory},
};
use podwright_host::Cgroup;
use podwright_volumes::{Figures, Measurable, in_turn, measurable};
use tokio::time::{Instant, timeout};

use super::{PodUsage, VolumeUsage, files};
use crate::{
    Config, PodSnapshot,
    layout::has_safe_names,
    runtime::{ContainerUsage, Runtime, RuntimeError},
};

/// A file server or driver that is down costs only the figures of its volumes.
const CLAIM_PATIENCE: Duration = Duration::from_secs(2);

/// How much to measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// What the kernel and the runtime have counted already.
    Compute,
    /// Logs and volumes too, which takes a walk over their files.
    All,
    /// Only the logs and the claims, for which the runtime is not asked.
    LogsAndClaims,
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
        if scope == Scope::LogsAndClaims {
            return self.logs_and_claims(pods).await;
        }
        let only = if let [only] = &pods[..] { Some(only.pod.uid()) } else { None };
        let containers = match self.runtime.stats() {
            Some(stats) => stats.container_usage(only).await?,
            None => Vec::new(),
        };
        let containers = containers.iter().map(|usage| (usage.id.as_str(), usage)).collect();
        let mut usages = Vec::with_capacity(pods.len());
        for snapshot in pods {
            usages.push(self.counters(snapshot, &containers).await);
            tokio::task::yield_now().await;
        }
        if scope == Scope::All {
            self.add_files(&mut usages).await;
        }
        Ok(usages)
    }

    /// Adds to a measurement of [`Scope::Compute`] what [`Scope::All`] has besides.
    pub async fn add_files(&self, usages: &mut [PodUsage]) {
        lock(&self.kept).retain(|_, (walked, _)| walked.elapsed() < self.volume_period);
        for usage in &mut *usages {
            let (meter, pod, before) = (self.clone(), usage.snapshot.pod.clone(), usage.clone());
            // In a turn of its own: it only reads, and callers who give up must not pile up walks.
            let turn = self.config.pod_dir(pod.uid()).join("usage");
            match in_turn(turn, move |_| meter.walk(before)).await {
                Ok(walked) => *usage = walked,
                Err(why) => {
                    tracing::warn!(pod = ?pod.describe(), "cannot measure a pod's files: {why}")
                }
            }
        }
        self.add_all_claims(usages).await;
    }

    async fn counters(
        &self,
        snapshot: PodSnapshot,
        all: &HashMap<&str, &ContainerUsage>,
    ) -> PodUsage {
        let usage = PodUsage::new(snapshot, |id| all.get(id).map(|it| (*it).clone()));
        let (pod, parts) = (&usage.snapshot.pod, || usage.containers.iter().map(|it| &it.usage));
        let cgroup =
            self.runtime.cgroup_of(Some((pod.uid(), qos_class(pod)))).await.map(Cgroup::new);
        PodUsage {
            cpu_time: (cgroup.as_ref().and_then(Cgroup::cpu_time))
                .or_else(|| parts().filter_map(|it| it.cpu_time).reduce(Duration::saturating_add)),
            memory: (cgroup.as_ref().and_then(Cgroup::memory))
                .or_else(|| parts().filter_map(|it| it.memory).reduce(Memory::add)),
            processes: cgroup.as_ref().and_then(Cgroup::processes),
            cgroup,
            ..usage
        }
    }

    async fn logs_and_claims(&self, pods: Vec<PodSnapshot>) -> Result<Vec<PodUsage>, RuntimeError> {
        let meter = self.clone();
        let measure = move |_: &Path| {
            let unmeasured =
                |id: &str| Some(ContainerUsage { id: id.into(), ..Default::default() });
            let mut usages =
                Vec::from_iter(pods.into_iter().map(|it| PodUsage::new(it, unmeasured)));
            let with_folders = usages.iter_mut().filter(|it| has_safe_names(&it.snapshot.pod));
            with_folders.for_each(|it| meter.add_logs(it));
            usages
        };
        let measured = in_turn(self.config.pod_logs_dir.clone(), measure).await;
        let mut usages = measured.map_err(|why| RuntimeError::Failed(why.to_string()))?;
        self.add_all_claims(&mut usages).await;
        Ok(usages)
    }

    /// Blocks.
    fn add_logs(&self, usage: &mut PodUsage) {
        let logs = files::by_container(&self.config.pod_log_dir(&usage.snapshot.pod));
        for run in &mut usage.containers {
            run.logs = logs.get(&run.name).copied().unwrap_or_default();
        }
        usage.logs = logs.into_values().sum();
    }

    /// Blocks.
    fn walk(&self, mut usage: PodUsage) -> PodUsage {
        usage.is_walked = true;
        if !has_safe_names(&usage.snapshot.pod) {
            return usage;
        }
        self.add_logs(&mut usage);
        let pod = &usage.snapshot.pod;
        let messages = files::by_container(&self.config.termination_logs_dir(pod.uid()));
        for run in &mut usage.containers {
            run.termination_logs = messages.get(&run.name).copied().unwrap_or_default();
        }
        let sandbox = usage.snapshot.observed.ready_sandbox().map(|sandbox| sandbox.id.as_str());
        let processes = usage.cgroup.as_ref().map(|cgroup| cgroup.members(sandbox));
        usage.node_files = messages.into_values().sum::<FsUsage>()
            + files::of_file(&self.config.hosts_file(pod.uid()))
            + files::of_sandbox(&processes.unwrap_or_default());
        let kept = lock(&self.kept).get(pod.uid()).map(|(_, volumes)| volumes.clone());
        usage.volumes = kept.unwrap_or_else(|| {
            let all = self.volumes(&usage.snapshot).into_iter();
            let volumes = all.filter(|it| !it.is_external());
            let volumes =
                Vec::from_iter(volumes.filter_map(|it| Some(usage_of(it.measure()?, it))));
            if !volumes.is_empty() && !self.volume_period.is_zero() {
                lock(&self.kept).insert(pod.uid().into(), (Instant::now(), volumes.clone()));
            }
            volumes
        });
        usage
    }

    async fn add_all_claims(&self, usages: &mut [PodUsage]) {
        let mut asked = Vec::new();
        for usage in usages {
            let mut volumes = self.volumes(&usage.snapshot);
            volumes.retain(Measurable::is_external);
            if !volumes.is_empty() {
                asked.push(self.add_claims(usage, volumes));
            }
            tokio::task::consume_budget().await;
        }
        join_all(asked).await;
    }

    async fn add_claims(&self, usage: &mut PodUsage, volumes: Vec<Measurable>) {
        let ask = async |volume: Measurable| {
            let figures = timeout(CLAIM_PATIENCE, volume.ask(self.volume_period)).await.ok()??;
            Some(usage_of(figures, volume))
        };
        let measured = join_all(volumes.into_iter().map(ask)).await;
        usage.volumes.extend(measured.into_iter().flatten());
    }

    fn volumes(&self, snapshot: &PodSnapshot) -> Vec<Measurable> {
        measurable(&snapshot.pod, &self.config.pod_dir(snapshot.pod.uid()), &snapshot.volumes)
    }
}

fn usage_of(Figures { disk, used, is_abnormal, .. }: Figures, volume: Measurable) -> VolumeUsage {
    let Measurable { name, claim, is_ephemeral, .. } = volume;
    VolumeUsage { name, claim, used, disk, is_abnormal, is_ephemeral, time: Timestamp::now() }
}
