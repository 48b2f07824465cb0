//! Finds pods by the things that other programs know about them.

use std::{
    collections::{HashMap, VecDeque},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use podwright_core::status;
use tokio::time::Instant;

use crate::{UnreadablePod, record::Cached};

/// Something to look a pod up by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodKey(Key);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Key {
    Uid(String),
    Name(String, String),
    Ip(IpAddr),
    Container(String),
}

impl PodKey {
    /// The pod's UID.
    pub fn uid(uid: &str) -> Self {
        Self(Key::Uid(uid.into()))
    }

    /// The pod's namespace and name.
    pub fn name(namespace: &str, name: &str) -> Self {
        Self(Key::Name(namespace.into(), name.into()))
    }

    /// One of the pod's IPs. Host-network pods have none of their own, and are never found by it.
    pub fn ip(ip: IpAddr) -> Self {
        Self(Key::Ip(ip.to_canonical()))
    }

    /// The full ID of one of the pod's containers, with or without a scheme such as
    /// `containerd://`. Init and ephemeral containers count, as does each one's previous run.
    pub fn container(id: &str) -> Self {
        Self(Key::Container(status::bare_id(id).into()))
    }

    /// Whether `pod` has let go of this key, so that another pod may be about to take it.
    pub(crate) fn is_released_by(&self, pod: &Cached) -> bool {
        match self.0 {
            Key::Uid(_) | Key::Container(_) => false,
            Key::Name(..) => pod.removal.is_some(),
            Key::Ip(_) => pod.removal.is_some() || pod.view().is_finished(),
        }
    }

    /// Nothing but its UID and name is known of such a pod.
    pub(crate) fn names(&self, pod: &UnreadablePod) -> bool {
        match &self.0 {
            Key::Uid(uid) => *uid == pod.uid,
            Key::Name(namespace, name) => *namespace == pod.namespace && *name == pod.name,
            Key::Ip(_) | Key::Container(_) => false,
        }
    }

    fn all_of(pod: &Cached) -> Vec<Self> {
        let (namespace, name) = pod.full_name();
        let mut keys = vec![Self::uid(pod.uid()), Self::name(namespace, name)];
        let pod = pod.view();
        if !pod.uses_host_network() {
            keys.extend(pod.ips().iter().copied().map(Self::ip));
        }
        let ids = pod.containers().flat_map(|container| [container.id, container.previous_id]);
        keys.extend(ids.flatten().map(Self::container));
        keys
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Retention {
    pub(crate) pods: usize,
    pub(crate) time: Duration,
}

pub(crate) struct Index {
    /// Each key's pods, the latest to arrive last.
    holders: HashMap<PodKey, Vec<Arc<Cached>>>,
    retention: Retention,
    /// Oldest first. They expire when the index is next used, so no timer runs for them.
    removed: VecDeque<(Instant, Arc<Cached>)>,
}

impl Index {
    pub(crate) fn new(retention: Retention) -> Self {
        Self { holders: HashMap::new(), retention, removed: VecDeque::new() }
    }

    /// Of several pods with one key, the one that is most alive, and then the newest.
    pub(crate) fn get(&mut self, key: &PodKey) -> Option<Cached> {
        self.expire();
        let best = self.holders.get(key)?.iter().max_by_key(|pod| {
            let created = pod.view().creation_timestamp();
            (
                pod.removal.is_none(),
                !pod.view().is_finished(),
                pod.view().deletion_timestamp().is_none(),
                created,
            )
        });
        best.map(|pod| Cached::clone(pod))
    }

    pub(crate) fn insert(&mut self, pod: &Cached) {
        self.link(&Arc::new(pod.clone()));
    }

    /// Drops a present pod.
    pub(crate) fn forget(&mut self, pod: &Cached) {
        self.unlink(pod, &|held| held.removal.is_none() && held.uid() == pod.uid());
    }

    /// Keeps a removed pod for a while.
    pub(crate) fn retain(&mut self, pod: &Cached) {
        let pod = Arc::new(pod.clone());
        self.link(&pod);
        self.removed.push_back((Instant::now(), pod));
        self.expire();
    }

    fn expire(&mut self) {
        while let Some((since, _)) = self.removed.front()
            && (self.removed.len() > self.retention.pods || since.elapsed() >= self.retention.time)
            && let Some((_, pod)) = self.removed.pop_front()
        {
            self.unlink(&pod, &|held| Arc::ptr_eq(held, &pod));
        }
    }

    fn link(&mut self, pod: &Arc<Cached>) {
        for key in PodKey::all_of(pod) {
            self.holders.entry(key).or_default().push(pod.clone());
        }
    }

    fn unlink(&mut self, pod: &Cached, is_it: &dyn Fn(&Arc<Cached>) -> bool) {
        for key in PodKey::all_of(pod) {
            if let Some(holders) = self.holders.get_mut(&key) {
                holders.retain(|held| !is_it(held));
                if holders.is_empty() {
                    self.holders.remove(&key);
                }
            }
        }
    }
}
