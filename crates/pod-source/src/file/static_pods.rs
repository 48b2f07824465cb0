//! From manifests, wherever they were read, to the cache.

use std::{
    collections::HashSet,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use k8s_openapi::api::core::v1::Pod;

use super::{
    alias::{self, ChangedAt, ExistingPod},
    catalog::Catalog,
    folder::Listing,
    problem::ManifestProblem,
    state::Store,
};
use crate::{ConfigError, PodEntry, Removal, Source, cache::PodCache, lock, transform::Transform};

/// What is wrong with the manifests of all sources at present.
pub(crate) type Problems = Arc<Mutex<Vec<ManifestProblem>>>;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    node: String,
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) is_dry_run: bool,
}

impl Options {
    pub(crate) fn new(node: String) -> Self {
        Self { node, state_dir: None, is_dry_run: false }
    }
}

pub(crate) enum Adoption {
    /// No pod's UID is certain yet.
    Awaited,
    Due(Vec<ExistingPod>),
    Done,
}

/// The static pods of one source. Its methods block.
pub(crate) struct StaticPods {
    source: Source,
    is_dry_run: bool,
    pub(super) catalog: Catalog,
    pub(crate) adoption: Adoption,
    store: Option<Store>,
    transform: Transform,
    problems: Problems,
    /// Those of the problems that are this source's.
    shown: Vec<ManifestProblem>,
}

impl StaticPods {
    pub(crate) fn new(
        source: Source,
        Options { node, state_dir, is_dry_run }: Options,
        transform: Transform,
        problems: Problems,
    ) -> Result<Self, ConfigError> {
        crate::error::check_node_name(&node)?;
        let store = state_dir.map(|folder| Store::new(&folder, &node, source, is_dry_run));
        let saved = store.as_ref().map(Store::load).transpose()?.unwrap_or_default();
        let catalog = Catalog::new(node, source, saved, store.as_ref().and_then(Store::saved_at));
        let (adoption, shown) = (Adoption::Done, Vec::new());
        Ok(Self { source, is_dry_run, catalog, adoption, store, transform, problems, shown })
    }

    /// Takes in what a folder holds.
    pub(super) fn update(&mut self, listing: Listing, cache: &PodCache) {
        let is_known = listing.is_complete || !listing.files.is_empty();
        self.read(listing);
        self.publish(is_known, &alias::changed_at, cache);
    }

    /// Takes in the one manifest that the source has, or why it cannot be had. Returns whether it
    /// is good.
    #[cfg(feature = "url")]
    pub(crate) fn update_only(
        &mut self,
        name: PathBuf,
        manifest: Result<Vec<u8>, impl std::error::Error>,
        changed_at: std::time::SystemTime,
        cache: &PodCache,
    ) -> bool {
        use super::content::Content;
        let content = match manifest {
            Ok(bytes) => Content::Read { bytes, real: name.clone(), is_fresh: false },
            Err(error) => Content::Unreadable(error.to_string()),
        };
        self.catalog.move_all_to(&name);
        self.read(Listing { files: [(name, content)].into(), is_complete: true, failure: None });
        let is_good = !self.shown.iter().any(|problem| problem.is_rejection);
        self.publish(is_good, &move |_| Some(changed_at), cache);
        is_good
    }

    fn read(&mut self, listing: Listing) {
        let found = self.catalog.update(listing, !self.is_dry_run);
        found.iter().filter(|it| !self.shown.contains(it)).for_each(ManifestProblem::log);
        let mut all = lock(&self.problems);
        all.retain(|it| !self.shown.contains(it));
        all.extend(found.iter().cloned());
        self.shown = found;
    }

    /// Unless `is_known`, having no pods is no news, and does not sync the source.
    fn publish(&mut self, is_known: bool, changed_at: &ChangedAt, cache: &PodCache) {
        if !is_known && self.catalog.running().next().is_none() && !cache.has_synced(self.source) {
            return;
        }
        match &self.adoption {
            Adoption::Awaited => return,
            Adoption::Due(existing) => self.catalog.adopt(existing, changed_at),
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
        cache.edit(self.source, |edit| {
            edit.remove_where(Removal::Deleted, &|uid, _| !present.contains(uid));
            pods.iter().for_each(|pod| edit.put(pod.clone()));
        });
    }
}
