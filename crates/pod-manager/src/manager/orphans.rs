//! Pods that are on the node, and that no source has claimed.

use std::collections::{HashMap, HashSet};

use k8s_openapi::{
    api::core::v1::{Container, Lifecycle, Pod, PodSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use pod_source::Source;

use super::workers::Workers;
use crate::runtime::FoundPod;

#[derive(Default)]
pub(super) struct Orphans {
    /// Each source, and whether it has synced.
    sources: Vec<(Source, bool)>,
    unclaimed: HashMap<String, FoundPod>,
    /// These exist in a source that could not read them.
    unreadable: HashSet<String>,
    /// These are of a source that is not configured, and have been warned of.
    foreign: HashSet<String>,
}

impl Orphans {
    pub(super) fn new(sources: &[Source], found: Vec<FoundPod>) -> Self {
        let sources = sources.iter().map(|source| (*source, false)).collect();
        let mut orphans = Self { sources, ..Self::default() };
        orphans.add(found);
        orphans
    }

    /// A later entry for a UID replaces an earlier one.
    pub(super) fn add(&mut self, found: impl IntoIterator<Item = FoundPod>) {
        self.unclaimed.extend(found.into_iter().map(|pod| (pod.uid.clone(), pod)));
    }

    pub(super) fn set_spared(&mut self, uid: String, is_spared: bool) {
        if is_spared {
            self.unreadable.insert(uid)
        } else {
            self.unreadable.remove(&uid)
        };
    }

    /// Whether anything of this pod was found on the node.
    pub(super) fn claim(&mut self, uid: &str) -> bool {
        self.unreadable.remove(uid);
        self.unclaimed.remove(uid).is_some()
    }

    pub(super) fn mark_synced(&mut self, source: Source) {
        self.sources.iter_mut().for_each(|(known, synced)| *synced |= *known == source);
    }

    pub(super) fn all_synced(&self) -> bool {
        self.sources.iter().all(|(_, synced)| *synced)
    }

    /// Removes the pods whose source has synced without them. A pod of a source that is not
    /// configured is left alone, and one of no recorded source waits for all of them.
    pub(super) fn collect(&mut self, workers: &mut Workers) {
        let all_synced = self.all_synced();
        self.unclaimed.retain(|uid, pod| {
            if let Some(source) = &pod.source
                && self.sources.iter().all(|(known, _)| known.as_str() != source)
                && self.foreign.insert(uid.clone())
            {
                tracing::warn!(namespace = ?pod.namespace, name = ?pod.name, ?uid, ?source, "leaving a pod alone, since its source is not configured");
            }
            let is_its_source = |(source, synced): &&(Source, bool)| {
                pod.source.as_ref().map_or(all_synced, |name| *synced && name == source.as_str())
            };
            let source = self.sources.iter().find(is_its_source).filter(|_| !self.unreadable.contains(uid));
            let Some((source, _)) = source else { return true };
            tracing::info!(namespace = ?pod.namespace, name = ?pod.name, ?uid, "removing a pod that its source no longer has");
            workers.remove_orphan(stand_in(std::mem::take(pod)).into(), *source);
            false
        });
    }
}

/// As much of a pod as it takes to stop it gracefully.
fn stand_in(found: FoundPod) -> Pod {
    let container = |(name, hook)| {
        let lifecycle = Lifecycle { pre_stop: Some(hook), ..Lifecycle::default() };
        Container { name, lifecycle: Some(lifecycle), ..Container::default() }
    };
    let spec = PodSpec {
        containers: found.pre_stop.into_iter().map(container).collect(),
        termination_grace_period_seconds: found
            .grace
            .and_then(|grace| grace.as_secs().try_into().ok()),
        ..PodSpec::default()
    };
    let (uid, namespace, name) = (Some(found.uid), Some(found.namespace), Some(found.name));
    let metadata = ObjectMeta { uid, namespace, name, ..ObjectMeta::default() };
    Pod { metadata, spec: Some(spec), status: None }
}
