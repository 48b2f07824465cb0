//! Reaching a source while it runs.

use std::{marker::PhantomData, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use tokio::sync::watch;

use crate::{PodJson, PodView, Reader, Shape, Source, Unavailable, Updates, cache::PodCache};

/// A handle on a [`PodSource`](crate::PodSource). Cheap to clone, and keeps the source running.
#[derive(Clone, Debug)]
pub struct Handle<P = Pod> {
    pub(crate) cache: Arc<PodCache>,
    _interest: watch::Receiver<()>,
    monitors: Monitors,
    shape: PhantomData<fn() -> P>,
}

/// The watches behind a source.
#[derive(Clone, Debug, Default)]
pub(crate) struct Monitors {
    #[cfg(feature = "api")]
    pub(crate) api: Option<resource_watch::Monitor>,
    #[cfg(feature = "api")]
    pub(crate) namespaces: Option<resource_watch::Monitor>,
    #[cfg(feature = "file")]
    pub(crate) manifests: crate::file::Problems,
}

/// A snapshot of how a source is doing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// It is running, and every configured source has listed its pods.
    pub synced: bool,
    /// The number of present pods.
    pub pods: usize,
    /// The number of subscribers.
    pub subscribers: usize,
    /// What the slowest subscriber has yet to take: messages in its channel, and pods behind it.
    pub queue_depth: usize,
    /// Last contact, last error and counters of the watch on pods.
    #[cfg(feature = "api")]
    pub api: Option<resource_watch::Health>,
    /// The same for the watch on namespaces, if they are chosen by label.
    #[cfg(feature = "api")]
    pub namespaces: Option<resource_watch::Health>,
    /// The manifest files that are rejected, and warnings about the others.
    #[cfg(feature = "file")]
    pub manifests: Vec<crate::ManifestProblem>,
}

impl Handle {
    /// The same source, with each pod as a line of JSON. That is the API server's own text, at no
    /// cost, unless the source [keeps its pods decoded](crate::Builder::keep_decoded) or trims them.
    pub fn json(&self) -> Handle<PodJson> {
        Handle::new(self.cache.clone(), self.monitors.clone())
    }
}

impl<P: Shape> Handle<P> {
    pub(crate) fn new(cache: Arc<PodCache>, monitors: Monitors) -> Self {
        Self { _interest: cache.changed.subscribe(), cache, monitors, shape: PhantomData }
    }

    /// The same source, with each pod as a [`PodView`], and an UPDATE only when that changes.
    pub fn views(&self) -> Handle<PodView> {
        Handle::new(self.cache.clone(), self.monitors.clone())
    }

    /// The configured sources. Each sends one first ADD.
    pub fn sources(&self) -> &[Source] {
        &self.cache.sources
    }

    /// One more subscription. It starts with an ADD of each source's present pods.
    pub fn subscribe(&self) -> Updates<P> {
        self.cache.subscribe()
    }

    /// Lookups by UID, name, IP, container ID and labels.
    pub fn reader(&self) -> Reader<P> {
        Reader {
            cache: self.cache.clone(),
            _interest: self.cache.changed.subscribe(),
            shape: PhantomData,
        }
    }

    /// Waits until every source has listed its pods. Drop the future to stop waiting.
    ///
    /// # Errors
    /// If the source stops first.
    pub async fn synced(&self) -> Result<(), Unavailable> {
        self.cache
            .until(|| match self.cache.availability(&self.cache.state()) {
                Err(Unavailable::NotSynced) => None,
                outcome => Some(outcome),
            })
            .await
    }

    /// Health and counters as of now.
    pub fn health(&self) -> Health {
        #[cfg_attr(not(any(feature = "api", feature = "file")), expect(unused_variables))]
        let monitors = &self.monitors;
        let state = self.cache.state();
        Health {
            synced: self.cache.availability(&state).is_ok(),
            pods: state.pods().count(),
            subscribers: state.subscribers.len(),
            queue_depth: state.subscribers.iter().map(|it| it.depth()).max().unwrap_or(0),
            #[cfg(feature = "api")]
            api: monitors.api.as_ref().map(resource_watch::Monitor::health),
            #[cfg(feature = "api")]
            namespaces: monitors.namespaces.as_ref().map(resource_watch::Monitor::health),
            #[cfg(feature = "file")]
            manifests: crate::lock(&monitors.manifests).clone(),
        }
    }

    /// Stops the source. Subscribers get what is already in their channels, then the end.
    pub fn stop(&self) {
        self.cache.stop();
    }
}
