//! Lookups.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use tokio::sync::watch;

use crate::{PodEntry, PodKey, Shape, Unavailable, cache::PodCache, record::Cached};

/// Answers "whose is this?" from memory. Cheap to clone, and keeps the source running.
///
/// A read sees at least every update that a subscriber has been given.
///
/// ```
/// use pod_source::{PodKey, PodSource, Source, Unavailable, k8s_openapi::api::core::v1::Pod};
///
/// let (source, feed) = PodSource::builder().by_hand(Source::Api);
/// let (pods, key) = (source.handle().reader(), PodKey::container("containerd://4f1c"));
/// assert_eq!(pods.get(&key).err(), Some(Unavailable::NotSynced));
/// feed.replace(Vec::<Pod>::new());
/// assert!(pods.get(&key)?.is_none());
/// # Ok::<(), Unavailable>(())
/// ```
#[derive(Clone, Debug)]
pub struct Reader<P = Pod> {
    pub(crate) cache: Arc<PodCache>,
    pub(crate) _interest: watch::Receiver<()>,
    pub(crate) shape: PhantomData<fn() -> P>,
}

impl<P: Shape> Reader<P> {
    /// The pod that has `key`. Where several do, as with a reused IP, it is the live one.
    ///
    /// With [`Builder::retain_removed`](crate::Builder::retain_removed) it may be a removed pod,
    /// which has its [`removal`](PodEntry::removal) set.
    ///
    /// # Errors
    /// Instead of "not found", until every source has synced; and once the source has stopped.
    /// Also for the UID or name of a pod that cannot be decoded.
    pub fn get(&self, key: &PodKey) -> Result<Option<PodEntry<P>>, Unavailable> {
        Ok(self.find(key)?.map(|pod| pod.entry()))
    }

    fn find(&self, key: &PodKey) -> Result<Option<Cached>, Unavailable> {
        let mut state = self.cache.state();
        match state.index().get(key) {
            Some(pod) if pod.removal.is_none() => Ok(Some(pod)),
            _ if state.unreadable().any(|pod| key.names(pod)) => Err(Unavailable::Unreadable),
            Some(pod) => Ok(Some(pod)),
            None => self.cache.availability(&state).map(|()| None),
        }
    }

    /// As [`get`](Self::get), but waits up to `timeout` for the pod: a container often runs before
    /// the API server hears of it. A pod that has given up the name or IP does not end the wait,
    /// and is the answer only if no other comes.
    ///
    /// # Errors
    /// If the source stops, or at the time-out has still not synced or cannot decode the pod.
    pub async fn wait_for(
        &self,
        key: &PodKey,
        timeout: Duration,
    ) -> Result<Option<PodEntry<P>>, Unavailable> {
        let settled = self.cache.until(|| match self.find(key) {
            Ok(Some(pod)) if key.is_released_by(&pod) => None,
            Ok(None) | Err(Unavailable::NotSynced | Unavailable::Unreadable) => None,
            answer => Some(answer),
        });
        let found = tokio::time::timeout(timeout, settled).await.unwrap_or_else(|_| self.find(key));
        Ok(found?.map(|pod| pod.entry()))
    }

    /// All present pods, in no order.
    ///
    /// # Errors
    /// Until every source has synced, and once the source has stopped.
    pub fn list(&self) -> Result<Vec<PodEntry<P>>, Unavailable> {
        self.list_where(|_| true)
    }

    /// The present pods whose labels match `selector`, in no order.
    ///
    /// # Errors
    /// As for [`list`](Self::list).
    #[cfg(feature = "api")]
    pub fn select(
        &self,
        selector: &crate::kube::core::Selector,
    ) -> Result<Vec<PodEntry<P>>, Unavailable> {
        use crate::kube::core::SelectorExt;
        self.list_where(|pod| {
            selector.matches(
                &pod.view().labels().map(|(key, value)| (key.into(), value.into())).collect(),
            )
        })
    }

    fn list_where(
        &self,
        wanted: impl Fn(&Cached) -> bool,
    ) -> Result<Vec<PodEntry<P>>, Unavailable> {
        let state = self.cache.state();
        self.cache.availability(&state)?;
        let pods: Vec<_> = state.pods().filter(|pod| wanted(pod)).cloned().collect();
        drop(state);
        Ok(pods.iter().map(Cached::entry).collect())
    }
}
