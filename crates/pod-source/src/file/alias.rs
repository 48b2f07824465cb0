//! Static pods that go by the UID that another agent gave them.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::pod::PodExt;

use super::{identity, manifest::full_name, state::SavedPod};

/// A static pod that is on the node already, for [`Builder::adopt`](crate::Builder::adopt).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExistingPod {
    /// Its namespace.
    pub namespace: String,
    /// Its name, which ends in the node's.
    pub name: String,
    /// The UID under which it was started.
    pub uid: String,
    /// When its newest sandbox was created.
    pub since: SystemTime,
}

impl ExistingPod {
    /// The pod of this name, as it was started at `since`.
    pub fn new(
        namespace: impl Into<String>,
        name: impl Into<String>,
        uid: impl Into<String>,
        since: SystemTime,
    ) -> Self {
        Self { namespace: namespace.into(), name: name.into(), uid: uid.into(), since }
    }
}

/// When the manifest at a path was last changed, if that is known.
pub(super) type ChangedAt = dyn Fn(&Path) -> Option<SystemTime>;

pub(super) struct Aliases {
    /// By the pod's own UID, which a change to its manifest replaces.
    of: BTreeMap<String, String>,
    /// The UIDs under which the last run had pods.
    known: Vec<String>,
    /// When the last run last changed them. What is older, and not known, had been replaced.
    known_at: Option<SystemTime>,
}

impl Aliases {
    pub(super) fn new(saved: &[SavedPod], saved_at: Option<SystemTime>) -> Self {
        let alias = |it: &SavedPod| Some((it.pod.uid().to_owned(), it.alias.clone()?));
        let goes_by = |it: &SavedPod| it.alias.clone().unwrap_or_else(|| it.pod.uid().into());
        Self {
            of: saved.iter().filter_map(alias).collect(),
            known: saved.iter().map(goes_by).collect(),
            known_at: saved_at,
        }
    }

    /// Gives a pod the UID of the newest existing one of its name, if that was made after the last
    /// change to the pod's manifest.
    pub(super) fn adopt(
        &mut self,
        pod: &Pod,
        changed_at: Option<SystemTime>,
        existing: &[ExistingPod],
    ) {
        let name = full_name(pod);
        let of_name = existing.iter().filter(|it| name == format!("{}/{}", it.namespace, it.name));
        let Some(newest) = of_name.max_by_key(|it| it.since) else { return };
        if newest.uid == pod.uid() {
            self.of.remove(pod.uid());
        } else if !self.known.contains(&newest.uid)
            && self.known_at.is_none_or(|time| time < newest.since)
            && changed_at.is_some_and(|time| time < newest.since)
        {
            tracing::info!("adopting the static pod {name}, which has the UID {:?}", newest.uid);
            self.of.insert(pod.uid().into(), newest.uid.clone());
        }
    }

    /// Forgets the aliases of all pods but these.
    pub(super) fn retain<'a>(&mut self, pods: impl Iterator<Item = &'a Pod> + Clone) {
        self.of.retain(|own, _| pods.clone().any(|pod| pod.uid() == own));
    }

    pub(super) fn get(&self, pod: &Pod) -> Option<&String> {
        self.of.get(pod.uid())
    }

    /// The pod as others are to see it.
    pub(super) fn apply(&self, pod: &Arc<Pod>) -> Arc<Pod> {
        let mut pod = pod.clone();
        if let Some(alias) = self.get(&pod) {
            identity::set_uid(Arc::make_mut(&mut pod), alias.clone());
        }
        pod
    }
}

/// The inode's time, which a rename moves too, and which `cp -p` and `touch` cannot set back.
pub(super) fn changed_at(file: &Path) -> Option<SystemTime> {
    let time = |metadata: fs::Metadata| {
        let (seconds, nanos) = (metadata.ctime().try_into(), metadata.ctime_nsec().try_into());
        SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds.ok()?, nanos.ok()?))
    };
    Some(time(fs::metadata(file).ok()?)?.max(time(fs::symlink_metadata(file).ok()?)?))
}
