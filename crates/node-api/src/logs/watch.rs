//! Wakes the followers of logs. They share one inotify instance, of which a user may have only
//! 128, and it exists only while someone follows.

use std::{
    collections::HashMap,
    io,
    path::Path,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use futures_util::StreamExt;
use inotify::{EventMask, EventStream, Inotify, WatchDescriptor, WatchMask, Watches};
use podwright_core::sync::lock;
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

/// How often a log is looked at when inotify is not to be had.
const POLL_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Watcher(Mutex<Weak<Instance>>);

type Folders = Mutex<HashMap<WatchDescriptor, watch::Sender<()>>>;

struct Instance {
    watches: Watches,
    folders: Arc<Folders>,
    _dispatcher: AbortOnDropHandle<()>,
}

/// The changes in one folder.
pub(super) struct Changes(Option<Subscription>);

struct Subscription {
    instance: Arc<Instance>,
    folder: WatchDescriptor,
    events: watch::Receiver<()>,
}

impl Watcher {
    pub(super) fn watch(&self, folder: &Path) -> Changes {
        let subscription = self.subscribe(folder).inspect_err(|error| {
            tracing::warn!("polling {}, which inotify cannot watch: {error}", folder.display());
        });
        Changes(subscription.ok())
    }

    fn subscribe(&self, path: &Path) -> io::Result<Subscription> {
        let instance = self.instance()?;
        let mut folders = lock(&instance.folders);
        let mask = WatchMask::MODIFY | WatchMask::CREATE | WatchMask::MOVED_TO;
        let folder = instance.watches.clone().add(path, mask)?;
        let events = folders.entry(folder.clone()).or_default().subscribe();
        drop(folders);
        Ok(Subscription { instance, folder, events })
    }

    fn instance(&self) -> io::Result<Arc<Instance>> {
        let mut current = lock(&self.0);
        if let Some(instance) = current.upgrade() {
            return Ok(instance);
        }
        let events = Inotify::init()?.into_event_stream(vec![0; 4096])?;
        let (watches, folders) = (events.watches(), Arc::<Folders>::default());
        let dispatcher = AbortOnDropHandle::new(tokio::spawn(dispatch(events, folders.clone())));
        let instance = Arc::new(Instance { watches, folders, _dispatcher: dispatcher });
        *current = Arc::downgrade(&instance);
        Ok(instance)
    }
}

async fn dispatch(mut events: EventStream<Vec<u8>>, folders: Arc<Folders>) {
    loop {
        match events.next().await {
            Some(Ok(event)) if !event.mask.contains(EventMask::Q_OVERFLOW) => {
                if let Some(followers) = lock(&folders).get(&event.wd) {
                    followers.send_replace(());
                }
                // A busy log never lets the stream run dry.
                tokio::task::consume_budget().await;
            }
            // Events were lost, so everyone has to look.
            _ => {
                lock(&folders).values().for_each(|followers| followers.send_replace(()));
                sleep(POLL_PERIOD).await;
            }
        }
    }
}

impl Changes {
    /// Resolves when something may have changed since it last did.
    pub(super) async fn next(&mut self) {
        if let Some(subscription) = &mut self.0
            && subscription.events.changed().await.is_ok()
        {
            return;
        }
        sleep(POLL_PERIOD).await;
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut folders = lock(&self.instance.folders);
        // The receiver goes under the lock, or two that leave together could each count the other.
        self.events = watch::channel(()).1;
        if folders.get(&self.folder).is_some_and(watch::Sender::is_closed) {
            folders.remove(&self.folder);
            let _already_gone = self.instance.watches.clone().remove(self.folder.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn followers_share_an_instance_that_goes_with_the_last() {
        let (watcher, folder) = (Watcher::default(), tempfile::tempdir().unwrap());
        let other = tempfile::tempdir().unwrap();
        let watched = || lock(&watcher.0).upgrade().map(|instance| lock(&instance.folders).len());
        let mut many: Vec<_> = (0..200).map(|_| watcher.watch(folder.path())).collect();
        let elsewhere = watcher.watch(other.path());
        assert_eq!(watched(), Some(2));

        drop(elsewhere);
        many.truncate(1);
        assert_eq!(watched(), Some(1));
        std::fs::write(folder.path().join("0.log"), "line").unwrap();
        many[0].0.as_mut().unwrap().events.changed().await.unwrap();
        drop(many);
        assert_eq!(watched(), None);
    }
}
