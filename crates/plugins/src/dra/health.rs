//! Follows what a plugin says of its devices.

use std::{collections::BTreeMap, convert::Infallible, future::pending, time::Duration};

use futures_util::{Stream, StreamExt};
use podwright_core::backoff::Backoff;
use podwright_grpc::{Client, Code, Error};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    client::excerpt,
    drivers::Presence,
    protocol::{
        HealthStatus, HealthVersion, NodeWatchResourcesRequest, NodeWatchResourcesResponse,
    },
    service::DeviceHealth,
};

/// How long a report holds, unless it says otherwise.
const DEFAULT_LIFE: Duration = Duration::from_secs(30);
const LONGEST_LIFE: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_DEVICES: usize = 16_384;
const BACKOFF: Backoff = Backoff::from_secs(1, 60);

pub(super) async fn follow(
    client: &Client,
    version: HealthVersion,
    presence: &Presence,
) -> Infallible {
    let mut failures = 0_u32;
    loop {
        let began = Instant::now();
        let ended = match client.stream(version.watch(), &NodeWatchResourcesRequest {}).await {
            Ok(reports) => read(reports, presence).await,
            Err(error) => Err(error),
        };
        presence.set_health(BTreeMap::new());
        match ended {
            Err(error) if error.code == Code::Unimplemented => return pending().await,
            Err(error) => tracing::debug!(%error, "a DRA driver's health stream broke"),
            Ok(()) => {}
        }
        failures = if began.elapsed() > BACKOFF.max { 1 } else { failures.saturating_add(1) };
        sleep(BACKOFF.after(failures)).await;
    }
}

/// A device that a report leaves out keeps its health until that expires.
pub(super) async fn read(
    mut reports: impl Stream<Item = Result<NodeWatchResourcesResponse, Error>> + Unpin,
    presence: &Presence,
) -> Result<(), Error> {
    let mut known = BTreeMap::<_, (DeviceHealth, Instant)>::new();
    loop {
        let next = match known.values().map(|(_, expiry)| *expiry).min() {
            Some(expiry) => timeout_at(expiry, reports.next()).await,
            None => Ok(reports.next().await),
        };
        let devices = match next {
            Ok(Some(report)) => report?.devices,
            Ok(None) => return Ok(()),
            Err(_expired) => Vec::new(),
        };
        let now = Instant::now();
        known.retain(|_, (_, expiry)| *expiry > now);
        for device in devices {
            let is_healthy = match device.health() {
                HealthStatus::Healthy => Some(true),
                HealthStatus::Unhealthy => Some(false),
                HealthStatus::Unknown => None,
            };
            let life = match u64::try_from(device.health_check_timeout_seconds) {
                Ok(seconds @ 1..) => Duration::from_secs(seconds).min(LONGEST_LIFE),
                _ => DEFAULT_LIFE,
            };
            let Some(key) = device.device.map(|it| (it.pool_name, it.device_name)) else {
                continue;
            };
            if known.len() < MAX_DEVICES || known.contains_key(&key) {
                let message = excerpt(&device.message);
                known.insert(key, (DeviceHealth { is_healthy, message }, now + life));
            }
        }
        presence.set_health(known.iter().map(|(key, it)| (key.clone(), it.0.clone())).collect());
    }
}
