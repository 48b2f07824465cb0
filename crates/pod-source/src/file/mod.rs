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
#[cfg(test)]
mod tests;
mod validate;
mod yaml;

use std::{
    collections::HashSet,
    path::{self, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use k8s_openapi::api::core::v1::Pod;
use tokio::{task::spawn_blocking, time::sleep};

use self::{
    absence::{ABSENCE, Absences},
    catalog::Catalog,
    content::{Content, SETTLING},
    folder::Listing,
    notify::Notifier,
    state::Store,
};
pub use self::{alias::ExistingPod, problem::ManifestProblem};
use crate::{ConfigError, PodEntry, Removal, Source, cache::PodCache, lock, transform::Transform};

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
    node: String,
    state_dir: Option<PathBuf>,
    is_dry_run: bool,
    rescan_period: Duration,
}

impl Manifests {
    /// The manifests at `path`, which need not exist yet, as pods of the node named `node`.
    pub fn new(path: impl Into<PathBuf>, node: impl Into<String>) -> Self {
        let rescan_period = Duration::from_secs(20);
        Self {
            path: path.into(),
            node: node.into(),
            state_dir: None,
            is_dry_run: false,
            rescan_period,
        }
    }

    /// Keeps each file's last good pods in this folder, so that a broken file does not lose them
    /// at a restart either. Only one source may use the folder at a time.
    pub fn state_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.state_dir = Some(folder.into());
        self
    }

    /// Only reads the state folder, so as to show what another source that uses it would do.
    /// A file that has just been written is judged at once.
    pub fn dry_run(mut self) -> Self {
        self.is_dry_run = true;
        self
    }

    /// How often to look for changes that inotify cannot see, as on NFS: from a second to a day,
    /// and 20 s by default.
    pub fn rescan_period(mut self, period: Duration) -> Self {
        self.rescan_period = period.clamp(Duration::from_secs(1), Duration::from_secs(86_400));
        self
    }
}

/// What is wrong with the manifests at present.
pub(crate) type Problems = Arc<Mutex<Vec<ManifestProblem>>>;

/// Gives the static pods that the node has already.
pub(crate) type Existing = BoxFuture<'static, Vec<ExistingPod>>;

enum Adoption {
    /// No pod's UID is certain yet.
    Awaited,
    Due(Vec<ExistingPod>),
    Done,
}

pub(crate) struct FileInput {
    path: PathBuf,
    rescan_period: Duration,
    is_dry_run: bool,
    catalog: Catalog,
    adoption: Adoption,
    store: Option<Store>,
    transform: Transform,
    pub(crate) problems: Problems,
}

impl FileInput {
    pub(crate) fn new(manifests: Manifests, transform: Transform) -> Result<Self, ConfigError> {
        let Manifests { path, node, state_dir, is_dry_run, rescan_period } = manifests;
        crate::error::check_node_name(&node)?;
        let path = path::absolute(&path)
            .map_err(|error| ConfigError::ManifestPath { path, cause: error.to_string() })?;
        let store = state_dir.map(|folder| Store::new(&folder, &node, is_dry_run));
        let saved = store.as_ref().map(Store::load).transpose()?.unwrap_or_default();
        let catalog = Catalog::new(node, saved, store.as_ref().and_then(Store::saved_at));
        let (adoption, problems) = (Adoption::Done, Problems::default());
        Ok(Self { path, rescan_period, is_dry_run, catalog, adoption, store, transform, problems })
    }

    pub(crate) async fn run(mut self, cache: Arc<PodCache>, mut existing: Option<Existing>) {
        if existing.is_some() {
            self.adoption = Adoption::Awaited;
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
            let away = absences.recent(self.catalog.missing(&listing), Instant::now());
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
                self.update(listing, &cache_for_update);
                self
            };
            let Ok(done) = spawn_blocking(update).await else { return cache.stop() };
            self = done;
            if self.catalog.is_settling() {
                period = period.min(SETTLING / 4);
            }
            tokio::select! {
                () = notifier.changed(period) => {}
                Some(found) = async { Some(existing.as_mut()?.await) } => {
                    (self.adoption, existing) = (Adoption::Due(found), None);
                }
            }
        }
    }

    fn update(&mut self, listing: Listing, cache: &PodCache) {
        let is_known = listing.is_complete || !listing.files.is_empty();
        let problems = self.catalog.update(listing, !self.is_dry_run);
        let mut shown = lock(&self.problems);
        problems.iter().filter(|it| !shown.contains(it)).for_each(ManifestProblem::log);
        *shown = problems;
        drop(shown);
        if !is_known && self.catalog.running().next().is_none() && !cache.has_synced(Source::File) {
            return;
        }
        match &self.adoption {
            Adoption::Awaited => return,
            Adoption::Due(existing) => self.catalog.adopt(existing),
            Adoption::Done => {}
        }
        self.adoption = Adoption::Done;
        // First on disk, so that no pod runs that a restart could forget.
        if let Some(store) = &mut self.store {
            store.save(&self.catalog.saved());
        }
        let entry = |pod: Arc<Pod>| {
            let mut entry = PodEntry::from(pod);
            if self.transform.is_set() {
                self.transform.apply(Arc::make_mut(&mut entry.pod));
            }
            entry
        };
        let pods: Vec<_> = self.catalog.running().map(entry).collect();
        let present: HashSet<_> = pods.iter().map(PodEntry::uid).collect();
        cache.edit(Source::File, |edit| {
            edit.remove_where(Removal::Deleted, &|uid, _| !present.contains(uid));
            pods.iter().for_each(|pod| edit.put(pod.clone()));
        });
    }
}
