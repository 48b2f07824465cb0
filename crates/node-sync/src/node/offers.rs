//! Keeps the Node from offering what a kubelet could serve, and this node cannot.

use std::{collections::BTreeSet, path::PathBuf};

use pod_manager::takeover::device_resources;
use serde_json::Value;

use crate::json::fields;

/// The extended resources that are devices. `None` if any could be one, which admission then
/// refuses. Reads nothing unless the `stored` status lists one.
pub(super) async fn devices(root_dir: Option<PathBuf>, stored: &Value) -> Option<BTreeSet<String>> {
    fields(&stored["capacity"]).find(|(name, _)| is_extended(name))?;
    let Some(root_dir) = root_dir else { return Some(BTreeSet::new()) };
    tokio::task::spawn_blocking(move || device_resources(&root_dir).ok()).await.ok()?
}

/// Adds to our `status` what puts the `stored` one right.
pub(super) fn correct(status: &mut Value, stored: &Value, devices: Option<BTreeSet<String>>) {
    for (name, capacity) in fields(&stored["capacity"]) {
        if !status["capacity"][name].is_null() {
            continue;
        }
        let is_device = devices.as_ref().map(|devices| devices.contains(name));
        // At zero, as a kubelet leaves the devices of a plugin that has gone.
        if is_device == Some(true) || name.starts_with("hugepages-") {
            status["capacity"][name] = "0".into();
            status["allocatable"][name] = "0".into();
        } else if is_extended(name) {
            // An operator sets only the capacity.
            status["allocatable"][name] = is_device.map_or("0".into(), |_| capacity.clone());
        }
    }
    for (name, _) in fields(&stored["allocatable"]) {
        let has_capacity = [&*status, stored].iter().any(|it| !it["capacity"][name].is_null());
        if is_extended(name) && !has_capacity {
            status["allocatable"][name] = Value::Null;
        }
    }
    if !stored["declaredFeatures"].is_null() && status["declaredFeatures"].is_null() {
        status["declaredFeatures"] = Value::Null;
    }
    if !stored["nodeInfo"]["swap"].is_null() && status["nodeInfo"]["swap"].is_null() {
        status["nodeInfo"]["swap"] = Value::Null;
    }
}

fn is_extended(resource: &str) -> bool {
    resource.contains('/')
}
