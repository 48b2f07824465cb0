//! Keeps the node's disks from filling: rotates logs, and removes what nothing needs.
//!
//! A pod's worker removes the pod's own old containers and sandboxes. This is for the rest.

mod containers;
mod images;
mod leftovers;
mod quiet;
mod rotation;
mod settings;
#[cfg(test)]
pub(crate) mod tests;
mod unlisted;

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use k8s_openapi::api::core::v1::ContainerImage;
pub use settings::Housekeeping;
use tokio::{
    sync::{Mutex, mpsc, watch},
    time::{Instant, Interval, MissedTickBehavior, interval, sleep, timeout_at},
};

use crate::{
    Config, ManagedPod, PodSnapshot, Pods, Report, Severity,
    runtime::{Observed, Runtime, RuntimeError},
};

/// How often the pods in memory are looked over. The runtime is called only if they have changed.
const LOOK_PERIOD: Duration = Duration::from_secs(10);
const COLLECTION_PERIOD: Duration = Duration::from_secs(300);
/// Lets the manager take in the pods that its sources have just listed.
const PAUSE_AFTER_SYNC: Duration = Duration::from_secs(5);
/// How long after the start the sources are waited for by what keeps a disk from filling.
const SYNC_PATIENCE: Duration = Duration::from_secs(30);

/// The housekeeping of one node. Cheap to clone.
#[derive(Clone)]
pub struct Housekeeper(Arc<House>);

struct House {
    settings: Housekeeping,
    config: Arc<Config>,
    runtime: Arc<dyn Runtime>,
    pods: Pods,
    /// Whether `pods` has those of all sources.
    has_synced: watch::Sender<bool>,
    sync_due_at: Instant,
    /// By UID, the runtime's other pods, while a source is overdue.
    unlisted: Mutex<HashMap<String, Arc<Observed>>>,
    images: Mutex<images::Records>,
    listed_images: watch::Sender<Arc<[ContainerImage]>>,
    removed_for_age: AtomicU64,
    removed_for_space: AtomicU64,
    /// A finished pod's worker does not look again, so it still shows these.
    removed_runs: Mutex<HashSet<String>>,
}

impl Housekeeper {
    /// A housekeeper for the manager that has this configuration, runtime and pods.
    pub fn new(
        settings: Housekeeping,
        config: Arc<Config>,
        runtime: Arc<dyn Runtime>,
        pods: Pods,
    ) -> Self {
        Self(Arc::new(House {
            settings,
            config,
            runtime,
            pods,
            has_synced: watch::Sender::default(),
            sync_due_at: Instant::now() + SYNC_PATIENCE,
            unlisted: Mutex::default(),
            images: Mutex::default(),
            listed_images: watch::Sender::default(),
            removed_for_age: AtomicU64::default(),
            removed_for_space: AtomicU64::default(),
            removed_runs: Mutex::default(),
        }))
    }

    /// How many images have been removed for each reason: `age` and `space`.
    pub fn removed_images(&self) -> Vec<(&'static str, u64)> {
        let House { removed_for_age: age, removed_for_space: space, .. } = &*self.0;
        vec![("age", age.load(Relaxed)), ("space", space.load(Relaxed))]
    }

    /// Changes each time that the images have been looked over.
    pub(crate) fn listed_images(&self) -> watch::Receiver<Arc<[ContainerImage]>> {
        self.0.listed_images.subscribe()
    }

    /// Removes the containers and logs of the pods that have finished. Their statuses stay.
    pub(crate) async fn reclaim_containers(&self) -> Result<(), RuntimeError> {
        self.0.remove_containers(containers::Of::Finished).await
    }

    /// Removes each image that no container uses and no pod names, unless it is pinned or new.
    pub(crate) async fn reclaim_images(&self) -> Result<(), RuntimeError> {
        // Until then, the images that pods name are not known.
        let mut has_synced = self.0.has_synced.subscribe();
        let _is_in_time =
            timeout_at(self.0.sync_due_at, has_synced.wait_for(|it| *it)).await.is_ok();
        self.0.remove_unused_images().await
    }

    /// Works for ever. Garbage is collected only after `synced`, which resolves once all sources
    /// have given the manager their pods.
    pub async fn run(
        self,
        synced: impl Future<Output = ()>,
        reports: mpsc::Sender<Report>,
    ) -> Infallible {
        let mut listed = self.0.listed_images.subscribe();
        let list_images = async {
            while listed.changed().await.is_ok() {
                let images = listed.borrow_and_update().clone();
                let _unheard = reports.send(Report::Images(images)).await;
            }
            std::future::pending().await
        };
        let collect = async {
            synced.await;
            sleep(PAUSE_AFTER_SYNC).await;
            self.0.has_synced.send_replace(true);
            self.0.collect_for_ever(&reports).await
        };
        // Side by side, so that a slow removal holds up no rotation.
        tokio::select! {
            never = self.0.rotate_for_ever() => never,
            never = self.0.follow_pods() => never,
            never = collect => never,
            never = list_images => never,
        }
    }
}

impl House {
    fn snapshots(&self) -> Vec<PodSnapshot> {
        self.pods.list().iter().map(ManagedPod::snapshot).collect()
    }

    async fn follow_pods(&self) -> Infallible {
        let (mut ticks, mut surveyed) = (every(LOOK_PERIOD), None);
        loop {
            ticks.tick().await;
            let pods = self.snapshots();
            let runs = pods.iter().flat_map(|pod| &pod.observed.runs);
            let images: HashSet<_> = runs.map(|run| run.image_id.clone()).collect();
            if surveyed.as_ref() != Some(&images) && self.survey_images().await.is_ok() {
                surveyed = Some(images);
            }
            if let Err(error) = self.remove_containers(containers::Of::Evicted).await {
                tracing::debug!("cannot remove the containers of an evicted pod: {error}");
            }
        }
    }

    async fn collect_for_ever(&self, reports: &mpsc::Sender<Report>) -> Infallible {
        let (mut ticks, mut failed_before) = (every(COLLECTION_PERIOD), false);
        loop {
            ticks.tick().await;
            if let Err(error) = self.remove_leftover_logs().await {
                tracing::warn!("cannot remove the logs of pods that are gone: {error}");
            }
            let result = self.collect_images().await;
            if let Err(failure) = &result {
                tracing::warn!("cannot collect images: {failure}");
                let is_short = matches!(failure, images::Failure::NotEnough { .. });
                let reasons = [
                    is_short.then_some("FreeDiskSpaceFailed"),
                    failed_before.then_some("ImageGCFailed"),
                ];
                for reason in reasons.into_iter().flatten() {
                    let (reason, message) = (reason.into(), failure.to_string());
                    let event = Report::NodeEvent { severity: Severity::Warning, reason, message };
                    let _unheard = reports.send(event).await;
                }
            }
            failed_before = result.is_err();
        }
    }
}

/// Ticks at once, and then in step with the others of its period, so that they share a wake-up.
fn every(period: Duration) -> Interval {
    let mut ticks = interval(period.max(Duration::from_millis(1)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    ticks
}
