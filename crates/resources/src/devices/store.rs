//! The ledger, shared between tasks and kept on disk.

use std::{
    convert::Infallible,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures_util::future::OptionFuture;
use podwright_core::file;
use podwright_plugins::device::Listing;
use tokio::{
    sync::{Mutex, watch},
    task::spawn_blocking,
    time::{Instant, sleep_until},
};

use super::{
    checkpoint::{self, Checkpoint},
    ledger::{Ledger, Origin, Pool, Presence},
    names::Names,
};
use crate::Capacity;

/// How long the devices of a plugin that has left still count as the node's capacity.
pub(super) const GRACE: Duration = Duration::from_secs(300);
const SAVE_RETRY: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("cannot write the checkpoint of devices: {0}")]
pub(super) struct SaveError(#[from] checkpoint::Error);

pub(super) struct Store {
    pub(super) ledger: watch::Sender<Ledger>,
    pub(super) pool_changes: watch::Sender<()>,
    capacity: Capacity,
    file: Arc<Mutex<File>>,
}

struct File {
    path: PathBuf,
    /// The version of the ledger that it has.
    version: u64,
    is_damaged: bool,
    names: Names,
}

impl Store {
    /// Blocks.
    pub(super) fn open(folder: &Path, own_folder: &Path, capacity: Capacity) -> Self {
        let path = folder.join(checkpoint::NAME);
        let mut names = Names::open(own_folder);
        let ledger = Ledger::load(&path, &names.saved);
        names.save(ledger.remembered());
        let file = File { path, version: 0, is_damaged: ledger.origin == Origin::Damaged, names };
        let this = Self {
            ledger: watch::Sender::new(ledger),
            pool_changes: watch::Sender::default(),
            capacity,
            file: Arc::new(file.into()),
        };
        this.edit_pools(|_| {});
        this
    }

    /// Changes the ledger, and wakes all that wait for it.
    pub(super) fn edit<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut result = None;
        self.ledger.send_modify(|ledger| result = Some(change(ledger)));
        result.expect("send_modify calls its closure")
    }

    /// The same for a change that the node's capacity must follow.
    pub(super) fn edit_pools(&self, change: impl FnOnce(&mut Ledger)) {
        self.ledger.send_modify(|ledger| {
            change(ledger);
            let counts = ledger.pools.iter().map(|(name, pool)| (name.clone(), pool.count()));
            self.capacity.update(|node| node.devices = Some(counts.collect()));
        });
        self.pool_changes.send_replace(());
    }

    pub(super) fn set_listing(&self, resource: &str, listing: Option<&Listing>) {
        self.edit_pools(|ledger| {
            let is_known =
                ledger.pools.get(resource).is_some_and(|it| it.presence != Presence::Gone);
            ledger.version += u64::from(!is_known);
            ledger.pools.entry(resource.into()).or_insert_with(Pool::new).update(listing);
        });
    }

    /// Waits until `look` finds something, which may be at once.
    pub(super) async fn until<T>(&self, look: impl Fn(&Ledger) -> Option<T>) -> T {
        let mut changes = self.ledger.subscribe();
        loop {
            if let Some(found) = look(&changes.borrow_and_update()) {
                return found;
            }
            let _sender_is_ours = changes.changed().await;
        }
    }

    /// Returns once this version of the ledger, or a later one, would survive a power cut.
    pub(super) async fn save(&self, version: u64) -> Result<(), SaveError> {
        // The writing thread holds the lock, since it goes on even if this future is dropped.
        let mut file = self.file.clone().lock_owned().await;
        if file.version >= version {
            return Ok(());
        }
        let (version, data) = {
            let ledger = self.ledger.borrow();
            (ledger.version, ledger.to_checkpoint())
        };
        let write = spawn_blocking(move || {
            if std::mem::take(&mut file.is_damaged) {
                let fate = file::set_aside(&file.path);
                tracing::info!("replacing the damaged {:?}; {fate}", file.path);
            }
            file.names.save(data.resources());
            Checkpoint::write(&file.path, data).map(|()| file.version = version)
        });
        Ok(write.await.unwrap_or_else(|panic| Err(io::Error::from(panic).into()))?)
    }

    /// Saves the changes that no pod waits for, and gives up on plugins that stay away.
    pub(super) async fn maintain(&self) -> Infallible {
        self.until(|ledger| ledger.is_reconciled.then_some(())).await;
        let (mut changes, mut retry_at) = (self.ledger.subscribe(), None);
        let mut remembered = self.ledger.borrow().remembered();
        loop {
            // It changes with time, and as pods come and go. Nothing else waits for that.
            self.ledger.send_if_modified(|ledger| {
                let before = std::mem::replace(&mut remembered, ledger.remembered());
                ledger.version += u64::from(before != remembered);
                false
            });
            let (version, deadline) = {
                let ledger = changes.borrow_and_update();
                let ends = ledger.pools.values().filter_map(end_of_grace);
                (ledger.version, ends.chain(ledger.in_doubt_until).min())
            };
            let failure = self.save(version).await.err();
            if let Some(error) = failure.as_ref().filter(|_| retry_at.is_none()) {
                tracing::warn!("{error}; will try again");
            }
            retry_at = failure.map(|_| Instant::now() + SAVE_RETRY);
            let wake_at = deadline.into_iter().chain(retry_at).min();
            tokio::select! {
                _ = changes.changed() => {}
                Some(()) = OptionFuture::from(wake_at.map(sleep_until)) => self.edit_pools(expire),
            }
        }
    }
}

fn end_of_grace(pool: &Pool) -> Option<Instant> {
    match pool.presence {
        Presence::AwaySince(time) => Some(time + GRACE),
        Presence::Serving | Presence::Gone => None,
    }
}

fn expire(ledger: &mut Ledger) {
    let now = Instant::now();
    ledger.in_doubt_until.take_if(|time| *time <= now);
    for pool in ledger.pools.values_mut() {
        if end_of_grace(pool).is_some_and(|time| time <= now) {
            pool.presence = Presence::Gone;
        }
    }
}
