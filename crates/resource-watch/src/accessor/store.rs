//! The objects, and what each handler has yet to be told of them.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{HandlerError, Key, ReadError, record::Record};
use crate::{Event, WorkQueue, cache::Erased};

/// Once this many deletions wait for a handler, it is not told of objects that came and went unseen.
const DELETIONS: usize = 1000;

/// What a handler is told of a key. It is read when the handler starts, so a retry sees the present.
#[derive(Debug, PartialEq)]
pub enum Change<T: ?Sized> {
    /// The object exists. It is new or has changed, or its key was enqueued.
    Present(Arc<T>),
    /// The last state of an object that was deleted, or that stopped matching the query. If another
    /// has taken its name, that one comes once this has been handled.
    Deleted(Arc<T>),
    /// The key was enqueued, and no such object exists.
    Absent,
}

#[derive(Default)]
pub(super) struct Store {
    synced: bool,
    objects: BTreeMap<Key, Arc<Record>>,
    /// Those of which no state could be decoded.
    unreadable: BTreeSet<Key>,
    pub(super) inboxes: BTreeMap<String, Inbox>,
}

#[derive(Default)]
pub(super) struct Inbox {
    queue: WorkQueue<Key>,
    /// Last states, oldest first. Each stays until the handler has succeeded on it.
    deleted: BTreeMap<Key, VecDeque<Arc<Erased>>>,
    deletions: usize,
    /// Objects that came after the sync, and that the handler has not been given yet.
    unseen: BTreeSet<Key>,
}

impl Inbox {
    fn delete(&mut self, key: &Key, last: &Record) {
        if self.unseen.remove(key) && self.deletions >= DELETIONS {
            if !self.deleted.contains_key(key) {
                self.queue.cancel(key);
            }
            return;
        }
        self.deleted.entry(key.clone()).or_default().push_back(last.value.clone());
        self.deletions += 1;
        self.queue.add(key.clone());
    }
}

impl Store {
    pub(super) fn apply(&mut self, event: &Event<Record>) {
        match event {
            Event::Synced { objects, unreadable } => {
                self.synced = true;
                self.unreadable = unreadable.iter().map(Key::of).collect();
                objects.iter().for_each(|object| self.put(object));
            }
            Event::Added(object) => {
                for inbox in self.inboxes.values_mut() {
                    inbox.unseen.insert(object.key());
                }
                self.put(object);
            }
            Event::Updated { new, .. } => self.put(new),
            Event::Removed { last, .. } => {
                let key = last.key();
                self.objects.remove(&key);
                self.inboxes.values_mut().for_each(|inbox| inbox.delete(&key, last));
            }
            Event::Unreadable(id) => {
                if !self.objects.contains_key(&Key::of(id)) {
                    self.unreadable.insert(Key::of(id));
                }
            }
            Event::UnreadableRemoved(id) => drop(self.unreadable.remove(&Key::of(id))),
            Event::Failed(_) => {}
        }
    }

    fn put(&mut self, object: &Arc<Record>) {
        let key = object.key();
        self.unreadable.remove(&key);
        self.enqueue_all(&key);
        self.objects.insert(key, object.clone());
    }

    pub(super) fn get(&self, key: &Key) -> Result<Option<&Arc<Record>>, ReadError> {
        if !self.synced {
            return Err(ReadError::NotSynced);
        }
        if self.unreadable.contains(key) {
            return Err(ReadError::Unreadable);
        }
        Ok(self.objects.get(key))
    }

    pub(super) fn select(
        &self,
        namespace: Option<&str>,
        wanted: &dyn Fn(&Record) -> bool,
    ) -> Result<Vec<Arc<Erased>>, ReadError> {
        if !self.synced {
            return Err(ReadError::NotSynced);
        }
        let namespace = namespace.unwrap_or_default();
        Ok((self.objects.range(Key::new(namespace, "")..))
            .take_while(|(key, _)| namespace.is_empty() || key.namespace == namespace)
            .filter(|(_, object)| wanted(object))
            .map(|(_, object)| object.value.clone())
            .collect())
    }

    pub(super) fn register(&mut self, name: &str) -> Result<WorkQueue<Key>, HandlerError> {
        if self.inboxes.contains_key(name) {
            return Err(HandlerError::Duplicate(name.into()));
        }
        let queue = self.inboxes.entry(name.into()).or_default().queue.clone();
        self.enqueue_everything(&queue);
        Ok(queue)
    }

    pub(super) fn queue(&self, name: &str) -> Result<&WorkQueue<Key>, HandlerError> {
        let inbox = self.inboxes.get(name).ok_or_else(|| HandlerError::Unknown(name.into()))?;
        Ok(&inbox.queue)
    }

    pub(super) fn enqueue_all(&self, key: &Key) {
        self.inboxes.values().for_each(|inbox| inbox.queue.add(key.clone()));
    }

    pub(super) fn enqueue_everything(&self, queue: &WorkQueue<Key>) {
        self.objects.keys().for_each(|key| queue.add(key.clone()));
    }

    /// The owner of an object in `namespace`, which is in the same namespace or in none. One that
    /// is not known yet needs no note: its arrival enqueues it.
    pub(super) fn owner(&self, namespace: &str, owner: &OwnerReference) -> Option<Key> {
        let keys = [namespace, ""].map(|namespace| Key::new(namespace, &owner.name));
        keys.into_iter().find(|key| self.objects.get(key).is_some_and(|found| found.is(owner)))
    }

    /// What to tell a handler of `key` now: nothing, if the object cannot be decoded.
    pub(super) fn change(&mut self, name: &str, key: &Key) -> Option<Change<Erased>> {
        let inbox = self.inboxes.get_mut(name)?;
        if let Some(last) = inbox.deleted.get(key).and_then(VecDeque::front) {
            return Some(Change::Deleted(last.clone()));
        }
        inbox.unseen.remove(key);
        let object = self.get(key).ok()?;
        Some(object.map_or(Change::Absent, |object| Change::Present(object.value.clone())))
    }

    /// Forgets the oldest deletion of `key`, and lets whatever took the name after it follow.
    pub(super) fn deletion_handled(&mut self, name: &str, key: &Key) {
        let Some(inbox) = self.inboxes.get_mut(name) else { return };
        let Some(deleted) = inbox.deleted.get_mut(key) else { return };
        deleted.pop_front();
        inbox.deletions -= 1;
        if deleted.is_empty() {
            inbox.deleted.remove(key);
        }
        if inbox.deleted.contains_key(key) || self.objects.contains_key(key) {
            inbox.queue.add(key.clone());
        }
    }
}
