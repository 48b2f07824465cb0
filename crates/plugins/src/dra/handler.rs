//! Keeps each registered plugin among the drivers for as long as it is connected.

use std::{collections::BTreeMap, convert::Infallible, sync::Mutex, time::Duration};

use async_trait::async_trait;
use podwright_core::{backoff::Backoff, names::is_dns_subdomain, sync::lock};
use podwright_grpc::Client;
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    client::DraClient,
    connection::Connection,
    drivers::Drivers,
    health,
    protocol::{HealthVersion, Version},
};
use crate::{Handler, HandlerError, Plugin};

/// The kind under which a DRA driver registers.
pub const KIND: &str = "DRAPlugin";

const MAX_NAME_BYTES: usize = 63;
/// A driver that starts again registers again, which ends the wait.
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(50), max: Duration::from_secs(60) };

/// Takes the plugins of the kind [`KIND`].
pub struct DraHandler {
    drivers: Drivers,
    /// By the plugin's ID.
    followed: Mutex<BTreeMap<u64, DropGuard>>,
}

#[derive(Debug, thiserror::Error)]
enum Unfit {
    #[error("a DRA driver's name must be a DNS subdomain of at most {MAX_NAME_BYTES} characters")]
    Name,
    #[error("the plugin serves neither v1.DRAPlugin nor v1beta1.DRAPlugin")]
    Version,
}

impl DraHandler {
    /// A handler that keeps `drivers` up to date.
    pub fn new(drivers: Drivers) -> Self {
        Self { drivers, followed: Mutex::default() }
    }
}

#[async_trait]
impl Handler for DraHandler {
    async fn register(&self, plugin: &Plugin) -> Result<(), HandlerError> {
        // The name goes into the selector by which slices are deleted.
        if plugin.name.len() > MAX_NAME_BYTES
            || !is_dns_subdomain(&plugin.name.to_ascii_lowercase())
        {
            return Err(Unfit::Name.into());
        }
        let version = Version::ALL.into_iter().find(|it| serves(plugin, it.service()));
        let version = version.ok_or(Unfit::Version)?;
        lock(&self.followed).entry(plugin.id).or_insert_with(|| {
            let gone = CancellationToken::new();
            let work = follow(self.drivers.clone(), plugin.clone(), version);
            tokio::spawn(gone.clone().run_until_cancelled_owned(work));
            gone.drop_guard()
        });
        Ok(())
    }

    async fn deregister(&self, plugin: &Plugin) {
        lock(&self.followed).remove(&plugin.id);
    }
}

fn serves(plugin: &Plugin, service: &str) -> bool {
    plugin.versions.iter().any(|it| it == service)
}

async fn follow(drivers: Drivers, plugin: Plugin, version: Version) -> Infallible {
    // Some drivers serve the first version without saying so.
    let has_v1 = serves(&plugin, HealthVersion::V1.service());
    let health_version = if has_v1 { HealthVersion::V1 } else { HealthVersion::V1Alpha1 };
    let mut failures = 0_u32;
    loop {
        let began = Instant::now();
        if let Ok(connection) = Connection::open(&plugin.endpoint).await {
            let client = Client::new(plugin.endpoint.clone());
            let presence = drivers.add(&plugin, DraClient { client: client.clone(), version });
            tokio::select! {
                () = connection.lost() => {}
                never = health::follow(&client, health_version, &presence) => match never {},
            }
            if failures == 0 || began.elapsed() > BACKOFF.max {
                tracing::info!(driver = plugin.name, "the connection to a DRA driver has ended");
            }
        }
        failures = if began.elapsed() > BACKOFF.max { 1 } else { failures.saturating_add(1) };
        sleep(BACKOFF.after(failures)).await;
    }
}
