//! The messages of the stream.

use std::{
    ops::{BitOrAssign, Deref},
    sync::Arc,
};

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use podwright_core::Source;

use crate::Shape;

/// One message: the same operation on any number of pods from one source.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PodUpdate<P = Pod> {
    /// What happened to the pods.
    pub op: Op,
    /// The pods. Only a source's first ADD, and a REMOVE of `unreadable` pods, can have none.
    pub pods: Vec<PodEntry<P>>,
    /// Where the pods come from.
    pub source: Source,
    /// In a source's first ADD, the pods that exist but could not be read. Leave them alone.
    /// Each comes again: in an ADD once it can be read, or here in a REMOVE if it goes first.
    pub unreadable: Vec<UnreadablePod>,
    /// These pods are from a saved copy, so the source has not synced: its own first ADD is still
    /// to come, and may have them again. A [`PodSource`](crate::PodSource) never sets it.
    pub is_restored: bool,
}

impl PodUpdate {
    /// A message made by hand, to test a consumer.
    pub fn new(
        op: Op,
        source: Source,
        pods: impl IntoIterator<Item = impl Into<PodEntry>>,
    ) -> Self {
        Self {
            op,
            pods: pods.into_iter().map(Into::into).collect(),
            source,
            unreadable: Vec::new(),
            is_restored: false,
        }
    }
}

/// For each UID the order is `Add`, any number of `Update`s, `Remove`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The pod is new to the consumer. It may already be terminating or finished.
    Add,
    /// The pod changed; [`PodEntry::changes`] says how.
    Update,
    /// The pod is gone; [`PodEntry::removal`] says why.
    Remove,
}

impl Op {
    /// `ADD`, `UPDATE` or `REMOVE`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Add => "ADD",
            Self::Update => "UPDATE",
            Self::Remove => "REMOVE",
        }
    }
}

/// A pod in a [`PodUpdate`], with what is known about its change. Dereferences to the [`Pod`],
/// or to its other [`Shape`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PodEntry<P = Pod> {
    /// The pod, without `managedFields`. In a REMOVE, its last known state.
    pub pod: Arc<P>,
    /// In an UPDATE, what has changed since the state that the consumer was last given.
    pub changes: Changes,
    /// In a REMOVE, why the pod is gone.
    pub removal: Option<Removal>,
    /// Paths under `spec` that are newer than `k8s_openapi` and so are missing from `pod`,
    /// such as `spec.containers[0].newField`. A view has none.
    pub unknown_fields: Vec<String>,
}

impl<P: Shape> PodEntry<P> {
    /// The pod's UID, which is its identity.
    pub fn uid(&self) -> &str {
        self.pod.identity()[0]
    }

    /// The pod's namespace and name.
    pub fn full_name(&self) -> (&str, &str) {
        let [_, namespace, name] = self.pod.identity();
        (namespace, name)
    }
}

impl<P> Deref for PodEntry<P> {
    type Target = P;

    fn deref(&self) -> &P {
        &self.pod
    }
}

impl From<Arc<Pod>> for PodEntry {
    fn from(pod: Arc<Pod>) -> Self {
        Self { pod, changes: Changes::default(), removal: None, unknown_fields: Vec::new() }
    }
}

impl From<Pod> for PodEntry {
    fn from(pod: Pod) -> Self {
        Arc::new(pod).into()
    }
}

/// What an UPDATE changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changes {
    /// The spec.
    pub spec: bool,
    /// Labels, annotations or other metadata, such as owners and finalizers.
    pub metadata: bool,
    /// The status.
    pub status: bool,
    /// Deletion began, or its grace period was shortened.
    pub deletion: bool,
}

impl Changes {
    pub(crate) fn between(old: &Pod, new: &Pod) -> Self {
        Self {
            spec: old.spec != new.spec,
            status: old.status != new.status,
            ..Self::in_metadata(&old.metadata, &new.metadata)
        }
    }

    pub(crate) fn in_metadata(a: &ObjectMeta, b: &ObjectMeta) -> Self {
        Self {
            metadata: a.labels != b.labels
                || a.annotations != b.annotations
                || a.owner_references != b.owner_references
                || a.finalizers != b.finalizers
                || a.generate_name != b.generate_name,
            deletion: a.deletion_timestamp != b.deletion_timestamp
                || a.deletion_grace_period_seconds != b.deletion_grace_period_seconds,
            ..Self::default()
        }
    }

    /// The names of the fields that are true.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let Self { spec, metadata, status, deletion } = self;
        [(spec, "spec"), (metadata, "metadata"), (status, "status"), (deletion, "deletion")]
            .into_iter()
            .filter_map(|(changed, name)| changed.then_some(name))
    }
}

impl BitOrAssign for Changes {
    fn bitor_assign(&mut self, other: Self) {
        self.spec |= other.spec;
        self.metadata |= other.metadata;
        self.status |= other.status;
        self.deletion |= other.deletion;
    }
}

/// Why a pod was removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Removal {
    /// Its deletion was seen.
    Deleted,
    /// It went away while the source was not watching.
    Missed,
    /// It still exists, but no longer passes the filter.
    Filtered,
}

impl Removal {
    /// `deleted`, `missed` or `filtered`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deleted => "deleted",
            Self::Missed => "missed",
            Self::Filtered => "filtered",
        }
    }
}

/// A pod that exists but could not be decoded.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct UnreadablePod {
    /// Its UID.
    pub uid: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl UnreadablePod {
    /// One made by hand, to test a consumer.
    pub fn new(
        uid: impl Into<String>,
        namespace: impl Into<String>,
        name: impl Into<String>,
    ) -> Self {
        Self { uid: uid.into(), namespace: namespace.into(), name: name.into() }
    }
}
