//! Finding the resource of a kind, and reading one object's metadata from it.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use kube::{Client, core::ObjectMeta};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::Semaphore;

use super::{Owner, memo::Memo};
use crate::{
    ErrorKind,
    error::RequestError,
    query::encode,
    transport::{Answer, JSON, MAX_LINE},
};

/// An aggregated server may have only whole objects to give.
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const PATIENCE: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 8;
const KINDS: usize = 64;

pub(super) struct Reader {
    client: Client,
    /// By API version and kind.
    resources: Memo<(String, String), Arc<Resource>>,
    requests: Semaphore,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
    /// A missing right fails the same way for each object.
    #[serde(skip)]
    warned: AtomicBool,
}

#[derive(Deserialize)]
struct Object {
    metadata: ObjectMeta,
}

impl Reader {
    pub(super) fn new(client: Client) -> Self {
        Self { client, resources: Memo::new(KINDS), requests: Semaphore::new(AT_ONCE) }
    }

    /// The metadata of `owner`, whose child is in `namespace`. A failure is logged.
    pub(super) async fn metadata(&self, namespace: &str, owner: &Owner) -> Option<ObjectMeta> {
        let (root, name) = (root(&owner.api_version)?, segment(&owner.name)?);
        let kind = (owner.api_version.clone(), owner.kind.clone());
        let resource = self.resources.get(kind, self.discover(&root, owner)).await?;
        let scope = match resource.namespaced {
            true => format!("namespaces/{}/", segment(namespace)?),
            false => String::new(),
        };
        let url = format!("{root}/{scope}{}/{name}", segment(&resource.name)?);
        match self.get::<Object>(url, METADATA).await {
            // Another object may have taken the name.
            Ok(Object { metadata }) => {
                Some(metadata).filter(|found| found.uid.as_ref() == Some(&owner.uid))
            }
            Err(failure) if failure.kind == ErrorKind::Forbidden => {
                if !resource.warned.swap(true, Relaxed) {
                    let (cause, resource) = (&failure.cause, resource.name.escape_debug());
                    tracing::warn!(
                        "chains of owners end at {owner} and its like: {cause}; \
                         grant the verb \"get\" on \"{resource}\""
                    );
                }
                None
            }
            Err(failure) => failed(owner, &failure),
        }
    }

    /// The labels of a core object that is in no namespace. A missing right is logged once.
    pub(super) async fn labels(
        &self,
        resource: &str,
        name: &str,
        warned: &AtomicBool,
    ) -> Option<BTreeMap<String, String>> {
        let url = format!("/api/v1/{resource}/{}", segment(name)?);
        let RequestError { kind, cause, .. } = match self.get::<Object>(url, METADATA).await {
            Ok(Object { metadata }) => return Some(metadata.labels.unwrap_or_default()),
            Err(failure) => failure,
        };
        match kind {
            ErrorKind::NotFound => {}
            ErrorKind::Forbidden if warned.swap(true, Relaxed) => {}
            _ => tracing::warn!("cannot get the labels of {resource}/{name:?}: {cause}"),
        }
        None
    }

    async fn discover(&self, root: &str, owner: &Owner) -> Option<Arc<Resource>> {
        #[derive(Deserialize)]
        struct List {
            resources: Vec<Resource>,
        }

        match self.get::<List>(root.into(), JSON).await {
            Ok(List { resources }) => (resources.into_iter())
                .find(|resource| resource.kind == owner.kind && !resource.name.contains('/'))
                .map(Arc::new),
            Err(failure) => failed(owner, &failure),
        }
    }

    async fn get<T: DeserializeOwned>(&self, url: String, accept: &str) -> Result<T, RequestError> {
        let _turn = self.requests.acquire().await;
        let answer = Answer::get(&self.client, url, accept, PATIENCE).await?;
        serde_json::from_slice(&answer.read_up_to(MAX_LINE, PATIENCE).await?)
            .map_err(|_| RequestError::protocol("the answer is not what was asked for"))
    }
}

/// An owner that is gone is no failure: its children are about to follow.
fn failed<T>(owner: &Owner, failure: &RequestError) -> Option<T> {
    if failure.kind != ErrorKind::NotFound {
        tracing::warn!("cannot read the owner {owner}: {}", failure.cause);
    }
    None
}

fn root(api_version: &str) -> Option<String> {
    Some(match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", segment(group)?, segment(version)?),
        None => format!("/api/{}", segment(api_version)?),
    })
}

/// Whoever makes a pod writes its owner references. The server decodes a path before it routes
/// it, so escaping alone would not keep these within one segment.
fn segment(text: &str) -> Option<String> {
    (!matches!(text, "" | "." | "..") && !text.contains('/')).then(|| encode(text).to_string())
}
