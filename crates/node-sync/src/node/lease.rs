//! The node's heartbeat.

use std::time::Duration;

use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Node},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use pod_manager::Subscription;
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout},
};

use super::{changed, current};
use crate::{
    Config,
    api::{Api, ApiError},
    json::replace_list,
    path,
    retry::{FailureLog, Retries},
};

const NAMESPACE: Option<&str> = Some("kube-node-lease");
/// A renewal is given up early, so that one lost on a dead connection leaves time for another.
const PATIENCE: Duration = Duration::from_secs(10);
/// After a renewal that took that long. An API server gives admission webhooks up to 34 s.
const LONG_PATIENCE: Duration = Duration::from_secs(40);

/// Renews the Lease for as long as the Node exists, whatever the state of the runtime.
/// Notifies `lapsed` on renewing one that had run out.
pub(crate) async fn renew_for_ever(
    api: &Api,
    config: &Config,
    mut node: Subscription<Node>,
    lapsed: &Notify,
) {
    let log = FailureLog::new("renew the node's Lease");
    let mut retries = Retries::default();
    let mut renewed: Option<Instant> = None;
    // The UID of the Node that the Lease is known to belong to.
    let mut owner: Option<String> = None;
    let mut patience = PATIENCE;
    loop {
        let Some(uid) = current(&mut node).and_then(|node| node.metadata.uid.clone()) else {
            changed(&mut node).await;
            continue;
        };
        let started = Instant::now();
        let renewal = renew(api, config, &uid, owner.take().as_ref() == Some(&uid));
        let outcome = timeout(patience, renewal).await;
        patience = if started.elapsed() < PATIENCE { PATIENCE } else { LONG_PATIENCE };
        match outcome.unwrap_or_else(|late| Err(ApiError::unanswered(late))) {
            Ok(_) => {
                owner = Some(uid);
                log.succeeded();
                let previous = renewed.replace(Instant::now());
                if previous.is_some_and(|at| at.elapsed() >= config.lease_duration) {
                    lapsed.notify_one();
                }
                retries = Retries::default();
                let period = config.lease_duration.mul_f32(0.25 + fastrand::f32() / 100.0);
                sleep_until(started + period).await;
            }
            Err(error) => {
                log.failed(&error);
                retries.pause().await;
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
    match api.patch(&path::object::<Lease>(NAMESPACE, name), &patch).await {
        Err(error) if error.is_not_found() => {
            api.create(&path::collection::<Lease>(NAMESPACE), &lease).await
        }
        outcome => outcome,
    }
}
