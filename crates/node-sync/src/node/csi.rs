//! Takes the drivers that a kubelet had registered off the CSINode. A kubelet adds them again.

use k8s_openapi::api::{core::v1::Node, storage::v1::CSINode};
use pod_manager::{Lookup, Subscription};
use serde_json::{Value, json};
use tracing::{info, warn};

use crate::{
    api::{Api, ApiError},
    json::items,
    path,
    retry::{FailureLog, Retries},
};

/// Does so once, when the API server has shown the Node.
pub(crate) async fn withdraw_drivers(api: &Api, name: &str, mut node: Subscription<Node>) {
    if node.wait_for(|node| matches!(node, Lookup::Present(_))).await.is_err() {
        return;
    }
    let path = path::object::<CSINode>(None, name);
    let (log, mut retries) = (FailureLog::new("update the CSINode"), Retries::default());
    loop {
        match withdraw(api, &path).await {
            Err(error) if error.is_forbidden() => {
                return warn!("the CSINode may list drivers that cannot be used here: {error}");
            }
            Err(error) if !error.is_not_found() => log.failed(&error),
            _ => return log.succeeded(),
        }
        retries.pause().await;
    }
}

async fn withdraw(api: &Api, path: &str) -> Result<(), ApiError> {
    let stored: Value = serde_json::from_str(&api.get(path).await?).unwrap_or_default();
    let drivers = items(&stored["spec"]["drivers"]);
    if !drivers.is_empty() {
        api.patch(path, &json!({"spec": {"drivers": null}})).await?;
        let names = Value::from_iter(drivers.iter().map(|driver| driver["name"].clone()));
        info!("the node no longer offers the CSI drivers {names}");
    }
    Ok(())
}
