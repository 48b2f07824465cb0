//! What a watch reports.

use std::sync::Arc;

use crate::{Error, ObjectId};

/// What a [`Watch`](crate::Watch) reports. For each UID the order is `Synced` or `Added`, any number of
/// `Updated`, then `Removed`. Only `Failed` can come before `Synced`.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<T: ?Sized> {
    /// The first list is complete. This comes once; later lists are reported as differences.
    #[non_exhaustive]
    Synced {
        /// Everything that exists, by namespace and name.
        objects: Vec<Arc<T>>,
        /// What exists too, but could not be decoded.
        unreadable: Vec<ObjectId>,
    },
    /// An object appeared, began to match the query, or could be decoded for the first time.
    Added(Arc<T>),
    /// An object changed.
    #[non_exhaustive]
    Updated {
        /// The state that was last reported.
        old: Arc<T>,
        /// The present state.
        new: Arc<T>,
    },
    /// An object was deleted or stopped matching. This comes before its name is added again.
    #[non_exhaustive]
    Removed {
        /// Its last known state.
        last: Arc<T>,
        /// It went while we were not watching, so `last` may not be its final state.
        missed: bool,
    },
    /// An object's present state cannot be decoded. If an earlier one could, that one stands.
    Unreadable(ObjectId),
    /// An object that could never be decoded is gone.
    UnreadableRemoved(ObjectId),
    /// An attempt failed. The watch logs it and tries again; what it has reported still stands.
    Failed(Error),
}

impl<T: ?Sized> Event<T> {
    pub(crate) fn map<U>(&self, convert: fn(&Arc<T>) -> Arc<U>) -> Event<U> {
        match self {
            Self::Synced { objects, unreadable } => Event::Synced {
                objects: objects.iter().map(convert).collect(),
                unreadable: unreadable.clone(),
            },
            Self::Added(object) => Event::Added(convert(object)),
            Self::Updated { old, new } => Event::Updated { old: convert(old), new: convert(new) },
            Self::Removed { last, missed } => {
                Event::Removed { last: convert(last), missed: *missed }
            }
            Self::Unreadable(id) => Event::Unreadable(id.clone()),
            Self::UnreadableRemoved(id) => Event::UnreadableRemoved(id.clone()),
            Self::Failed(error) => Event::Failed(error.clone()),
        }
    }
}
