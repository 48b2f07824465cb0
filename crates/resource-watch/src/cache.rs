//! What the consumer has been told, and the events that bring it up to date.
//! Objects are type-erased here, so that each watched type adds little code to a binary.

use std::{
    any::Any,
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
};

use serde::de::DeserializeOwned;

use crate::{
    Event, Key, Monitor, ObjectId,
    engine::Step,
    query::Target,
    wire::{RawObject, redact},
};

pub(crate) type Erased = dyn Any + Send + Sync;
type Decode = dyn Fn(&str) -> serde_json::Result<Arc<Erased>> + Send + Sync;

/// All that the cache needs to know of the objects' type.
pub(crate) struct Decoder {
    pub(crate) decode: Box<Decode>,
    pub(crate) equal: fn(&Erased, &Erased) -> bool,
}

impl Decoder {
    pub(crate) fn new<T: PartialEq + Send + Sync + 'static>(
        decode: impl Fn(&str) -> serde_json::Result<T> + Send + Sync + 'static,
    ) -> Self {
        let equal = |a: &Erased, b: &Erased| a.downcast_ref::<T>() == b.downcast_ref::<T>();
        Self { decode: Box::new(move |json| Ok(Arc::new(decode(json)?))), equal }
    }

    pub(crate) fn json<T: DeserializeOwned + PartialEq + Send + Sync + 'static>() -> Self {
        Self::new(|json| serde_json::from_str::<T>(json))
    }
}

struct Entry {
    uid: String,
    /// The last state that could be decoded.
    object: Option<Arc<Erased>>,
    /// The present state could not.
    unreadable: bool,
}

impl Entry {
    fn id(&self, Key { namespace, name }: &Key) -> ObjectId {
        ObjectId { namespace: namespace.clone(), name: name.clone(), uid: self.uid.clone() }
    }
}

pub(crate) struct Cache {
    target: Arc<Target>,
    pub(crate) monitor: Monitor,
    decoder: Decoder,
    known: BTreeMap<Key, Entry>,
    /// A list in progress. It counts for nothing until it is complete.
    listed: Option<BTreeMap<Key, Entry>>,
    events: VecDeque<Event<Erased>>,
}

impl Cache {
    pub(crate) fn new(target: Arc<Target>, decoder: Decoder) -> Self {
        let (known, events) = Default::default();
        Self { target, monitor: Monitor::new(), decoder, known, listed: None, events }
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.monitor.health().synced
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = &Arc<Erased>> {
        self.known.values().filter_map(|entry| entry.object.as_ref())
    }

    /// The objects of which no state could ever be decoded.
    pub(crate) fn unreadable(&self) -> impl Iterator<Item = ObjectId> {
        self.known
            .iter()
            .filter(|(_, entry)| entry.object.is_none())
            .map(|(key, entry)| entry.id(key))
    }

    pub(crate) fn pop(&mut self) -> Option<Event<Erased>> {
        let event = self.events.pop_front();
        if self.events.is_empty() {
            self.events.shrink_to(4);
        }
        event
    }

    pub(crate) fn apply(&mut self, step: Step) {
        match step {
            Step::ListStarted => self.listed = Some(BTreeMap::new()),
            Step::ListComplete => self.complete_list(),
            Step::Present(object) => {
                let (key, entry) = self.decode(object);
                match &mut self.listed {
                    Some(listed) => drop(listed.insert(key, entry)),
                    None => self.change(key, entry),
                }
            }
            Step::Deleted(RawObject { id, json, .. }) => {
                let key = Key::new(id.namespace, id.name);
                match &mut self.listed {
                    Some(listed) => drop(listed.remove(&key)),
                    None => self.delete(&key, &id.uid, &json),
                }
            }
            Step::Failed(error) => {
                self.listed = None;
                self.events.push_back(Event::Failed(error));
            }
        }
    }

    /// An object that is unchanged or unreadable keeps the state that we hold.
    fn decode(&self, RawObject { id, json, .. }: RawObject) -> (Key, Entry) {
        let key = Key::new(id.namespace, id.name);
        let old = self.known.get(&key).filter(|old| old.uid == id.uid);
        let mut entry = Entry {
            uid: id.uid,
            object: old.and_then(|old| old.object.clone()),
            unreadable: false,
        };
        let Decoder { decode, equal } = &self.decoder;
        match decode(&json) {
            Ok(new) if entry.object.as_deref().is_some_and(|old| equal(old, &*new)) => {}
            Ok(new) => entry.object = Some(new),
            Err(error) => {
                entry.unreadable = true;
                if !old.is_some_and(|old| old.unreadable) {
                    let (id, resource) = (entry.id(&key), &self.target.resource);
                    tracing::warn!(
                        "cannot decode {id} ({resource}), so it is left as it was: {}",
                        redact(&error)
                    );
                }
            }
        }
        (key, entry)
    }

    fn change(&mut self, key: Key, new: Entry) {
        let mut old = self.known.remove(&key);
        self.count_event(old.as_ref(), new.unreadable);
        if let Some(replaced) = old.take_if(|old| old.uid != new.uid) {
            self.events.push_back(removal(&key, replaced, true));
        }
        self.events.extend(difference(&key, old, &new));
        self.known.insert(key, new);
    }

    fn delete(&mut self, key: &Key, uid: &str, json: &str) {
        let Some(mut old) = self.known.remove(key) else { return };
        self.count_event(Some(&old), false);
        let same = old.uid == uid;
        if same && let (Some(held), Ok(last)) = (&mut old.object, (self.decoder.decode)(json)) {
            *held = last;
        }
        self.events.push_back(removal(key, old, !same));
    }

    fn count_event(&self, old: Option<&Entry>, unreadable: bool) {
        self.monitor.update(|health| {
            health.events += 1;
            health.unreadable += usize::from(unreadable);
            health.unreadable -= usize::from(old.is_some_and(|old| old.unreadable));
        });
    }

    fn complete_list(&mut self) {
        let Some(listed) = self.listed.take() else { return };
        let mut before = mem::replace(&mut self.known, listed);
        let relist = self.is_synced();
        self.monitor.update(|health| {
            health.synced = true;
            health.relists += u64::from(relist);
            health.unreadable = self.known.values().filter(|entry| entry.unreadable).count();
        });
        if !relist {
            let (objects, unreadable) =
                (self.objects().cloned().collect(), self.unreadable().collect());
            return self.events.push_back(Event::Synced { objects, unreadable });
        }
        // Removals go first, so that a name is free before it is taken again.
        let gone = before
            .extract_if(.., |key, old| self.known.get(key).is_none_or(|new| new.uid != old.uid));
        self.events.extend(gone.map(|(key, old)| removal(&key, old, true)));
        for (key, new) in &self.known {
            self.events.extend(difference(key, before.remove(key), new));
        }
    }
}

fn removal(key: &Key, old: Entry, missed: bool) -> Event<Erased> {
    match old.object {
        Some(last) => Event::Removed { last, missed },
        None => Event::UnreadableRemoved(old.id(key)),
    }
}

/// The event between two states of one UID, if there is one.
fn difference(key: &Key, old: Option<Entry>, new: &Entry) -> Option<Event<Erased>> {
    if new.unreadable {
        return (!old.is_some_and(|old| old.unreadable)).then(|| Event::Unreadable(new.id(key)));
    }
    let new = new.object.clone()?;
    match old.and_then(|old| old.object) {
        Some(old) if Arc::ptr_eq(&old, &new) => None,
        Some(old) => Some(Event::Updated { old, new }),
        None => Some(Event::Added(new)),
    }
}
