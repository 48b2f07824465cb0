//! The compact view of a pod.

mod json;
#[cfg(test)]
mod tests;
mod wire;

use std::{collections::BTreeMap, fmt, net::IpAddr};

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time},
    jiff::Timestamp,
};
pub use podwright_core::containers::Role as ContainerKind;
use serde::Serialize;

use crate::Changes;

/// What most agents need of a pod: its identity, labels, annotations, owners, addresses, phase and
/// containers. [`Builder::build_compact`](crate::Builder::build_compact) makes a source of these.
///
/// ```
/// let pod = pod_source::PodView::from_json(
///     r#"{"metadata": {"name": "web", "labels": {"app": "shop"}},
///         "spec": {"containers": [{"name": "app", "image": "shop:2"}]}}"#,
/// )?;
/// assert_eq!(pod.label("app"), Some("shop"));
/// assert_eq!(pod.container("app").map(|app| (app.image, app.id)), Some(("shop:2", None)));
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct PodView {
    /// All the strings, in one allocation and in a fixed order, so that equal views have equal fields.
    text: Box<str>,
    uid: Span,
    namespace: Span,
    name: Span,
    phase: Span,
    /// Sorted by key, as the annotations are.
    labels: Box<[[Span; 2]]>,
    annotations: Box<[[Span; 2]]>,
    owners: Box<[Owner]>,
    containers: Box<[Container]>,
    ips: Box<[IpAddr]>,
    host_ips: Box<[IpAddr]>,
    created: Option<Timestamp>,
    deleted: Option<Timestamp>,
    uses_host_network: bool,
}

/// Where a string starts and ends in `text`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Span(u32, u32);

#[derive(Clone, PartialEq, Eq)]
struct Owner {
    api_version: Span,
    kind: Span,
    name: Span,
    uid: Span,
    controller: bool,
}

#[derive(Clone, PartialEq, Eq)]
struct Container {
    name: Span,
    kind: ContainerKind,
    image: Span,
    id: Span,
    previous_id: Span,
    restart_count: u32,
}

/// One of the owners in a [`PodView`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct OwnerView<'a> {
    /// Such as `apps/v1`.
    pub api_version: &'a str,
    /// Such as `ReplicaSet`.
    pub kind: &'a str,
    /// Its name.
    pub name: &'a str,
    /// Its UID.
    pub uid: &'a str,
    /// Whether it is the one owner that controls the pod.
    pub controller: bool,
}

/// One of the containers in a [`PodView`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ContainerView<'a> {
    /// Its name.
    pub name: &'a str,
    /// When it runs, in the life of its pod.
    #[serde(serialize_with = "json::kind")]
    pub kind: ContainerKind,
    /// Its image, as the spec has it.
    pub image: &'a str,
    /// The ID of its present run, with a scheme such as `containerd://`, once the status has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<&'a str>,
    /// The same for its previous run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_id: Option<&'a str>,
    /// How often it has been restarted.
    pub restart_count: u32,
}

impl PodView {
    /// The pod's UID, which is its identity.
    pub fn uid(&self) -> &str {
        self.text(self.uid)
    }

    /// Its namespace.
    pub fn namespace(&self) -> &str {
        self.text(self.namespace)
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.text(self.name)
    }

    /// Its labels, sorted by key.
    pub fn labels(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.pairs(&self.labels)
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.find(&self.labels, key)
    }

    /// Its annotations, sorted by key.
    pub fn annotations(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.pairs(&self.annotations)
    }

    /// The value of one annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.find(&self.annotations, key)
    }

    /// If this is the mirror of a static pod, the UID that the static pod has on its node.
    pub fn mirror_of(&self) -> Option<&str> {
        self.annotation("kubernetes.io/config.mirror")
    }

    /// Its direct owners.
    pub fn owners(&self) -> impl ExactSizeIterator<Item = OwnerView<'_>> {
        self.owners.iter().map(|owner| OwnerView {
            api_version: self.text(owner.api_version),
            kind: self.text(owner.kind),
            name: self.text(owner.name),
            uid: self.text(owner.uid),
            controller: owner.controller,
        })
    }

    /// When it was created.
    pub fn creation_timestamp(&self) -> Option<Timestamp> {
        self.created
    }

    /// If it is being deleted, the end of its grace period.
    pub fn deletion_timestamp(&self) -> Option<Timestamp> {
        self.deleted
    }

    /// A copy of all the above, for code that takes an `ObjectMeta`.
    pub fn metadata(&self) -> ObjectMeta {
        let map = |pairs| {
            let mut map = BTreeMap::new();
            map.extend(self.pairs(pairs).map(|(key, value)| (key.into(), value.into())));
            (!map.is_empty()).then_some(map)
        };
        let owners = self.owners().map(|owner| OwnerReference {
            api_version: owner.api_version.into(),
            kind: owner.kind.into(),
            name: owner.name.into(),
            uid: owner.uid.into(),
            controller: owner.controller.then_some(true),
            block_owner_deletion: None,
        });
        ObjectMeta {
            uid: self.optional(self.uid).map(String::from),
            namespace: self.optional(self.namespace).map(String::from),
            name: self.optional(self.name).map(String::from),
            labels: map(&self.labels),
            annotations: map(&self.annotations),
            owner_references: (owners.len() > 0).then(|| owners.collect()),
            creation_timestamp: self.created.map(Time),
            deletion_timestamp: self.deleted.map(Time),
            ..ObjectMeta::default()
        }
    }

    /// Its addresses. They are the node's if it [uses the host network](Self::uses_host_network).
    pub fn ips(&self) -> &[IpAddr] {
        &self.ips
    }

    /// Its node's addresses.
    pub fn host_ips(&self) -> &[IpAddr] {
        &self.host_ips
    }

    /// Whether it shares the node's network namespace.
    pub fn uses_host_network(&self) -> bool {
        self.uses_host_network
    }

    /// Such as `Pending` or `Running`. A pod from a manifest file has none.
    pub fn phase(&self) -> Option<&str> {
        self.optional(self.phase)
    }

    /// Whether the phase is one that a pod never leaves.
    pub fn is_finished(&self) -> bool {
        matches!(self.phase(), Some("Succeeded" | "Failed"))
    }

    /// Its init containers, then the regular ones, and then the ephemeral ones.
    pub fn containers(&self) -> impl ExactSizeIterator<Item = ContainerView<'_>> {
        self.containers.iter().map(|container| ContainerView {
            name: self.text(container.name),
            kind: container.kind,
            image: self.text(container.image),
            id: self.optional(container.id),
            previous_id: self.optional(container.previous_id),
            restart_count: container.restart_count,
        })
    }

    /// The container of this name.
    pub fn container(&self, name: &str) -> Option<ContainerView<'_>> {
        self.containers().find(|container| container.name == name)
    }

    pub(crate) fn changes_since<'a>(&'a self, old: &'a Self) -> Changes {
        let declared = |it: ContainerView<'a>| (it.name, it.kind, it.image);
        let runs = |pod: &'a Self| {
            let runs =
                pod.containers().map(|it| (it.name, (it.id, it.previous_id, it.restart_count)));
            runs.filter(|(_, run)| *run != (None, None, 0))
        };
        Changes {
            spec: self.uses_host_network != old.uses_host_network
                || self.containers().map(declared).ne(old.containers().map(declared)),
            metadata: self.labels().ne(old.labels())
                || self.annotations().ne(old.annotations())
                || self.owners().ne(old.owners()),
            status: (self.phase(), &self.ips, &self.host_ips)
                != (old.phase(), &old.ips, &old.host_ips)
                || runs(self).ne(runs(old)),
            deletion: self.deleted != old.deleted,
        }
    }

    fn text(&self, Span(start, end): Span) -> &str {
        &self.text[start as usize..end as usize]
    }

    fn optional(&self, span: Span) -> Option<&str> {
        Some(self.text(span)).filter(|text| !text.is_empty())
    }

    fn pairs<'a>(
        &'a self,
        pairs: &'a [[Span; 2]],
    ) -> impl ExactSizeIterator<Item = (&'a str, &'a str)> {
        pairs.iter().map(|&[key, value]| (self.text(key), self.text(value)))
    }

    fn find(&self, pairs: &[[Span; 2]], key: &str) -> Option<&str> {
        let at = pairs.binary_search_by(|pair| self.text(pair[0]).cmp(key)).ok()?;
        Some(self.text(pairs[at][1]))
    }
}

impl fmt::Debug for PodView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PodView({})", serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
