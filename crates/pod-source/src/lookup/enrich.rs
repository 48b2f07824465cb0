//! What the cluster knows about a pod beyond the pod itself.

use std::{collections::BTreeMap, sync::Arc};

use resource_watch::{LabelCache, Owner, OwnerChains, kube::Client};
use serde::Serialize;

use super::Found;

/// Adds a pod's top owner, and the labels of its namespace and node, to the answer of a lookup.
/// Cheap to clone.
///
/// It watches nothing. It reads each object when it is first wanted, and remembers owners for five
/// minutes and labels for 30 seconds.
#[derive(Clone, Debug)]
pub struct Enricher {
    owners: OwnerChains,
    labels: LabelCache,
    node: Arc<str>,
}

/// What an [`Enricher`] is to add.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    /// The pod's top owner. It needs the verb `get` on the owners' resources.
    pub owner: bool,
    /// The labels of its namespace. It needs `get` on `namespaces`.
    pub namespace_labels: bool,
    /// The labels of its node. It needs `get` on `nodes`.
    pub node_labels: bool,
}

impl Wanted {
    /// Everything.
    pub const ALL: Self = Self { owner: true, namespace_labels: true, node_labels: true };
}

/// An answer with what was added to it. What was not wanted, or could not be read, is `None`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Enriched {
    /// The pod and container.
    #[serde(flatten)]
    pub found: Found,
    /// The last of the pod's [chain of owners](OwnerChains::chain), such as its Deployment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// The labels of the pod's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_labels: Option<Arc<BTreeMap<String, String>>>,
    /// The labels of the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_labels: Option<Arc<BTreeMap<String, String>>>,
}

impl Enricher {
    /// For the pods of the node with this name.
    pub fn new(client: Client, node: impl Into<String>) -> Self {
        let (owners, labels) = (OwnerChains::new(client.clone()), LabelCache::new(client));
        Self { owners, labels, node: node.into().into() }
    }

    /// Waits for the API server only for what it does not remember. A failure is logged.
    pub async fn enrich(&self, found: Found, wanted: Wanted) -> Enriched {
        let owner = async { self.owners.chain(&found.pod.metadata()).await.pop() };
        let (namespace, node) =
            (self.labels.of_namespace(found.namespace()), self.labels.of_node(&self.node));
        let (owner, namespace_labels, node_labels) = tokio::join!(
            only_if(wanted.owner, owner),
            only_if(wanted.namespace_labels, namespace),
            only_if(wanted.node_labels, node),
        );
        Enriched { found, owner, namespace_labels, node_labels }
    }
}

async fn only_if<T>(wanted: bool, read: impl Future<Output = Option<T>>) -> Option<T> {
    if wanted { read.await } else { None }
}
