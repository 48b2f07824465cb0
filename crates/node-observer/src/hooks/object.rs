//! An object, and what a binding keeps of it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// About what a pod with one container takes in memory, beside its text.
const POD_BYTES: usize = 8 << 10;

/// In the order of a snapshot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id {
    pub(super) namespace: Box<str>,
    pub(super) name: Box<str>,
    pub(super) uid: Box<str>,
}

/// A pod is shared with the pod source, and becomes JSON only while a hook or a filter needs it.
#[derive(Clone)]
pub(super) enum Object {
    Pod { pod: Arc<Pod>, bytes: usize },
    Json(Arc<RawValue>),
}

impl Object {
    pub(super) fn pod(pod: Arc<Pod>) -> Self {
        // Any of its fields may hold a megabyte.
        let text = serde_json::to_vec(&*pod).map_or(0, |json| json.len());
        Self::Pod { pod, bytes: POD_BYTES + text }
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Pod { pod, .. } => pod.serialize(serializer),
            Self::Json(json) => json.serialize(serializer),
        }
    }
}

/// One state of an object, as it appears in a binding context.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Item {
    #[serde(skip)]
    pub(super) id: Arc<Id>,
    /// `None` with `keepFullObjectsInMemory: false`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) object: Option<Object>,
    /// `None` without a `jqFilter`. Keys are sorted, so equal results are equal text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) filter_result: Option<Box<RawValue>>,
    /// Why the filter failed. Its result is then `null`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) filter_error: Option<Box<str>>,
}

impl Item {
    /// `None` if there is none to compare.
    pub(super) fn result(&self) -> Option<&str> {
        self.filter_result.as_deref().filter(|_| self.filter_error.is_none()).map(RawValue::get)
    }

    /// Roughly the memory that it holds on to.
    pub(super) fn bytes(&self) -> usize {
        let object = match &self.object {
            None => 0,
            Some(Object::Json(json)) => json.get().len(),
            Some(Object::Pod { bytes, .. }) => *bytes,
        };
        object + self.result().map_or(0, str::len)
    }
}

impl std::fmt::Display for Id {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        resource_watch::Key::new(&*self.namespace, &*self.name).fmt(f)
    }
}
