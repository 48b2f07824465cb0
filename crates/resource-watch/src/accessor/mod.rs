//! One watch, shared by readers and named handlers.

mod error;
mod feed;
mod handler;
mod record;
mod shared;
mod store;

use std::{collections::BTreeMap, fmt, marker::PhantomData, sync::Arc};

use kube::{
    Client, Resource,
    core::{
        ApiResource, GroupVersionKind, GroupVersionResource, ObjectMeta, Selector, SelectorExt,
    },
};
use serde::de::DeserializeOwned;

pub(crate) use self::record::controller;
pub use self::{
    error::{HandlerError, ReadError},
    feed::Feed,
    handler::Handler,
    store::Change,
};
use self::{record::Record, shared::Shared};
use crate::{Event, Key, Monitor, Query, cache::Decoder, lock, query::Target, watch::typed};

/// A cache of the objects that match a [`Query`], and any number of named [`Handler`]s that are
/// told of their changes. Cheap to clone.
///
/// A resource that the server does not have is waited for. If it is removed after the sync, its
/// objects count as deleted.
///
/// ```
/// use resource_watch::{Accessor, Change, k8s_openapi::api::core::v1::ConfigMap};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// // With a cluster: `Accessor::new(client, Query::all())`.
/// let (maps, feed) = Accessor::<ConfigMap>::by_hand();
/// feed.put(&serde_json::json!({"metadata": {"namespace": "web", "name": "settings"}}))?;
/// feed.sync();
///
/// let handler = maps.handler("print")?.run(async |key, change| {
///     match change {
///         Change::Present(map) => println!("{key} holds {:?}", map.data),
///         Change::Deleted(_) | Change::Absent => println!("{key} is gone"),
///     }
///     maps.stop();
///     Ok::<_, String>(())
/// });
/// tokio::join!(maps.run(), handler);
/// # Ok(())
/// # }
/// ```
pub struct Accessor<T> {
    shared: Arc<Shared>,
    object: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned + PartialEq + Send + Sync + 'static> Accessor<T> {
    /// For a typed resource.
    pub fn new(client: Client, query: Query) -> Self
    where
        T: Resource<DynamicType = ()>,
    {
        let target = Target::new(&ApiResource::erase::<T>(&()), &query);
        Self::build(Some(client), target, Decoder::json::<T>())
    }

    /// For a resource that is named at run time. `T` may be `DynamicObject`, `serde_json::Value`,
    /// or a type with only the fields that matter.
    pub fn dynamic(client: Client, resource: &GroupVersionResource, query: Query) -> Self {
        Self::build(Some(client), target(resource, &query), Decoder::json::<T>())
    }

    /// For tests: an accessor with no cluster, and the [`Feed`] that stands in for one.
    pub fn by_hand() -> (Self, Feed) {
        let target = target(&GroupVersionResource::gvr("", "v1", "fed by hand"), &Query::all());
        let accessor = Self::build(None, target, Decoder::json::<T>());
        let feed = Feed::new(accessor.shared.clone());
        (accessor, feed)
    }
}

impl<T: PartialEq + Send + Sync + 'static> Accessor<T> {
    /// Keeps of each object's JSON only what `decode` makes of it. A change that leaves that
    /// value, the labels and the owners equal is not reported.
    pub fn with_decoder(
        client: Client,
        resource: &GroupVersionResource,
        query: Query,
        decode: impl Fn(&str) -> serde_json::Result<T> + Send + Sync + 'static,
    ) -> Self {
        Self::build(Some(client), target(resource, &query), Decoder::new(decode))
    }

    fn build(client: Option<Client>, target: Target, decoder: Decoder) -> Self {
        Self { shared: Shared::new(client, target, decoder), object: PhantomData }
    }
}

impl<T: Send + Sync + 'static> Accessor<T> {
    /// Watches until [`stop`](Self::stop). If the future is dropped, another call goes on from there.
    pub fn run(&self) -> impl Future<Output = ()> + Send + use<T> {
        self.shared.clone().run()
    }

    /// Ends the watch and all handlers, for good. Reads keep their last answers.
    pub fn stop(&self) {
        self.shared.phase.send_modify(|phase| phase.stopped = true);
    }

    /// Whether the first list is complete. This never turns false again.
    pub fn is_synced(&self) -> bool {
        self.shared.phase.borrow().synced
    }

    /// Waits for the first list. Returns false if the accessor is stopped first.
    pub async fn synced(&self) -> bool {
        self.shared.synced().await
    }

    /// A handle on the watch's health and counters.
    pub fn monitor(&self) -> Monitor {
        self.shared.monitor.clone()
    }

    /// The object with this key, if there is one.
    pub fn get(&self, key: &Key) -> Result<Option<Arc<T>>, ReadError> {
        Ok(lock(&self.shared.store).get(key)?.map(|object| typed(object.value.clone())))
    }

    /// The objects of one namespace, or of all, whose labels match; by namespace and name.
    /// `Selector::default()` matches all. Objects that cannot be decoded are left out.
    pub fn list(
        &self,
        namespace: Option<&str>,
        selector: &Selector,
    ) -> Result<Vec<Arc<T>>, ReadError> {
        self.select(namespace, &|object| {
            selector.matches(object.head.metadata.labels.as_ref().unwrap_or(&BTreeMap::new()))
        })
    }

    /// The objects whose controlling owner is the one with this metadata.
    pub fn owned_by(&self, owner: &ObjectMeta) -> Result<Vec<Arc<T>>, ReadError> {
        self.select(owner.namespace.as_deref(), &|object| {
            object.controller().is_some_and(|found| {
                (Some(&found.name), Some(&found.uid)) == (owner.name.as_ref(), owner.uid.as_ref())
            })
        })
    }

    fn select(
        &self,
        namespace: Option<&str>,
        wanted: &dyn Fn(&Record) -> bool,
    ) -> Result<Vec<Arc<T>>, ReadError> {
        Ok(lock(&self.shared.store).select(namespace, wanted)?.into_iter().map(typed).collect())
    }

    /// Adds a handler, at any time. Its queue starts with every object.
    pub fn handler(&self, name: &str) -> Result<Handler<T>, HandlerError> {
        Handler::register(self.shared.clone(), name)
    }

    /// Gives `key` to one handler, whether or not it has changed.
    pub fn enqueue(&self, handler: &str, key: Key) -> Result<(), HandlerError> {
        lock(&self.shared.store).queue(handler).map(|queue| queue.add(key))
    }

    /// Gives `key` to every handler.
    pub fn enqueue_all(&self, key: Key) {
        lock(&self.shared.store).enqueue_all(&key);
    }

    /// Gives the controlling owner of `child` to one handler, if it is among our objects. This is
    /// [`Handler::owns`] for children that come from elsewhere, such as a node's pod stream.
    pub fn enqueue_owner(&self, handler: &str, child: &ObjectMeta) -> Result<(), HandlerError> {
        let store = lock(&self.shared.store);
        let queue = store.queue(handler)?;
        if let Some(owner) = controller(child.owner_references.as_deref())
            && let Some(key) = store.owner(child.namespace.as_deref().unwrap_or_default(), owner)
        {
            queue.add(key);
        }
        Ok(())
    }

    /// Calls `listener` with every event, in order and unmerged, once the cache holds its result.
    /// A late listener starts with a `Synced` of the present.
    ///
    /// The watch waits for it, so it must be quick. It may read and enqueue, but must not feed
    /// this accessor, add a listener to it or pass it to [`Handler::owns`].
    pub fn on_event(&self, mut listener: impl FnMut(&Event<T>) + Send + 'static) {
        self.shared.listen(Box::new(move |event| {
            listener(&event.map(|object| typed(object.value.clone())));
            true
        }));
    }
}

fn target(resource: &GroupVersionResource, query: &Query) -> Target {
    let kind = GroupVersionKind::gvk(&resource.group, &resource.version, "");
    Target::new(&ApiResource::from_gvk_with_plural(&kind, &resource.resource), query)
}

impl<T> Clone for Accessor<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), object: PhantomData }
    }
}

impl<T> fmt::Debug for Accessor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Accessor").field(&self.shared.monitor.health()).finish()
    }
}
