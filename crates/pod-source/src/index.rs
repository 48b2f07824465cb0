//! Finds pods by the things that other programs know about them.

use std::{
    collections::{BTreeSet, VecDeque},
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use hashbrown::HashTable;
use podwright_core::status::bare_id;
use slab::Slab;
use tokio::time::Instant;

use crate::{PodView, Source, UnreadablePod, record::Cached};

/// How many IDs are kept for each container of a pod, and for its sandbox.
const IDS_PER_CONTAINER: usize = 32;

/// Something that a pod has. `S` is `&str`, so that a lookup need not allocate, or `String`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Key<S> {
    Uid(S),
    Name(S, S),
    Ip(IpAddr),
    Id(S),
}

impl Key<&str> {
    /// Nothing but its UID and name is known of such a pod.
    pub(crate) fn names(self, pod: &UnreadablePod) -> bool {
        self == Key::Uid(&*pod.uid) || self == Key::Name(&*pod.namespace, &*pod.name)
    }
}

/// One run of a container, or a sandbox, as far as it is known.
#[derive(Clone, Debug, Default)]
pub(crate) struct Container {
    pub(crate) id: Option<Box<str>>,
    pub(crate) name: Option<Box<str>>,
    pub(crate) image: Option<Box<str>>,
    /// Which names its log file.
    pub(crate) restart_count: Option<u32>,
    pub(crate) is_sandbox: bool,
}

impl Container {
    pub(crate) fn with_id(id: &str) -> Self {
        Self { id: Some(id.into()), ..Self::default() }
    }

    pub(crate) fn has_id(&self, id: &str) -> bool {
        self.id.as_deref() == Some(id)
    }

    pub(crate) fn wrote(&self, name: &str, restart_count: u32) -> bool {
        self.restart_count == Some(restart_count) && self.name.as_deref() == Some(name)
    }
}

/// A pod, with every container that it has been seen to have, the latest last.
pub(crate) struct Holder {
    pub(crate) pod: Cached,
    pub(crate) view: Arc<PodView>,
    pub(crate) containers: Vec<Arc<Container>>,
}

impl Holder {
    /// Beside the ID and name, which `container` brings, it has the image of the pod's spec.
    fn add(&mut self, mut container: Container) -> Arc<Container> {
        let spec = container.name.as_deref().and_then(|name| self.view.container(name));
        container.image = spec.map(|it| it.image).filter(|it| !it.is_empty()).map(Box::from);
        let Some(id) = container.id.as_deref() else { return Arc::new(container) };
        // An ID alone would stand in the way of learning its name.
        if container.name.is_none() && !container.is_sandbox {
            return Arc::new(container);
        }
        if let Some(known) = self.containers.iter_mut().find(|it| it.has_id(id)) {
            if known.restart_count.is_none() && container.restart_count.is_some() {
                Arc::make_mut(known).restart_count = container.restart_count;
            }
            return known.clone();
        }
        let is_kin = |it: &Arc<Container>| it.name == container.name;
        if self.containers.iter().filter(|it| is_kin(it)).count() >= IDS_PER_CONTAINER {
            let current = spec.and_then(|it| it.id).map(bare_id);
            let is_past = |it: &Arc<Container>| is_kin(it) && it.id.as_deref() != current;
            self.containers.extract_if(.., |it| is_past(it)).next();
        }
        self.containers.push(Arc::new(container));
        self.containers[self.containers.len() - 1].clone()
    }

    fn add_statuses(&mut self) {
        for it in self.view.clone().containers() {
            // In a back-off, the last state is that of the run which the status itself names.
            for (id, restart_count) in [(it.previous_id, None), (it.id, Some(it.restart_count))] {
                let Some(id) = id.map(bare_id).filter(|id| !id.is_empty()) else { continue };
                let name = Some(it.name.into());
                self.add(Container { name, restart_count, ..Container::with_id(id) });
            }
        }
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = &str> {
        self.containers.iter().filter_map(|it| it.id.as_deref())
    }

    /// A pod that has finished or gone has let go of its addresses, whatever its status says.
    fn ips(&self) -> &[IpAddr] {
        let is_live = self.pod.removal.is_none() && !self.view.is_finished();
        if is_live && !self.view.uses_host_network() { self.view.ips() } else { &[] }
    }

    fn keys(&self) -> impl Iterator<Item = Key<&str>> {
        let view = &*self.view;
        [Key::Uid(view.uid()), Key::Name(view.namespace(), view.name())]
            .into_iter()
            .chain(view.mirror_of().map(Key::Uid))
            .chain(self.ips().iter().map(|ip| Key::Ip(ip.to_canonical())))
            .chain(self.ids().map(Key::Id))
    }

    /// Whether `keys` has `key`, without a look at the others.
    fn has(&self, key: Key<&str>) -> bool {
        match key {
            Key::Uid(uid) => self.view.uid() == uid || self.view.mirror_of() == Some(uid),
            Key::Name(..) => key == Key::Name(self.view.namespace(), self.view.name()),
            Key::Ip(ip) => self.ips().iter().any(|it| it.to_canonical() == ip),
            Key::Id(id) => self.ids().any(|it| it == id),
        }
    }

    /// How good its claim to `key` is. Anyone may call a pod the mirror of another, so a pod's own
    /// UID comes first.
    pub(crate) fn claim(&self, key: Key<&str>) -> impl Ord + use<> {
        let is_own = key == Key::Uid(self.view.uid());
        let is_staying = self.view.deletion_timestamp().is_none();
        let is_static = self.pod.source != Source::Api;
        (is_own, self.pod.removal.is_none(), !self.view.is_finished(), is_staying, is_static)
    }

    pub(crate) fn is_namesake(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.pod.full_name() == other.pod.full_name()
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Retention {
    pub(crate) pods: usize,
    pub(crate) time: Duration,
}

#[derive(Default)]
pub(crate) struct Index {
    holders: Slab<Holder>,
    /// For each key of each holder, its hash and the holder's slot. No key is copied.
    by_key: HashTable<(u64, usize)>,
    hasher: RandomState,
    /// For each ID, its [`head`] and the holder's slot.
    by_prefix: BTreeSet<(u64, usize)>,
    retention: Retention,
    /// Oldest first. They expire when the index is next used, so no timer runs for them.
    removed: VecDeque<(Instant, usize)>,
}

impl Index {
    pub(crate) fn new(retention: Retention) -> Self {
        Self { retention, ..Self::default() }
    }

    /// Takes a pod's new state, which for one that is removed is its last.
    pub(crate) fn insert(&mut self, pod: &Cached) {
        let is_it = |it: &Holder| it.pod.source == pod.source && it.view.uid() == pod.uid();
        let old = self.slots(Key::Uid(pod.uid())).find(|slot| is_it(&self.holders[*slot]));
        let containers = old.map(|slot| self.take(slot).containers).unwrap_or_default();
        let mut holder = Holder { pod: pod.clone(), view: pod.view().clone(), containers };
        holder.add_statuses();
        let slot = self.holders.insert(holder);
        self.link(slot);
        self.removed.extend(pod.removal.map(|_| (Instant::now(), slot)));
        self.expire();
    }

    /// Notes a container that the node's files have told of, and returns all that is known of it.
    pub(crate) fn learn(&mut self, uid: &str, container: Container) -> Option<Arc<Container>> {
        let slot = self.best_slot(Key::Uid(uid))?;
        self.unlink(slot);
        let container = self.holders[slot].add(container);
        self.link(slot);
        Some(container)
    }

    /// Of several pods with one key, the one with the best claim, and then the newest.
    pub(crate) fn get(&self, key: Key<&str>) -> Option<&Holder> {
        self.best_slot(key).map(|slot| &self.holders[slot])
    }

    pub(crate) fn all(&self, key: Key<&str>) -> impl Iterator<Item = &Holder> {
        self.slots(key).map(|slot| &self.holders[slot])
    }

    /// The IDs that begin with `prefix`, some of them twice.
    pub(crate) fn ids(&self, prefix: &str) -> impl Iterator<Item = &str> {
        let range = (head(prefix, 0), 0)..=(head(prefix, u8::MAX), usize::MAX);
        let holders = self.by_prefix.range(range).map(|(_, slot)| &self.holders[*slot]);
        holders.flat_map(Holder::ids).filter(move |id| id.starts_with(prefix))
    }

    pub(crate) fn expire(&mut self) {
        while let Some(&(since, slot)) = self.removed.front()
            && (self.removed.len() > self.retention.pods || since.elapsed() >= self.retention.time)
        {
            self.take(slot);
        }
    }

    fn best_slot(&self, key: Key<&str>) -> Option<usize> {
        let rank = |slot: usize| {
            let holder = &self.holders[slot];
            (holder.claim(key), holder.view.creation_timestamp())
        };
        self.slots(key).max_by(|a, b| rank(*a).cmp(&rank(*b)))
    }

    fn slots(&self, key: Key<&str>) -> impl Iterator<Item = usize> {
        let hash = self.hasher.hash_one(key);
        let entries = self.by_key.iter_hash(hash).filter(move |entry| entry.0 == hash);
        entries.map(|entry| entry.1).filter(move |slot| self.holders[*slot].has(key))
    }

    fn take(&mut self, slot: usize) -> Holder {
        self.unlink(slot);
        let holder = self.holders.remove(slot);
        if holder.pod.removal.is_some()
            && let Some(at) = self.removed.iter().position(|(_, it)| *it == slot)
        {
            self.removed.remove(at);
        }
        holder
    }

    fn link(&mut self, slot: usize) {
        let holder = &self.holders[slot];
        for hash in holder.keys().map(|key| self.hasher.hash_one(key)) {
            self.by_key.insert_unique(hash, (hash, slot), |entry| entry.0);
        }
        self.by_prefix.extend(holder.ids().map(|id| (head(id, 0), slot)));
    }

    fn unlink(&mut self, slot: usize) {
        let holder = &self.holders[slot];
        for hash in holder.keys().map(|key| self.hasher.hash_one(key)) {
            if let Ok(entry) = self.by_key.find_entry(hash, |entry| *entry == (hash, slot)) {
                entry.remove();
            }
        }
        holder.ids().for_each(|id| _ = self.by_prefix.remove(&(head(id, 0), slot)));
    }
}

/// An ID's first bytes as a number that sorts as they do, and is compared without reading memory.
fn head(id: &str, padding: u8) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|at| *id.as_bytes().get(at).unwrap_or(&padding)))
}
