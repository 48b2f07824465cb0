//! The node's volumes: who uses each, what may be mounted of it, and whose turn it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use tokio::sync::{Mutex, watch};

use super::layout::{Staging, Target, VolumeId};

/// What the calls so far may have done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Effect {
    #[default]
    None,
    /// A call had no clear answer, or an earlier agent made it.
    Possible,
    Done,
}

#[derive(Default)]
pub(super) struct Staged {
    pub(super) effect: Effect,
    pub(super) selinux_label: Option<String>,
}

/// All of one volume that has a record on disk.
#[derive(Default)]
pub(super) struct State {
    pub(super) stagings: BTreeMap<Staging, Staged>,
    pub(super) publications: BTreeMap<Target, Effect>,
    /// The size in bytes that the file system on this node is known to have.
    pub(super) size: Option<i64>,
    /// The driver can expand it only before it is used.
    pub(super) expands_offline: bool,
}

/// Held for each call, so that a volume has one at a time.
pub(super) type Turn = Arc<Mutex<State>>;

struct Entry {
    turn: Turn,
    /// Those that have or want it.
    users: BTreeSet<Target>,
    /// `None` for one that was found on disk, until a pod has read its driver's settings.
    is_attachable: Option<bool>,
}

#[derive(Default)]
struct Contents {
    is_scanned: bool,
    volumes: BTreeMap<VolumeId, Entry>,
    /// What the Node lists as in use, and no write under way takes off it.
    reported: BTreeSet<String>,
}

#[derive(Clone, Default)]
pub(super) struct Table(watch::Sender<Contents>);

impl Table {
    pub(super) fn restore(&self, found: BTreeMap<VolumeId, State>) {
        let entries = found.into_iter().map(|(id, state)| {
            let users = state.publications.keys().cloned().collect();
            (id, Entry { turn: Arc::new(Mutex::new(state)), users, is_attachable: None })
        });
        self.0.send_modify(|all| (all.is_scanned, all.volumes) = (true, entries.collect()));
    }

    async fn until(&self, holds: impl Fn(&Contents) -> bool) {
        let _sender_is_ours = self.0.subscribe().wait_for(holds).await.is_ok();
    }

    /// Nothing may be decided before this has resolved.
    pub(super) async fn scanned(&self) {
        self.until(|all| all.is_scanned).await;
    }

    /// Adds a user, unless the volume is `exclusive` and has another.
    pub(super) fn join(
        &self,
        id: &VolumeId,
        user: &Target,
        is_attachable: bool,
        exclusive: bool,
    ) -> Option<Turn> {
        let mut turn = None;
        self.0.send_if_modified(|all| {
            let new = || Entry { turn: Turn::default(), users: [].into(), is_attachable: None };
            let entry = all.volumes.entry(id.clone()).or_insert_with(new);
            if exclusive && !entry.users.is_empty() && !entry.users.contains(user) {
                return false;
            }
            turn = Some(entry.turn.clone());
            // What has been mounted as attached stays listed, whatever becomes of the CSIDriver.
            let is_attachable = Some(is_attachable || entry.is_attachable == Some(true));
            let was = std::mem::replace(&mut entry.is_attachable, is_attachable);
            entry.users.insert(user.clone()) || was != is_attachable
        });
        turn
    }

    pub(super) fn leave(&self, id: &VolumeId, user: &Target) {
        self.0.send_if_modified(|all| {
            all.volumes.get_mut(id).is_some_and(|entry| entry.users.remove(user))
        });
    }

    /// Forgets a volume of which nothing is left, unless it has found a new user.
    pub(super) fn forget(&self, id: &VolumeId, turn: &Turn) {
        self.0.send_if_modified(|all| all.is_unused(id, turn) && all.volumes.remove(id).is_some());
    }

    pub(super) fn is_unused(&self, id: &VolumeId, turn: &Turn) -> bool {
        self.0.borrow().is_unused(id, turn)
    }

    pub(super) async fn free(&self, id: &VolumeId) {
        self.until(|all| all.volumes.get(id).is_none_or(|entry| entry.users.is_empty())).await;
    }

    pub(super) async fn reported(&self, id: &VolumeId) {
        let name = id.unique_name();
        self.until(|all| all.reported.contains(&name)).await;
    }

    pub(super) fn volume_of(&self, user: &Target) -> Option<(VolumeId, Turn)> {
        let all = self.0.borrow();
        let (id, entry) = all.volumes.iter().find(|(_, entry)| entry.users.contains(user))?;
        Some((id.clone(), entry.turn.clone()))
    }

    pub(super) fn users_in(&self, pod_dir: &Path) -> Vec<Target> {
        let all = self.0.borrow();
        let users = all.volumes.values().flat_map(|entry| &entry.users);
        users.filter(|user| user.pod_dir == pod_dir).cloned().collect()
    }

    pub(super) fn in_use(&self) -> VolumesInUse {
        VolumesInUse { changes: self.0.subscribe(), table: self.clone() }
    }

    /// Each volume, with its users.
    pub(super) fn all(&self) -> Vec<(VolumeId, Turn, BTreeSet<Target>)> {
        let all = self.0.borrow();
        all.volumes.iter().map(|(id, it)| (id.clone(), it.turn.clone(), it.users.clone())).collect()
    }
}

impl Contents {
    fn is_unused(&self, id: &VolumeId, turn: &Turn) -> bool {
        self.volumes.get(id).is_some_and(|it| it.users.is_empty() && Arc::ptr_eq(&it.turn, turn))
    }
}

/// For whoever writes the Node's `volumesInUse`. A volume that needs an attach is not mounted
/// until it is listed there, and stays listed until nothing of it can be mounted.
pub struct VolumesInUse {
    table: Table,
    changes: watch::Receiver<Contents>,
}

impl VolumesInUse {
    /// What the Node must list, or `None` while that is not known. From now on, all else counts as
    /// no longer listed. `is_attached` says whether the Node shows a volume as attached or in use.
    pub fn wanted(&mut self, is_attached: impl Fn(&str) -> bool) -> Option<BTreeSet<String>> {
        self.changes.mark_unchanged();
        let mut wanted = None;
        self.table.0.send_if_modified(|all| {
            let names = all.volumes.iter().map(|(id, it)| (id.unique_name(), it.is_attachable));
            let names = names.filter(|(name, known)| known.unwrap_or_else(|| is_attached(name)));
            let names = BTreeSet::from_iter(names.map(|(name, _)| name));
            all.reported.retain(|name| names.contains(name));
            wanted = all.is_scanned.then_some(names);
            false
        });
        wanted
    }

    /// The API server has these volumes listed.
    pub fn listed(&self, names: BTreeSet<String>) {
        self.table
            .0
            .send_if_modified(|all| std::mem::replace(&mut all.reported, names) != all.reported);
    }

    /// Resolves when [`wanted`](Self::wanted) may give something else than it last did.
    pub async fn changed(&mut self) {
        let _sender_is_ours = self.changes.changed().await;
    }
}
