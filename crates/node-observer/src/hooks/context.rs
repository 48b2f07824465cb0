//! What a hook finds at `BINDING_CONTEXT_PATH`, in an array.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::{config::Change, object::Item};

#[derive(Serialize)]
pub(super) struct BindingContext {
    pub(super) binding: String,
    /// `None` for `onStartup`.
    #[serde(flatten)]
    pub(super) cause: Option<Cause>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) snapshots: BTreeMap<String, Vec<Arc<Item>>>,
}

#[derive(Serialize)]
#[serde(tag = "type")]
pub(super) enum Cause {
    Synchronization {
        objects: Vec<Arc<Item>>,
    },
    Event {
        #[serde(rename = "watchEvent")]
        change: Change,
        #[serde(flatten)]
        item: Arc<Item>,
    },
    Schedule,
    Group {
        #[serde(rename = "groupName")]
        name: String,
    },
}

impl BindingContext {
    /// Roughly its size.
    pub(super) fn bytes(&self) -> usize {
        let own = match &self.cause {
            Some(Cause::Synchronization { objects }) => objects.as_slice(),
            Some(Cause::Event { item, .. }) => std::slice::from_ref(item),
            _ => &[],
        };
        self.snapshots.values().flatten().chain(own).map(|item| item.bytes()).sum()
    }
}

/// For the log.
impl std::fmt::Display for BindingContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let binding = &self.binding;
        match &self.cause {
            None => f.write_str(binding),
            Some(Cause::Synchronization { .. }) => write!(f, "Synchronization of {binding:?}"),
            Some(Cause::Schedule) => write!(f, "Schedule {binding:?}"),
            Some(Cause::Group { name }) => write!(f, "Group {name:?}"),
            Some(Cause::Event { change, item }) => {
                write!(f, "{change:?} {} of {binding:?}", item.id)
            }
        }
    }
}
