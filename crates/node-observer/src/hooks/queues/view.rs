//! What one binding sees of the cluster, and the events that a change makes of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::hooks::{
    config::Change,
    object::{Id, Item},
};

pub(super) type Event = (Change, Arc<Item>);

pub(super) struct View {
    /// Also those of namespaces that do not match now, since they may come to.
    items: BTreeMap<Arc<Id>, Arc<Item>>,
    /// `None` without a `namespace.labelSelector`.
    namespaces: Option<BTreeSet<Box<str>>>,
}

impl View {
    pub(super) fn new(selects_namespaces: bool) -> Self {
        Self { items: BTreeMap::new(), namespaces: selects_namespaces.then(BTreeSet::new) }
    }

    /// By namespace and name.
    pub(super) fn snapshot(&self) -> Vec<Arc<Item>> {
        self.items.values().filter(|item| self.shows(item)).cloned().collect()
    }

    pub(super) fn put(&mut self, item: Arc<Item>) -> Option<Event> {
        let change = match self.items.insert(item.id.clone(), item.clone()) {
            None => Change::Added,
            Some(old) if old.result().is_some() && old.result() == item.result() => return None,
            Some(_) => Change::Modified,
        };
        self.shows(&item).then_some((change, item))
    }

    /// The event has the object's `last` state or, without that, the one before.
    pub(super) fn remove(&mut self, id: &Id, last: Option<Arc<Item>>) -> Option<Event> {
        let known = self.items.remove(id)?;
        self.shows(&known).then(|| (Change::Deleted, last.unwrap_or(known)))
    }

    pub(super) fn set_namespace(&mut self, name: &str, matches: bool) -> Vec<Event> {
        let Some(namespaces) = &mut self.namespaces else { return Vec::new() };
        let (changed, change) = if matches {
            (namespaces.insert(name.into()), Change::Added)
        } else {
            (namespaces.remove(name), Change::Deleted)
        };
        let within = self.items.values().filter(|item| changed && *item.id.namespace == *name);
        within.map(|item| (change, item.clone())).collect()
    }

    fn shows(&self, item: &Item) -> bool {
        self.namespaces.as_ref().is_none_or(|names| names.contains(&item.id.namespace))
    }
}
