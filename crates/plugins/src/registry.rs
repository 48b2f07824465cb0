//! The folder in which plugins make themselves known.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use inotify::Inotify;
use podwright_core::{backoff::Backoff, file::is_missing};
use podwright_grpc::{Client, Error};
use tokio::{
    sync::{mpsc, watch},
    task::spawn_blocking,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use crate::{
    registration::{GET_INFO, Handler, Handlers, PluginInfo, Registration, TIME_LIMIT},
    sockets::{self, Socket},
};

const BACKOFF: Backoff = Backoff::from_secs(1, 60);

/// Watches `plugins_registry`, and registers each plugin with the handler of its kind.
pub struct Registry {
    dir: PathBuf,
    handlers: Handlers,
}

impl Registry {
    /// The registry in a node's root folder, with no handlers.
    pub fn new(root_dir: &Path) -> Self {
        Self { dir: root_dir.join("plugins_registry"), handlers: Handlers::new() }
    }

    /// Adds the handler of a kind, such as `CSIPlugin`.
    #[must_use]
    pub fn with(mut self, kind: &'static str, handler: Arc<dyn Handler>) -> Self {
        self.handlers.insert(kind, handler);
        self
    }

    /// Asks each socket in the folder what it is, and registers none. It may run beside a kubelet.
    pub async fn list(&self) -> io::Result<Vec<(PathBuf, Result<PluginInfo, Error>)>> {
        let dir = self.dir.clone();
        let sockets = match spawn_blocking(move || sockets::scan(&dir, &mut |_| Ok(()))).await? {
            Err(error) if is_missing(&error) => Vec::new(),
            sockets => sockets?,
        };
        let ask = async |Socket { path, .. }| {
            let info = Client::new(path.clone()).call(GET_INFO, &(), TIME_LIMIT).await;
            (path, info)
        };
        Ok(join_all(sockets.into_iter().map(ask)).await)
    }

    /// Follows the folder. A plugin that hangs delays no other.
    pub async fn run(self) -> Infallible {
        let (publish, listings) = watch::channel(Vec::new());
        tokio::select! {
            never = keep_listing(&self.dir, &publish) => never,
            never = self.follow(listings) => never,
        }
    }

    async fn follow(&self, mut listings: watch::Receiver<Vec<Socket>>) -> Infallible {
        let (mut known, mut last_id) = (BTreeMap::new(), 0);
        let mut registrations = FuturesUnordered::new();
        // Closes once all the sockets of the first listing have been tried.
        let (untried, mut tried) = mpsc::channel::<Infallible>(1);
        let (mut untried, mut is_synced) = (Some(untried), false);
        loop {
            tokio::select! {
                Ok(()) = listings.changed() => {}
                Some(()) = registrations.next() => continue,
                None = tried.recv(), if !is_synced => {
                    is_synced = true;
                    self.handlers.values().for_each(|handler| handler.synced());
                    continue;
                }
            }
            let (listing, untried) = (listings.borrow_and_update(), untried.take());
            known.retain(|socket, _| listing.binary_search(socket).is_ok());
            for socket in listing.iter() {
                known.entry(socket.clone()).or_insert_with(|| {
                    last_id += 1;
                    let (socket, handlers) = (socket.path.clone(), &self.handlers);
                    let registration =
                        Registration { socket, id: last_id, handlers, offered: None };
                    let gone = CancellationToken::new();
                    registrations.push(registration.run(gone.clone(), untried.clone()));
                    gone.drop_guard()
                });
            }
        }
    }
}

/// A failed listing removes no plugin.
async fn keep_listing(dir: &Path, publish: &watch::Sender<Vec<Socket>>) -> Infallible {
    let mut failures = 0_u32;
    loop {
        let Err(error) = list_on_change(dir, publish).await;
        failures = failures.saturating_add(1);
        if failures == 1 {
            tracing::warn!("cannot watch for plugins, and will keep trying: {error}");
        }
        sleep(BACKOFF.after(failures)).await;
    }
}

async fn list_on_change(
    dir: &Path,
    publish: &watch::Sender<Vec<Socket>>,
) -> io::Result<Infallible> {
    let mut events = Inotify::init()?.into_event_stream(vec![0; 1024])?.ready_chunks(1024);
    loop {
        let (dir, watches) = (dir.to_owned(), events.get_ref().watches());
        publish.send_replace(spawn_blocking(move || sockets::watch(&dir, watches)).await??);
        events.next().await.into_iter().flatten().try_for_each(|event| event.map(drop))?;
    }
}
