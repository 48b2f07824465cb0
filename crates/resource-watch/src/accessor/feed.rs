//! A stand-in for the API server, for the tests of handlers.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex},
};

use serde::Serialize;

use super::{Key, record::Head, shared::Shared};
use crate::{ObjectId, engine::Step, lock, wire::RawObject};

/// Gives objects to an accessor that was made with [`by_hand`](crate::Accessor::by_hand). Each
/// call has reached the cache and the queues when it returns.
pub struct Feed {
    shared: Arc<Shared>,
    objects: Mutex<BTreeMap<Key, RawObject>>,
}

impl Feed {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        shared.apply(Step::ListStarted);
        Self { shared, objects: Mutex::default() }
    }

    /// Creates or changes an object; with another UID, replaces it. It may be typed, or plain JSON.
    ///
    /// # Errors
    /// If it has no `metadata.name`.
    pub fn put(&self, object: &impl Serialize) -> serde_json::Result<()> {
        let json = serde_json::to_string(object)?;
        let Head { metadata, .. } = serde_json::from_str(&json)?;
        if metadata.name.is_empty() {
            return Err(serde::de::Error::missing_field("metadata.name"));
        }
        let id = ObjectId { namespace: metadata.namespace, name: metadata.name, uid: metadata.uid };
        let object = RawObject { id, version: String::new(), json };
        lock(&self.objects).insert(Key::of(&object.id), object.clone());
        self.shared.apply(Step::Present(object));
        Ok(())
    }

    /// Deletes an object, if it exists.
    pub fn delete(&self, key: &Key) {
        let last = lock(&self.objects).remove(key);
        if let Some(last) = last {
            self.shared.apply(Step::Deleted(last));
        }
    }

    /// Completes the first list, or ends a [`disconnect`](Self::disconnect) with a new list.
    pub fn sync(&self) {
        self.shared.apply(Step::ListComplete);
    }

    /// Hides all changes until the next [`sync`](Self::sync), which reports only the difference.
    pub fn disconnect(&self) {
        self.shared.apply(Step::ListStarted);
        let objects: Vec<_> = lock(&self.objects).values().cloned().collect();
        objects.into_iter().for_each(|object| self.shared.apply(Step::Present(object)));
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").finish_non_exhaustive()
    }
}
