//! Which pods use which claims, in memory and on disk.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use podwright_core::{file, sync::lock};
use podwright_plugins::dra::{ClaimRef, Device};
use tokio::sync::watch;
use tracing::warn;

use super::{
    api::AllocatedDevice,
    checkpoint::{self, ClaimInfo},
    error::ClaimError,
    turn::Turns,
};

/// A claim stays here from before its first `NodePrepareResources` until after its last
/// `NodeUnprepareResources`.
pub(super) struct Ledger {
    path: PathBuf,
    state: Mutex<State>,
    /// The version on disk. Whoever holds it may write.
    saved: Arc<tokio::sync::Mutex<u64>>,
    removals: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// No two have one namespace and name, since the kubelet would lose one of them.
    entries: Vec<Entry>,
    version: u64,
}

pub(super) struct Entry {
    pub(super) info: ClaimInfo,
    /// The drivers that have prepared it for this process. A reboot may have undone an earlier call.
    pub(super) prepared_by: BTreeSet<String>,
    pub(super) turns: Turns,
}

impl Entry {
    fn new(info: ClaimInfo) -> Self {
        Self { info, prepared_by: BTreeSet::new(), turns: Turns::default() }
    }

    fn is(&self, namespace: &str, name: &str) -> bool {
        self.info.claim.namespace == namespace && self.info.claim.name == name
    }

    /// Each device, with its driver.
    pub(super) fn devices(&self) -> impl Iterator<Item = (&str, &Device)> {
        self.info.devices.iter().flat_map(|(driver, all)| all.iter().map(move |it| (&**driver, it)))
    }

    /// Whether each driver has said which devices it gives.
    pub(super) fn is_complete(&self) -> bool {
        let mut drivers = self.info.devices.iter();
        drivers.all(|(driver, devices)| !devices.is_empty() || self.prepared_by.contains(driver))
    }
}

impl Ledger {
    /// Blocks. Where the kubelet would refuse to start, this begins with nothing, and the claims of
    /// the pods that run are recovered.
    pub(super) fn open(path: PathBuf) -> Self {
        let claims = checkpoint::read(&path).unwrap_or_else(|error| {
            let fate = file::set_aside(&path);
            warn!("cannot use {path:?}: {error}; {fate}, and is rebuilt from the pods that run");
            Vec::new()
        });
        let state = State { entries: claims.into_iter().map(Entry::new).collect(), version: 0 };
        Self { path, state: Mutex::new(state), saved: Arc::default(), removals: Default::default() }
    }

    /// Reads the entry of one of the pod's claims.
    pub(super) fn read<T>(
        &self,
        pod: &str,
        claim: &str,
        read: impl FnOnce(&Entry) -> T,
    ) -> Option<T> {
        let is_it = |it: &&Entry| it.info.claim.name == claim && it.info.pods.contains(pod);
        lock(&self.state).entries.iter().find(is_it).map(read)
    }

    /// Picks from each entry.
    pub(super) fn collect<T>(&self, pick: impl FnMut(&Entry) -> Option<T>) -> Vec<T> {
        lock(&self.state).entries.iter().filter_map(pick).collect()
    }

    /// Changes a claim's entry, which goes once it has no pod.
    pub(super) fn edit(&self, claim: &ClaimRef, edit: impl FnOnce(&mut Entry)) {
        let State { entries, version } = &mut *lock(&self.state);
        let Some(entry) = entries.iter_mut().find(|it| it.info.claim == *claim) else { return };
        let before = entry.info.clone();
        edit(entry);
        *version += u64::from(entry.info != before);
        if entry.info.pods.is_empty() {
            entries.retain(|it| it.info.claim != *claim);
            self.removals.send_replace(());
        }
    }

    /// Tells when a claim has gone.
    pub(super) fn removals(&self) -> watch::Receiver<()> {
        self.removals.subscribe()
    }

    /// Makes pods users of a claim.
    pub(super) fn join(
        &self,
        claim: &ClaimRef,
        devices: &[AllocatedDevice],
        pods: impl IntoIterator<Item = String>,
    ) -> Result<(), ClaimError> {
        let mut state = lock(&self.state);
        match state.entries.iter().find(|it| it.is(&claim.namespace, &claim.name)) {
            Some(Entry { info, .. }) if info.claim.uid != claim.uid => {
                let ClaimRef { name, uid, .. } = info.claim.clone();
                return Err(ClaimError::Replaced { name, uid });
            }
            Some(_) => {}
            None => state.entries.push(Entry::new(ClaimInfo {
                claim: claim.clone(),
                pods: BTreeSet::new(),
                devices: BTreeMap::new(),
            })),
        }
        drop(state);
        self.edit(claim, |Entry { info, .. }| {
            info.pods.extend(pods);
            for device in devices {
                info.devices.entry(device.driver.clone()).or_default();
            }
        });
        Ok(())
    }

    /// Returns once all changes so far are on disk. Callers that come together share one write.
    pub(super) async fn save(&self) -> io::Result<()> {
        let mut saved = self.saved.clone().lock_owned().await;
        let (version, bytes) = match &*lock(&self.state) {
            state if state.version == *saved => return Ok(()),
            state => {
                (state.version, checkpoint::encode(state.entries.iter().map(|it| it.info.clone()))?)
            }
        };
        let path = self.path.clone();
        // The lock goes along, since the write outlives a caller that gives up.
        let write = move || file::replace(&path, &bytes, 0o600).map(|()| *saved = version);
        tokio::task::spawn_blocking(write).await?
    }
}
