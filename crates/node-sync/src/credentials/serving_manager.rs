//! Gets the certificate of the node's HTTPS API from the cluster, and renews it.

use std::{convert::Infallible, future, net::IpAddr};

use k8s_openapi::{api::core::v1::Node, jiff::Timestamp};
use kube::Client;
use pod_manager::{Lookup, Subscription};
use podwright_host::wall_clock;
use tracing::info;

use super::{
    backoff::RequestBackoff,
    error::Result,
    metrics::CertificateMetrics,
    pair::{CertKeyPair, Hosts},
    store::FileStore,
};
use crate::certificates::CertificateUse;

/// The server reads the store by itself, at its next handshake.
pub(super) async fn rotate(
    client: Client,
    store: FileStore,
    node_name: String,
    mut node: Subscription<Node>,
    metrics: &CertificateMetrics,
) -> Infallible {
    let mut backoff = RequestBackoff::new("get a serving certificate");
    metrics.errors.add(&[], 0.0);
    loop {
        let wanted = hosts(&node.borrow_and_update());
        tokio::select! {
            outcome = renew_in_time(&client, &store, &node_name, &wanted, metrics) => {
                metrics.errors.add(&[], outcome.is_err().into());
                backoff.after(outcome).await
            }
            // A request for the old addresses is of no use any more.
            () = addresses_change(&mut node, &wanted) => {}
        }
    }
}

async fn renew_in_time(
    client: &Client,
    store: &FileStore,
    name: &str,
    wanted: &Hosts,
    metrics: &CertificateMetrics,
) -> Result<()> {
    let current = store.current();
    metrics.present(current.as_ref());
    // With an external cloud provider, or a late network, the Node has only its name at first.
    if wanted.iter().all(|host| host.parse::<IpAddr>().is_err()) {
        return future::pending().await;
    }
    let current = current.filter(|pair| pair.hosts.is_superset(wanted));
    wall_clock::until(current.map_or(Timestamp::MIN, |pair| pair.renew_at)).await;
    let pair = CertKeyPair::request(client.clone(), CertificateUse::Serving, name, wanted).await?;
    let mut backoff = RequestBackoff::new("keep the new serving certificate");
    while let Err(error) = store.save(&pair) {
        metrics.errors.add(&[], 1.0);
        backoff.after(Err(error)).await;
    }
    metrics.present(Some(&pair));
    info!("has a new serving certificate, which expires at {}", pair.not_after);
    Ok(())
}

async fn addresses_change(node: &mut Subscription<Node>, from: &Hosts) {
    if node.wait_for(|node| hosts(node) != *from).await.is_err() {
        future::pending().await
    }
}

fn hosts(node: &Lookup<Node>) -> Hosts {
    let Lookup::Present(node) = node else { return Hosts::new() };
    let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    let canonical = |text: &str| text.parse::<IpAddr>().map_or(text.into(), |ip| ip.to_string());
    addresses.filter(|it| !it.address.is_empty()).map(|it| canonical(&it.address)).collect()
}
