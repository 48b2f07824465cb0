//! A named handler, its queue, and the events that are routed to it from the objects it owns.

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{Accessor, Change, HandlerError, Key, record::Record, shared::Shared};
use crate::{
    Event, Retry, WorkQueue,
    cache::Erased,
    lock,
    queue::{Attempt, attempt, jittered},
    watch::typed,
};

const SHORTEST_RESYNC: Duration = Duration::from_secs(1);

/// A handler of an [`Accessor`], with a [`WorkQueue`] of its own. Keys gather in it from its
/// creation on. Dropping it, or the future of [`run`](Self::run), frees its name.
#[must_use = "a handler does nothing unless it is run"]
pub struct Handler<T> {
    inner: ErasedHandler,
    object: PhantomData<fn() -> T>,
}

struct ErasedHandler {
    shared: Arc<Shared>,
    name: String,
    queue: WorkQueue<Key>,
    workers: usize,
    resync: Option<Duration>,
    /// The accessors of the objects that ours own, and their routes, which end when dropped.
    owned: Vec<(Arc<Shared>, Arc<Route>)>,
}

struct Route {
    owners: Arc<Shared>,
    queue: WorkQueue<Key>,
}

impl<T: Send + Sync + 'static> Handler<T> {
    pub(super) fn register(shared: Arc<Shared>, name: &str) -> Result<Self, HandlerError> {
        let queue = lock(&shared.store).register(name)?;
        let (name, owned) = (name.into(), Vec::new());
        let inner = ErasedHandler { shared, name, queue, workers: 1, resync: None, owned };
        Ok(Self { inner, object: PhantomData })
    }

    /// How many keys are handled at once; 1 by default.
    pub fn workers(mut self, workers: usize) -> Self {
        self.inner.workers = workers;
        self
    }

    /// When failures are retried.
    pub fn retry(self, retry: Retry) -> Self {
        self.inner.queue.set_retry(retry);
        self
    }

    /// Enqueues every object again after each `period` (at least a second) and up to a quarter
    /// more. It makes no request. Off by default.
    pub fn resync(mut self, period: Duration) -> Self {
        self.inner.resync = Some(period.max(SHORTEST_RESYNC));
        self
    }

    /// Routes each event on one of `children` to its controlling owner, if that is among our
    /// objects by group, kind, name and UID. A change of owner enqueues both.
    ///
    /// The handler then waits for `children` to sync too. [`Accessor::owned_by`] lists them.
    pub fn owns<C>(mut self, children: &Accessor<C>) -> Self {
        self.inner.owns(children.shared.clone());
        self
    }

    /// The handler's queue, for its statistics or for [`WorkQueue::add_after`].
    pub fn queue(&self) -> WorkQueue<Key> {
        self.inner.queue.clone()
    }

    /// Waits for the sync, then calls `handle` for each key in the queue. An error or a panic is
    /// logged and retried. When the accessor is stopped this ends, and drops the calls under way.
    pub async fn run<F, E>(self, handle: impl Fn(Key, Change<T>) -> F + Sync)
    where
        F: Future<Output = Result<(), E>> + Send,
        E: fmt::Display,
    {
        let handle = |key, change| {
            let change = match change {
                Change::Present(object) => Change::Present(typed(object)),
                Change::Deleted(last) => Change::Deleted(typed(last)),
                Change::Absent => Change::Absent,
            };
            attempt(handle(key, change))
        };
        self.inner.run(&handle).await;
    }
}

impl ErasedHandler {
    fn owns(&mut self, children: Arc<Shared>) {
        let route = Arc::new(Route { owners: self.shared.clone(), queue: self.queue.clone() });
        let weak = Arc::downgrade(&route);
        children.listen(Box::new(move |event| {
            weak.upgrade().inspect(|route| route.forward(event)).is_some()
        }));
        self.owned.push((children, route));
    }

    async fn run<'a>(&self, handle: &(dyn Fn(Key, Change<Erased>) -> Attempt<'a> + Sync)) {
        let store = &self.shared.store;
        let handle = |key: Key| -> Attempt<'_> {
            let change = lock(store).change(&self.name, &key);
            let deleted = matches!(change, Some(Change::Deleted(_)));
            let attempt = change.map(|change| handle(key.clone(), change));
            Box::pin(async move {
                if let Some(attempt) = attempt {
                    attempt.await?;
                }
                if deleted {
                    lock(store).deletion_handled(&self.name, &key);
                }
                Ok(())
            })
        };
        let resync = async {
            while let Some(period) = self.resync {
                sleep(jittered(period)).await;
                lock(store).enqueue_everything(&self.queue);
            }
        };
        let work = async {
            let mut synced = self.shared.synced().await;
            for (children, _) in &self.owned {
                synced = synced && children.synced().await;
            }
            if synced {
                tokio::join!(self.queue.drive(&self.name, self.workers, &handle), resync);
            }
        };
        tokio::select! {
            biased;
            () = self.shared.stopped() => {}
            () = work => {}
        }
    }
}

impl Route {
    fn forward(&self, event: &Event<Record>) {
        match event {
            Event::Synced { objects, .. } => objects.iter().for_each(|child| self.enqueue(child)),
            Event::Added(child) | Event::Removed { last: child, .. } => self.enqueue(child),
            Event::Updated { old, new } => {
                self.enqueue(new);
                if old.controller() != new.controller() {
                    self.enqueue(old);
                }
            }
            Event::Unreadable(_) | Event::UnreadableRemoved(_) | Event::Failed(_) => {}
        }
    }

    fn enqueue(&self, child: &Record) {
        let Some(owner) = child.controller() else { return };
        if let Some(key) = lock(&self.owners.store).owner(&child.head.metadata.namespace, owner) {
            self.queue.add(key);
        }
    }
}

impl Drop for ErasedHandler {
    fn drop(&mut self) {
        lock(&self.shared.store).inboxes.remove(&self.name);
    }
}

impl<T> fmt::Debug for Handler<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handler").field(&self.inner.name).field(&self.inner.queue).finish()
    }
}
