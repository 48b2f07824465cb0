//! Manifest files as a source: the kubelet's static pods.

mod absence;
mod alias;
mod catalog;
mod content;
mod defaults;
mod fields;
mod folder;
mod identity;
mod manifest;
mod notify;
mod problem;
mod state;
mod static_pods;
#[cfg(test)]
pub(crate) mod tests;
mod validate;
mod yaml;

use std::{
    path::{self, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use tokio::{task::spawn_blocking, time::sleep};

pub(crate) use self::static_pods::{Adoption, Options, Problems, StaticPods};
use self::{
    absence::{ABSENCE, Absences},
    content::{Content, SETTLING},
    notify::Notifier,
};
pub use self::{alias::ExistingPod, problem::ManifestProblem};
use crate::{ConfigError, Source, cache::PodCache, transform::Transform};

/// Where a node's static pods are described: a folder of manifests, or one file.
///
/// ```
/// use pod_source::{Manifests, PodSource};
///
/// let manifests = Manifests::new("/etc/kubernetes/manifests", "node-1");
/// let source = PodSource::builder().files(manifests).build()?;
/// # Ok::<(), pod_source::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Manifests {
    path: PathBuf,
    options: Options,
    rescan_period: Duration,
}

impl Manifests {
    /// The manifests at `path`, which need not exist yet, as pods of the node named `node`.
    pub fn new(path: impl Into<PathBuf>, node: impl Into<String>) -> Self {
        let (options, rescan_period) = (Options::new(node.into()), Duration::from_secs(20));
        Self { path: path.into(), options, rescan_period }
    }

    /// Keeps each file's last good pods in this folder, so that a broken file does not lose them
    /// at a restart either. Only one source may use the folder at a time.
    pub fn state_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.state_dir = Some(folder.into());
        self
    }

    /// Only reads the state folder, so as to show what another source that uses it would do.
    /// A file that has just been written is judged at once.
    pub fn dry_run(mut self) -> Self {
        self.options.is_dry_run = true;
        self
    }

    /// How often to look for changes that inotify cannot see, as on NFS: from a second to a day,
    /// and 20 s by default.
    pub fn rescan_period(mut self, period: Duration) -> Self {
        self.rescan_period = period.clamp(Duration::from_secs(1), Duration::from_secs(86_400));
        self
    }
}

/// Gives the static pods that the node has already.
pub(crate) type Existing = BoxFuture<'static, Vec<ExistingPod>>;

pub(crate) struct FileInput {
    path: PathBuf,
    rescan_period: Duration,
    pods: StaticPods,
    pub(crate) problems: Problems,
}

impl FileInput {
    pub(crate) fn new(manifests: Manifests, transform: Transform) -> Result<Self, ConfigError> {
        let Manifests { path, options, rescan_period } = manifests;
        let problems = Problems::default();
        let pods = StaticPods::new(Source::File, options, transform, problems.clone())?;
        let path = path::absolute(&path)
            .map_err(|error| ConfigError::ManifestPath { path, cause: error.to_string() })?;
        Ok(Self { path, rescan_period, pods, problems })
    }

    pub(crate) async fn run(mut self, cache: Arc<PodCache>, mut existing: Option<Existing>) {
        if existing.is_some() {
            self.pods.adoption = Adoption::Awaited;
        }
        let mut notifier = Notifier::new();
        let mut absences = Absences::default();
        let mut has_waited = false;
        loop {
            let read = move || (folder::read(&self.path, &mut notifier), self, notifier);
            let mut listing;
            let Ok(done) = spawn_blocking(read).await else { return cache.stop() };
            (listing, self, notifier) = done;
            notifier.drain();
            listing.hold(&notifier);
            let away = absences.recent(self.pods.catalog.missing(&listing), Instant::now());
            // Waiting makes one change of a rename. Waiting only once lets no file hold up the rest.
            if !away.is_empty() && !std::mem::replace(&mut has_waited, true) {
                sleep(ABSENCE).await;
                continue;
            }
            has_waited = false;
            let mut period = if away.is_empty() { self.rescan_period } else { ABSENCE };
            listing.files.extend(away.into_iter().map(|file| (file, Content::BeingWritten)));
            // A file that was renamed during the listing may be in it under neither name.
            listing.is_complete &= !notifier.has_moves();

            let cache_for_update = cache.clone();
            let update = move || {
                self.pods.update(listing, &cache_for_update);
                self
            };
            let Ok(done) = spawn_blocking(update).await else { return cache.stop() };
            self = done;
            if self.pods.catalog.is_settling() {
                period = period.min(SETTLING / 4);
            }
            tokio::select! {
                () = notifier.changed(period) => {}
                Some(found) = async { Some(existing.as_mut()?.await) } => {
                    (self.pods.adoption, existing) = (Adoption::Due(found), None);
                }
            }
        }
    }
}
