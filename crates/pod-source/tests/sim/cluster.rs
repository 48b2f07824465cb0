//! The scripted server's store: objects with versions, and their history.

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub(crate) const NODE: &str = "node-1";

/// Resource, namespace and name.
type Key = (&'static str, String, String);

#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub(crate) version: u64,
    pub(crate) objects: BTreeMap<Key, Value>,
}

pub(crate) struct Change {
    pub(crate) version: u64,
    resource: &'static str,
    old: Option<Value>,
    new: Option<Value>,
}

#[derive(Default)]
pub(crate) struct Store {
    pub(crate) now: Snapshot,
    pub(crate) history: Vec<Change>,
    /// No watch can start before this version.
    pub(crate) compacted: u64,
}

impl Store {
    /// Changes, creates or, if `change` leaves `None`, deletes an object.
    pub(crate) fn write(
        &mut self,
        resource: &'static str,
        path: &str,
        change: impl FnOnce(&mut Option<Value>),
    ) {
        let (namespace, name) = split(path);
        let key = (resource, namespace.into(), name.into());
        let old = self.now.objects.remove(&key);
        let mut new = old.clone();
        change(&mut new);
        self.now.version += 1;
        if let Some(object) = &mut new {
            object["metadata"]["resourceVersion"] = json!(self.now.version.to_string());
            self.now.objects.insert(key, object.clone());
        }
        self.history.push(Change { version: self.now.version, resource, old, new });
    }

    pub(crate) fn compact(&mut self) {
        self.history.clear();
        self.compacted = self.now.version;
    }
}

/// What a request selects. Selectors are single `key=value` pairs.
pub(crate) struct Selection {
    pub(crate) resource: &'static str,
    pub(crate) node: Option<String>,
    pub(crate) label: Option<String>,
}

impl Selection {
    fn matches(&self, object: &Value) -> bool {
        let label = self.label.as_ref().and_then(|label| label.split_once('='));
        label.is_none_or(|(key, value)| object["metadata"]["labels"][key] == value)
            && self.node.as_ref().is_none_or(|node| object["spec"]["nodeName"] == **node)
    }

    pub(crate) fn list(&self, snapshot: &Snapshot) -> Vec<Value> {
        let all = snapshot.objects.iter().filter(|(key, _)| key.0 == self.resource);
        all.map(|(_, object)| object).filter(|object| self.matches(object)).cloned().collect()
    }

    /// As the real server does, it reports an object that stops matching as deleted, in its old state.
    pub(crate) fn event(&self, change: &Change) -> Option<Value> {
        let seen = |object: &Option<Value>| object.clone().filter(|object| self.matches(object));
        let (kind, mut object) = match (seen(&change.old), seen(&change.new)) {
            (None, Some(new)) => ("ADDED", new),
            (Some(_), Some(new)) => ("MODIFIED", new),
            (old, None) => ("DELETED", old?),
        };
        object["metadata"]["resourceVersion"] = json!(change.version.to_string());
        (change.resource == self.resource).then(|| json!({"type": kind, "object": object}))
    }
}

/// `name` or `namespace/name`.
fn split(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or(("default", path))
}

pub(crate) fn pod(path: &str, uid: &str) -> Value {
    let (namespace, name) = split(path);
    json!({
        "metadata": {
            "namespace": namespace, "name": name, "uid": uid, "labels": {"app": "web"},
            "managedFields": [{"manager": "kubectl", "fieldsV1": {"f:spec": {}}}],
        },
        "spec": {"nodeName": NODE, "containers": [{"name": "app", "image": "app:1"}]},
        "status": {"phase": "Pending"},
    })
}

pub(crate) fn corrupt(pod: &mut Value) {
    pod["spec"]["priority"] = json!("hunter2");
}
