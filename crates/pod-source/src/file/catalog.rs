//! The last good pods of each file, and which of them run.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use k8s_openapi::api::core::v1::Pod;

use super::ExistingPod;
use super::ManifestProblem;
use super::alias::{Aliases, ChangedAt};
use super::content::Content;
use super::folder::Listing;
use super::identity::digest;
use super::manifest;
use super::manifest::full_name;
use super::problem::FieldError;
use super::state::SavedPod;
use crate::Source;

pub(super) struct Catalog {
    node: String,
    source: Source,
    files: BTreeMap<PathBuf, Record>,
    /// By `namespace/name`, with the file that each is taken from.
    running: BTreeMap<String, (PathBuf, Arc<Pod>)>,
    aliases: Aliases,
    /// What has been logged as skipped.
    skipped: BTreeSet<PathBuf>,
}

#[derive(Default)]
struct Record {
    last_good: Vec<Arc<Pod>>,
    /// Of the bytes that were parsed last, whether or not they were good.
    digest: Option<u128>,
    problems: Vec<ManifestProblem>,
    /// The file is rejected, but so new that it may only be unfinished. That is not told yet.
    is_settling: bool,
}

impl Catalog {
    pub(super) fn new(
        node: String,
        source: Source,
        saved: Vec<SavedPod>,
        saved_at: Option<SystemTime>,
    ) -> Self {
        let aliases = Aliases::new(&saved, saved_at);
        let (mut files, mut running) = (BTreeMap::<_, Record>::new(), BTreeMap::new());
        for SavedPod { file, pod, is_running, .. } in saved {
            files.entry(file.clone()).or_default().last_good.push(pod.clone());
            if is_running {
                running.insert(full_name(&pod), (file, pod));
            }
        }
        Self { node, source, files, running, aliases, skipped: BTreeSet::new() }
    }

    pub(super) fn running(&self) -> impl Iterator<Item = Arc<Pod>> {
        self.running.values().map(|(_, pod)| self.aliases.apply(pod))
    }

    pub(super) fn adopt(&mut self, existing: &[ExistingPod], changed_at: &ChangedAt) {
        for (file, pod) in self.running.values() {
            // Another agent may run what the file says now, of which the last good pod knows nothing.
            if !self.files.get(file).is_some_and(Record::is_rejected) {
                self.aliases.adopt(pod, changed_at(file), existing);
            }
        }
    }

    pub(super) fn saved(&self) -> Vec<SavedPod> {
        let saved = |(file, pod): (&PathBuf, &Arc<Pod>)| {
            let is_running = self.running.get(&full_name(pod)).is_some_and(|it| it.0 == *file);
            let alias = self.aliases.get(pod).cloned();
            SavedPod { file: file.clone(), pod: pod.clone(), is_running, alias }
        };
        self.candidates().map(saved).collect()
    }

    /// For a source of one manifest, whose pods stay its own if it is found in a new place.
    #[cfg(feature = "url")]
    pub(super) fn move_all_to(&mut self, place: &Path) {
        self.files = self.files.pop_first().map(|(_, it)| (place.into(), it)).into_iter().collect();
        self.running.values_mut().for_each(|(file, _)| place.clone_into(file));
    }

    /// The files of running pods that are gone.
    pub(super) fn missing(&self, listing: &Listing) -> Vec<PathBuf> {
        let files: BTreeSet<_> = self.running.values().map(|(file, _)| file).collect();
        let is_gone = |file: &&PathBuf| listing.is_complete && !has_manifest(listing, file);
        files.into_iter().filter(is_gone).cloned().collect()
    }

    /// Whether a rejection waits to be told.
    pub(super) fn is_settling(&self) -> bool {
        self.files.values().any(|record| record.is_settling)
    }

    /// Takes in a listing, and returns all that is wrong. If `is_patient`, a fresh file is not yet.
    pub(super) fn update(&mut self, listing: Listing, is_patient: bool) -> Vec<ManifestProblem> {
        if listing.is_complete {
            self.files.retain(|file, _| has_manifest(&listing, file));
        }
        self.log_skipped(&listing);
        for (path, content) in listing.files {
            match content {
                Content::Read { bytes, is_fresh, .. } => {
                    let record = self.files.entry(path.clone()).or_default();
                    record.read(&path, &bytes, &self.node, self.source, is_fresh && is_patient);
                }
                Content::Unreadable(why) => {
                    let record = self.files.entry(path.clone()).or_default();
                    (record.digest, record.is_settling) = (None, false);
                    record.reject(&path, FieldError::new("", why));
                }
                Content::BeingWritten | Content::Skipped(_) | Content::Leftover(_) => {}
            }
        }
        let duplicates = self.choose();
        self.aliases.retain(self.running.values().map(|(_, pod)| &**pod));
        let settled = self.files.values().filter(|record| !record.is_settling);
        let of_files = settled.flat_map(|record| record.problems.iter().cloned());
        listing.failure.into_iter().chain(of_files).chain(duplicates).collect()
    }

    fn candidates(&self) -> impl Iterator<Item = (&PathBuf, &Arc<Pod>)> {
        let files = self.files.iter();
        files.flat_map(|(file, record)| record.last_good.iter().map(move |pod| (file, pod)))
    }

    /// Gives each name to the file that has it, else to one with the very pod that runs, else to
    /// the first. Returns a problem for each of the others.
    fn choose(&mut self) -> Vec<ManifestProblem> {
        let mut candidates: Vec<_> = self.candidates().collect();
        let is_same = |a: &Pod, b: &Pod| a.metadata.uid == b.metadata.uid;
        candidates.sort_by_cached_key(|(file, pod)| match self.running.get(&full_name(pod)) {
            Some((owner, running)) => (owner != *file, !is_same(running, pod)),
            None => (true, true),
        });
        let (mut chosen, mut duplicates) = (BTreeMap::<_, (PathBuf, _)>::new(), Vec::new());
        for (file, pod) in candidates {
            let name = full_name(pod);
            if let Some((owner, _)) = chosen.get(&name) {
                let message = format!("the pod {name} is taken from {}", owner.display());
                duplicates.push(FieldError::new("metadata.name", message).rejects(file));
                continue;
            }
            // The pod that runs keeps the time at which it was first seen.
            let running = self.running.get(&name).map(|it| &it.1).filter(|it| is_same(it, pod));
            chosen.insert(name, (file.clone(), running.unwrap_or(pod).clone()));
        }
        for (name, (file, pod)) in &chosen {
            let known = self.files.get_mut(file).into_iter().flat_map(|it| &mut it.last_good);
            known.filter(|known| is_same(known, pod)).for_each(|known| known.clone_from(pod));
            if self.running.get(name).is_none_or(|(_, running)| !is_same(running, pod)) {
                tracing::info!("taking the static pod {name} from {file:?}");
            }
        }
        self.running = chosen;
        duplicates
    }

    fn log_skipped(&mut self, listing: &Listing) {
        let before = std::mem::take(&mut self.skipped);
        for (path, content) in &listing.files {
            match content {
                Content::Read { .. } | Content::Unreadable(_) | Content::BeingWritten => continue,
                _ if before.contains(path) => {}
                Content::Skipped(why) => tracing::info!("skipping {path:?}: {why}"),
                Content::Leftover(original) => {
                    tracing::warn!("skipping {path:?}: it looks like a leftover of {original:?}");
                }
            }
            self.skipped.insert(path.clone());
        }
    }
}

fn has_manifest(listing: &Listing, file: &Path) -> bool {
    !matches!(listing.files.get(file), None | Some(Content::Skipped(_) | Content::Leftover(_)))
}

impl Record {
    fn read(&mut self, path: &Path, bytes: &[u8], node: &str, source: Source, is_fresh: bool) {
        let digest = digest(bytes);
        if self.digest.replace(digest) == Some(digest) {
            self.is_settling &= is_fresh;
            return;
        }
        match manifest::parse(bytes, node, source) {
            Ok(manifest) => {
                self.last_good = manifest.pods;
                self.problems = manifest.warnings.into_iter().map(|it| it.warns_of(path)).collect();
            }
            Err(problem) => self.reject(path, problem),
        }
        self.is_settling = is_fresh && self.is_rejected();
    }

    fn is_rejected(&self) -> bool {
        self.problems.iter().any(|problem| problem.is_rejection)
    }

    fn reject(&mut self, path: &Path, mut problem: FieldError) {
        if !self.last_good.is_empty() {
            problem.message += "; its last good version stays in force";
        }
        self.problems = vec![problem.rejects(path)];
    }
}
