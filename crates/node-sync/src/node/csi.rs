//! Takes the drivers that a kubelet had registered off the CSINode. A kubelet adds them again.

use k8s_openapi::api::core::v1::Node;
use pod_manager::{Lookup, Subscription};
use serde_json::{Value, json};
use tracing::{info, warn};

use crate::{
    api::{self, Api, ApiError},
    json::items,
    retry::{Backoff, FailureLog},
};

/// Does so once, when the API server has shown the Node.
pub(crate) async fn withdraw_drivers(api: &Api, name: &str, mut node: Subscription<Node>) {
    if node.wait_for(|node| matches!(node, Lookup::Present(_))).await.is_err() {
        return;
    }
    let path = api::path("/apis/storage.k8s.io/v1/csinodes/{}", &[name]);
    let (log, mut backoff) = (FailureLog::new("update the CSINode"), Backoff::new());
    loop {
        match withdraw(api, &path).await {
            Err(error) if error.is_forbidden() => {
                return warn!("the CSINode may list drivers that cannot be used here: {error}");
            }
            Err(error) if !error.is_not_found() => log.failed(&error),
            _ => return log.succeeded(),
        }
        backoff.pause().await;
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
