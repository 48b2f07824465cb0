//! Keeps the CSINode, the Node's annotation of IDs and its topology labels true.

use std::collections::BTreeMap;

use k8s_openapi::api::{core::v1::Node, storage::v1::CSINode};
use pod_manager::{
    Subscription,
    csi::{Csi, DriverInfo, MIGRATED_PLUGINS},
};
use podwright_core::selector::label;
use serde_json::{Map, Value, json};
use tokio::sync::watch;
use tracing::info;

use crate::{
    Config,
    api::{Api, ApiError},
    json::{equivalent, items, replace_list},
    node::{changed, current},
    path,
    retry::{FailureLog, Retries},
};

const NODE_IDS: &str = "csi.volume.kubernetes.io/nodeid";
const MIGRATED: &str = "storage.alpha.kubernetes.io/migrated-plugins";

type Drivers = BTreeMap<String, DriverInfo>;

/// Runs for ever. A CSINode cannot be watched, so it is read only when the drivers have changed.
pub(crate) async fn publish(api: &Api, config: &Config, mut node: Subscription<Node>) {
    let none = || watch::channel(Some(Drivers::new())).1;
    let mut drivers = config.csi.as_ref().map_or_else(none, Csi::drivers);
    let (log, mut retries) = (FailureLog::new("publish the CSI drivers"), Retries::default());
    let mut published = None;
    loop {
        let known = current(&mut node).zip(drivers.borrow_and_update().clone());
        if let Some((stored, drivers)) = known {
            // A label that is refused must not keep the other drivers off the CSINode.
            let mut outcome = annotate(api, &stored, &drivers).await;
            let wanted = Some((stored.metadata.uid.clone(), drivers.clone()));
            if published != wanted {
                let written = write(api, &stored, &drivers, config.csi.is_some()).await;
                published = wanted.filter(|_| written.is_ok());
                outcome = outcome.and(written);
            }
            if retries.settle(&log, outcome).await.is_none() {
                continue;
            }
        }
        tokio::select! {
            () = changed(&mut node) => {}
            () = changed(&mut drivers) => {}
        }
    }
}

/// Labels stay when their driver leaves, since volumes' affinities name them.
async fn annotate(api: &Api, node: &Node, drivers: &Drivers) -> Result<(), ApiError> {
    let ids = Map::from_iter(drivers.iter().map(|(name, it)| (name.clone(), json!(it.node_id))));
    let ids = (!ids.is_empty()).then(|| json!(ids).to_string());
    let stored = node.metadata.annotations.as_ref().and_then(|all| all.get(NODE_IDS));
    let annotation = (stored != ids.as_ref()).then(|| json!({"annotations": {NODE_IDS: ids}}));
    let labels = drivers.values().filter_map(|driver| {
        let missing = driver.topology.iter().filter(|(key, _)| label(node, key).is_none());
        let missing = BTreeMap::from_iter(missing);
        (!missing.is_empty()).then(|| json!({"labels": missing}))
    });
    let path = path::object::<Node>(None, node.metadata.name.as_deref().unwrap_or_default());
    let mut outcome = Ok(());
    for metadata in Vec::from_iter(labels.chain(annotation)) {
        outcome = outcome.and(api.patch(&path, &json!({"metadata": metadata})).await.map(drop));
    }
    outcome
}

async fn write(api: &Api, node: &Node, drivers: &Drivers, serves: bool) -> Result<(), ApiError> {
    let (name, uid) = (node.metadata.name.as_deref().unwrap_or_default(), &node.metadata.uid);
    let path = path::object::<CSINode>(None, name);
    let wanted = Vec::from_iter(drivers.iter().map(|(name, driver)| {
        json!({
            "name": name,
            "nodeID": driver.node_id,
            "topologyKeys": Vec::from_iter(driver.topology.keys()),
            "allocatable": driver.max_volumes.map(|count| json!({"count": count})),
        })
    }));
    let mut metadata = json!({
        "name": name,
        "annotations": {MIGRATED: serves.then_some(MIGRATED_PLUGINS)},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}],
    });
    let stored: Value = match api.get(&path).await {
        Ok(stored) => serde_json::from_str(&stored).unwrap_or_default(),
        Err(error) if error.is_not_found() && serves => {
            let object = json!({"metadata": metadata, "spec": {"drivers": wanted}});
            return api.create(&path::collection::<CSINode>(None), &object).await.map(drop);
        }
        Err(error) if error.is_not_found() => return Ok(()),
        Err(error) => return Err(error),
    };

    let listed = items(&stored["spec"]["drivers"]);
    let is_true = |entry: &&Value| wanted.iter().any(|it| equivalent(it, entry));
    let kept = Vec::from_iter(listed.iter().filter(is_true).cloned());
    let is_ours = stored["metadata"]["ownerReferences"][0]["uid"] == json!(uid)
        && stored["metadata"]["annotations"][MIGRATED] == metadata["annotations"][MIGRATED];
    replace_list(metadata.get_mut("ownerReferences"));
    // An entry cannot be changed, only taken off and added again.
    let mut versions = Vec::from_iter((kept.len() < listed.len()).then_some(&kept));
    versions.extend((kept.len() < wanted.len() || !is_ours).then_some(&wanted));
    for drivers in versions {
        let mut patch = json!({"metadata": metadata, "spec": {"drivers": drivers}});
        replace_list(patch["spec"].get_mut("drivers"));
        api.patch(&path, &patch).await?;
    }
    for gone in
        listed.iter().filter_map(|it| it["name"].as_str()).filter(|it| !drivers.contains_key(*it))
    {
        info!("the node no longer offers the CSI driver {gone:?}");
    }
    Ok(())
}
