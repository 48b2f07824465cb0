//! Watches that their subscribers share.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{StreamExt, stream::BoxStream};
use pod_manager::{ClusterError, Lookup, Subscription};
use podwright_core::sync::lock;
use resource_watch::{ErrorKind, Event, Watch};
use tokio::{sync::watch, time::Instant};

/// For this long after a pod is bound, a 403 may only mean that the authorizer has yet to learn of it.
pub(super) const AUTHORIZER_LAG: Duration = Duration::from_secs(4);

/// Each new state of an object.
pub(super) type States<T> = BoxStream<'static, Lookup<T>>;

/// The running watches of one kind, by key.
pub(super) struct SharedWatches<T>(Arc<Mutex<HashMap<String, watch::Sender<Lookup<T>>>>>);

impl<T> Default for SharedWatches<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Send + Sync + 'static> SharedWatches<T> {
    /// Joins the watch under `key`, or starts it. It ends with its last subscription.
    pub(super) fn subscribe(&self, key: String, start: &dyn Fn() -> States<T>) -> Subscription<T> {
        let mut running = lock(&self.0);
        if let Some(sender) = running.get(&key) {
            return sender.subscribe();
        }
        let (sender, subscription) = watch::channel(Lookup::Pending);
        running.insert(key.clone(), sender.clone());
        let (running, mut states) = (Arc::clone(&self.0), start());
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    Some(state) = states.next() => drop(sender.send_replace(state)),
                    () = sender.closed() => {
                        // Under the lock, nobody can join a watch that is ending.
                        let mut running = lock(&running);
                        if sender.is_closed() {
                            running.remove(&key);
                            return;
                        }
                    }
                }
            }
        });
        subscription
    }
}

/// Reads `watch` with `look` after each run of changes. A failure shows only until the first list.
pub(super) fn states<W: Send + Sync + 'static, T: Send + Sync + 'static>(
    watch: Watch<W>,
    look: fn(&Watch<W>) -> Option<Lookup<T>>,
) -> States<T> {
    let (started, mut watch) = (Instant::now(), watch);
    let (mut is_stale, mut has_shown, mut failure) = (false, false, None);
    Box::pin(futures_util::stream::poll_fn(move |context| {
        use std::task::Poll::{Pending, Ready};
        while let Ready(Some(event)) = watch.poll_next_unpin(context) {
            match event {
                Event::Failed(error) => {
                    let is_early =
                        error.kind() == ErrorKind::Forbidden && started.elapsed() < AUTHORIZER_LAG;
                    if !has_shown && !is_early && failure.as_ref() != Some(&error) {
                        let state = Lookup::Failed(ClusterError::new(error.to_string()));
                        failure = Some(error);
                        return Ready(Some(state));
                    }
                }
                _ => is_stale = true,
            }
        }
        if !std::mem::take(&mut is_stale) {
            return Pending;
        }
        match look(&watch) {
            Some(state) => {
                has_shown = true;
                Ready(Some(state))
            }
            None if has_shown => Pending,
            None => Ready(Some(Lookup::Failed(ClusterError::new("it cannot be decoded")))),
        }
    }))
}

/// The one object of a watch by name, unless it exists but cannot be decoded.
pub(super) fn only_object<T: Send + Sync + 'static>(watch: &Watch<T>) -> Option<Lookup<T>> {
    match watch.objects().next() {
        Some(object) => Some(Lookup::Present(object)),
        None => watch.unreadable().next().is_none().then_some(Lookup::Absent),
    }
}
