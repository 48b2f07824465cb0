//! The typed face of a watch.

use std::{
    fmt,
    future::poll_fn,
    marker::PhantomData,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures_util::Stream;
use kube::{Client, Resource, core::ApiResource};
use serde::de::DeserializeOwned;

use crate::{
    Event, Monitor, ObjectId, Query,
    cache::{Cache, Decoder, Erased},
    engine::{Engine, Steps},
    query::Target,
};

/// An endless stream of [`Event`]s about the objects that match a [`Query`], and a cache of them.
///
/// Objects come without `managedFields`. A watch that is not polled reads nothing, and catches
/// up when it is polled again.
#[must_use = "a watch does nothing unless it is polled"]
pub struct Watch<T> {
    inner: ErasedWatch,
    object: PhantomData<fn() -> T>,
}

impl<K> Watch<K>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + PartialEq + Send + Sync + 'static,
{
    /// Watches a typed resource.
    pub fn new(client: Client, query: Query) -> Self {
        let target = Target::new(&ApiResource::erase::<K>(&()), &query);
        Self { inner: ErasedWatch::new(client, target, Decoder::json::<K>()), object: PhantomData }
    }
}

impl<T: PartialEq + Send + Sync + 'static> Watch<T> {
    /// Watches any resource, and keeps of each object's JSON only what `decode` makes of it.
    /// A change that leaves that value equal is not reported.
    pub fn with_decoder(
        client: Client,
        resource: &ApiResource,
        query: Query,
        decode: impl Fn(&str) -> serde_json::Result<T> + Send + Sync + 'static,
    ) -> Self {
        let inner = ErasedWatch::new(client, Target::new(resource, &query), Decoder::new(decode));
        Self { inner, object: PhantomData }
    }
}

impl<T: Send + Sync + 'static> Watch<T> {
    /// The next event. Nothing is lost if this future is dropped, as in `select!`.
    pub async fn next(&mut self) -> Event<T> {
        typed_event(poll_fn(|cx| self.inner.poll(cx)).await)
    }

    /// Whether the first list is complete. Until then, no objects does not mean that none exist.
    pub fn is_synced(&self) -> bool {
        self.inner.cache.is_synced()
    }

    /// The known objects, by namespace and name. After a relist they are ahead of the events
    /// until all of its differences have been taken.
    pub fn objects(&self) -> impl Iterator<Item = Arc<T>> {
        self.inner.cache.objects().cloned().map(typed)
    }

    /// The objects that exist but are missing from [`objects`](Self::objects), as none of their
    /// states could be decoded.
    pub fn unreadable(&self) -> impl Iterator<Item = ObjectId> {
        self.inner.cache.unreadable()
    }

    /// A handle on this watch's health and counters.
    pub fn monitor(&self) -> Monitor {
        self.inner.cache.monitor.clone()
    }
}

impl<T: Send + Sync + 'static> Stream for Watch<T> {
    type Item = Event<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event<T>>> {
        self.inner.poll(cx).map(|event| Some(typed_event(event)))
    }
}

impl<T> fmt::Debug for Watch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.inner.cache.monitor.health()).finish()
    }
}

struct ErasedWatch {
    steps: Steps,
    cache: Cache,
}

impl ErasedWatch {
    fn new(client: Client, target: Target, decoder: Decoder) -> Self {
        let target = Arc::new(target);
        let cache = Cache::new(target.clone(), decoder);
        Self { steps: Engine::new(client, target, cache.monitor.clone()).steps(), cache }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Event<Erased>> {
        loop {
            if let Some(event) = self.cache.pop() {
                return Poll::Ready(event);
            }
            let step = ready!(self.steps.as_mut().poll_next(cx));
            self.cache.apply(step.expect("the engine never ends"));
        }
    }
}

pub(crate) fn typed<T: Send + Sync + 'static>(object: Arc<Erased>) -> Arc<T> {
    object.downcast().expect("a watch holds only what its decoder made")
}

pub(crate) fn typed_event<T: Send + Sync + 'static>(event: Event<Erased>) -> Event<T> {
    event.map(|object| typed(object.clone()))
}
