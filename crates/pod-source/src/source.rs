//! The source as a whole, and the future that runs it.

use std::{fmt, mem, sync::Arc};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::Pod;

use crate::{Handle, Shape, Source, Updates, cache::PodCache, subscriber::Subscriber};

/// Keeps one [`Source`]'s pods in the cache up to date.
pub(crate) type Input = BoxFuture<'static, ()>;

/// The pods of one node, from every configured source.
///
/// Take the [`Updates`] and the [`Handle`] that you need, then spawn or await [`run`](Self::run).
#[must_use = "a source does nothing until it is run"]
pub struct PodSource<P = Pod> {
    handle: Handle<P>,
    inputs: Vec<Input>,
    stop: StopOnDrop,
}

struct StopOnDrop(Arc<PodCache>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl<P: Shape> PodSource<P> {
    pub(crate) fn new(handle: Handle<P>, inputs: Vec<Input>) -> Self {
        Self { stop: StopOnDrop(handle.cache.clone()), handle, inputs }
    }

    /// The configured sources. Each sends one first ADD.
    pub fn sources(&self) -> &[Source] {
        self.handle.sources()
    }

    /// A subscription. There may be any number, and none can hold up another.
    pub fn subscribe(&self) -> Updates<P> {
        self.handle.subscribe()
    }

    /// A handle for use while the source runs: to subscribe, look up, check health or stop.
    pub fn handle(&self) -> Handle<P> {
        self.handle.clone()
    }

    /// Watches and delivers. Every failure is retried, so this ends only on [`Handle::stop`], or
    /// once every [`Updates`], [`Handle`] and [`Reader`](crate::Reader) has been dropped.
    /// Dropping the future stops the source too.
    pub async fn run(self) {
        let Self { handle, inputs, stop } = self;
        drop(handle);
        stop.run(inputs).await;
    }
}

impl StopOnDrop {
    async fn run(self, inputs: Vec<Input>) {
        let cache = &self.0;
        let mut inputs: FuturesUnordered<_> = inputs.into_iter().collect();
        let mut deliveries = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                () = cache.changed.closed() => return,
                () = cache.attention.notified() => {
                    let mut state = cache.state();
                    if state.stopped {
                        return;
                    }
                    deliveries.extend(mem::take(&mut state.newcomers).into_iter().map(Subscriber::deliver));
                }
                Some(gone) = deliveries.next() => {
                    cache.state().subscribers.retain(|subscriber| !Arc::ptr_eq(subscriber, &gone));
                }
                Some(()) = inputs.next() => {}
            }
        }
    }
}

impl<P: Shape> fmt::Debug for PodSource<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PodSource").field("sources", &self.sources()).finish_non_exhaustive()
    }
}
