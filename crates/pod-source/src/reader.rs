//! Lookups.

use std::{
    marker::PhantomData,
    sync::{Arc, LazyLock},
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use tokio::sync::watch;

use crate::{
    Found, HostPaths, Lookup, LookupError, PodEntry, PodKey, Shape, Unavailable,
    cache::PodCache,
    index::Key,
    lookup::{Host, Search, Step},
    record::Cached,
};

/// Answers "whose is this?" Cheap to clone, and keeps the source running.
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
    cache: Arc<PodCache>,
    /// Unless its files are at the usual paths.
    host: Option<Arc<Host>>,
    _interest: watch::Receiver<()>,
    shape: PhantomData<fn() -> P>,
}

impl<P: Shape> Reader<P> {
    pub(crate) fn new(cache: Arc<PodCache>) -> Self {
        Self { _interest: cache.changed.subscribe(), cache, host: None, shape: PhantomData }
    }

    /// The pod and container that `what` belongs to, or `None` if it is no pod's of this source.
    ///
    /// It answers from memory if it can. Otherwise it reads the node's files on tokio's blocking
    /// pool, so that a container is found before its pod's status has it.
    ///
    /// ```
    /// use pod_source::{Lookup, PodSource, Source};
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let (source, feed) = PodSource::builder().by_hand(Source::Api);
    /// # let mut pod = pod_source::k8s_openapi::api::core::v1::Pod::default();
    /// # (pod.metadata.name, pod.metadata.uid) = (Some("web".into()), Some("7d3c".into()));
    /// # feed.apply(pod);
    /// let pods = source.handle().reader();
    /// let log = "/var/log/pods/shop_web_7d3c/nginx/0.log";
    /// let found = pods.lookup(Lookup::Log(log.as_ref())).await?.ok_or("no such pod")?;
    /// assert_eq!((found.name(), found.container()), ("web", Some("nginx")));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Whenever `None`, or any one pod, would be a guess.
    pub async fn lookup(&self, what: Lookup<'_>) -> Result<Option<Found>, LookupError> {
        Ok(self.finish(self.search().begin(what)?).await?.found())
    }

    /// As [`lookup`](Self::lookup), but reads files on this thread. It needs no tokio runtime.
    ///
    /// # Errors
    /// As for [`lookup`](Self::lookup).
    pub fn blocking_lookup(&self, what: Lookup<'_>) -> Result<Option<Found>, LookupError> {
        let search = self.search();
        Ok(search.finish(search.begin(what)?)?.found())
    }

    /// As [`lookup`](Self::lookup), but waits up to `timeout` for the source to sync and to hear of
    /// the pod. It does not wait for a process, cgroup or file that can be no pod's.
    ///
    /// # Errors
    /// As for [`lookup`](Self::lookup), at the time-out if they may pass.
    pub async fn lookup_within(
        &self,
        what: Lookup<'_>,
        timeout: Duration,
    ) -> Result<Option<Found>, LookupError> {
        // The process is read once: while we wait, it may exit and another may take its PID.
        let cgroup = match what.process() {
            Some((pid, seen)) => self.off_thread(move |it| it.host.cgroup_of(pid, seen)).await?,
            None => None,
        };
        let what = match &cgroup {
            Some(path) => Lookup::Cgroup(path),
            None if what.process().is_some() => return Ok(None),
            None => what,
        };
        let (mut changed, time_is_up) =
            (self.cache.changed.subscribe(), tokio::time::sleep(timeout));
        tokio::pin!(time_is_up);
        loop {
            let step = async { self.finish(self.search().begin(what)?).await }.await;
            let may_change = match &step {
                Ok(Step::Found(it)) => it.removal.is_some() && matches!(what, Lookup::Name { .. }),
                Ok(step) => matches!(step, Step::Unknown),
                Err(LookupError::Unavailable(why)) => *why != Unavailable::Stopped,
                Err(LookupError::Ambiguous) => matches!(what, Lookup::Ip(_)),
                Err(_) => false,
            };
            tokio::select! {
                biased;
                () = &mut time_is_up, if may_change => {}
                Ok(()) = changed.changed(), if may_change => continue,
                else => {}
            }
            return step.map(Step::found);
        }
    }

    /// Reads the node's files at other paths than the usual ones. Clones of the result share what
    /// it remembers of them.
    #[must_use]
    pub fn with_host(mut self, paths: HostPaths) -> Self {
        self.host = Some(Arc::new(Host::new(paths)));
        self
    }

    /// The pod that has `key`, from memory alone. Where several do, it is the live one.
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

    /// As [`get`](Self::get), but waits up to `timeout` for the pod: a container often runs before
    /// the API server hears of it. A pod that has given up the name does not end the wait,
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
            Ok(Some(pod)) if pod.removal.is_some() && matches!(key.borrow(), Key::Name(..)) => None,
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

    fn find(&self, key: &PodKey) -> Result<Option<Cached>, Unavailable> {
        let mut state = self.cache.state();
        state.index().expire();
        let pod = state.index().get(key.borrow()).map(|it| it.pod.clone());
        self.search().vouch(&state, key.borrow(), pod.as_ref().map(|it| it.removal))?;
        Ok(pod)
    }

    fn search(&self) -> Search<'_> {
        static USUAL: LazyLock<Host> = LazyLock::new(Host::default);
        Search { cache: &self.cache, host: self.host.as_deref().unwrap_or_else(|| &USUAL) }
    }

    async fn finish(&self, step: Step) -> Result<Step, LookupError> {
        match step {
            Step::Read(_) => self.off_thread(|search| search.finish(step)).await,
            step => Ok(step),
        }
    }

    async fn off_thread<T: Send + 'static>(
        &self,
        read: impl FnOnce(Search<'_>) -> Result<T, LookupError> + Send + 'static,
    ) -> Result<T, LookupError> {
        let reader = self.clone();
        match tokio::task::spawn_blocking(move || read(reader.search())).await {
            Ok(result) => result,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_) => Err(Unavailable::Stopped.into()),
        }
    }
}
