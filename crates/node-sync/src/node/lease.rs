//! The node's heartbeat.

use k8s_openapi::{
    api::core::v1::Node, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use pod_manager::Subscription;
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{changed, current};
use crate::{
    Config,
    api::{self, Api, ApiError},
    json::replace_list,
    retry::{Backoff, FailureLog},
};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// Renews the Lease for as long as the Node exists, whatever the state of the runtime.
/// Notifies `lapsed` on renewing one that had run out.
pub(crate) async fn renew_for_ever(
    api: &Api,
    config: &Config,
    mut node: Subscription<Node>,
    lapsed: &Notify,
) {
    let log = FailureLog::new("renew the node's Lease");
    let mut backoff = Backoff::new();
    let mut renewed: Option<Instant> = None;
    // The UID of the Node that the Lease is known to belong to.
    let mut owner: Option<String> = None;
    loop {
        let Some(uid) = current(&mut node).and_then(|node| node.metadata.uid.clone()) else {
            changed(&mut node).await;
            continue;
        };
        match renew(api, config, &uid, owner.take().as_ref() == Some(&uid)).await {
            Ok(_) => {
                owner = Some(uid);
                log.succeeded();
                let previous = renewed.replace(Instant::now());
                if previous.is_some_and(|at| at.elapsed() >= config.lease_duration) {
                    lapsed.notify_one();
                }
                backoff = Backoff::new();
                sleep(config.lease_duration.mul_f32(0.25 + fastrand::f32() / 100.0)).await;
            }
            Err(error) => {
                log.failed(&error);
                backoff.pause().await;
            }
        }
    }
}

async fn renew(
    api: &Api,
    config: &Config,
    node_uid: &str,
    is_owned: bool,
) -> Result<String, ApiError> {
    let name = config.node_name();
    let lease = json!({
        "metadata": {
            "name": name,
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": node_uid}],
        },
        "spec": {
            "holderIdentity": name,
            "leaseDurationSeconds": config.lease_duration.as_secs(),
            "renewTime": MicroTime(Timestamp::now()),
        },
    });
    let patch = if is_owned {
        json!({"spec": {"renewTime": lease["spec"]["renewTime"]}})
    } else {
        let mut patch = lease.clone();
        replace_list(patch["metadata"].get_mut("ownerReferences"));
        patch
    };
    match api.patch(&(LEASES.to_owned() + &api::path("/{}", &[name])), &patch).await {
        Err(error) if error.is_not_found() => api.create(LEASES, &lease).await,
        outcome => outcome,
    }
}
