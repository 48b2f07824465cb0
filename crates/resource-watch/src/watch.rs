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
    Error, Monitor, ObjectId, Query,
    cache::{Cache, Decode, Erased},
    engine::{Engine, Steps},
    query::Target,
};

/// What a [`Watch`] reports. For each UID the order is `Synced` or `Added`, any number of
/// `Updated`, then `Removed`. Only `Failed` can come before `Synced`.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<T: ?Sized> {
    /// The first list is complete. This comes once; later lists are reported as differences.
    #[non_exhaustive]
    Synced {
        /// Everything that exists, by namespace and name.
        objects: Vec<Arc<T>>,
        /// What exists too, but could not be decoded.
        unreadable: Vec<ObjectId>,
    },
    /// An object appeared, began to match the query, or could be decoded for the first time.
    Added(Arc<T>),
    /// An object changed.
    #[non_exhaustive]
    Updated {
        /// The state that was last reported.
        old: Arc<T>,
        /// The present state.
        new: Arc<T>,
    },
    /// An object was deleted or stopped matching. This comes before its name is added again.
    #[non_exhaustive]
    Removed {
        /// Its last known state.
        last: Arc<T>,
        /// It went while we were not watching, so `last` may not be its final state.
        missed: bool,
    },
    /// An object's present state cannot be decoded. If an earlier one could, that one stands.
    Unreadable(ObjectId),
    /// An object that could never be decoded is gone.
    UnreadableRemoved(ObjectId),
    /// An attempt failed. The watch logs it and tries again; what it has reported still stands.
    Failed(Error),
}

impl<T: ?Sized> Event<T> {
    pub(crate) fn map<U>(&self, convert: fn(&Arc<T>) -> Arc<U>) -> Event<U> {
        match self {
            Self::Synced { objects, unreadable } => Event::Synced {
                objects: objects.iter().map(convert).collect(),
                unreadable: unreadable.clone(),
            },
            Self::Added(object) => Event::Added(convert(object)),
            Self::Updated { old, new } => Event::Updated { old: convert(old), new: convert(new) },
            Self::Removed { last, missed } => {
                Event::Removed { last: convert(last), missed: *missed }
            }
            Self::Unreadable(id) => Event::Unreadable(id.clone()),
            Self::UnreadableRemoved(id) => Event::UnreadableRemoved(id.clone()),
            Self::Failed(error) => Event::Failed(error.clone()),
        }
    }
}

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
        Self::with_decoder(client, &ApiResource::erase::<K>(&()), query, |json| {
            serde_json::from_str(json)
        })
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
        let decode: Decode = Box::new(move |json| Ok(Arc::new(decode(json)?)));
        let equal = |a: &Erased, b: &Erased| a.downcast_ref::<T>() == b.downcast_ref::<T>();
        let inner = ErasedWatch::new(client, Target::new(resource, &query), decode, equal);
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
    fn new(
        client: Client,
        target: Target,
        decode: Decode,
        equal: fn(&Erased, &Erased) -> bool,
    ) -> Self {
        let target = Arc::new(target);
        let cache = Cache::new(target.clone(), decode, equal);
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
