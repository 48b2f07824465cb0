//! The DRA drivers that can be called now.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use podwright_core::sync::lock;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::service::{ClaimRef, Device, DeviceHealth, DriverError, HealthReport, Service};
use crate::{Plugin, Registered};

/// The drivers that are registered and connected. Clones share them.
///
/// During a rolling update a driver has two plugins, and the newer one serves.
#[derive(Clone, Default)]
pub struct Drivers {
    registered: Arc<Registered<Driver>>,
    presence: watch::Sender<()>,
    health: watch::Sender<()>,
}

impl Drivers {
    /// Adds a plugin, until the result is dropped.
    pub fn add(&self, plugin: &Plugin, service: impl Service) -> Presence {
        let (health, gone) = Default::default();
        let driver = Arc::new(Driver { service: Box::new(service), health, gone });
        self.registered.insert(plugin, driver.clone());
        self.came_or_went();
        Presence { drivers: self.clone(), plugin: plugin.clone(), driver }
    }

    /// The plugin that serves for this driver.
    pub fn get(&self, name: &str) -> Option<Arc<Driver>> {
        self.registered.get(name)
    }

    /// Each driver's name.
    pub fn names(&self) -> BTreeSet<String> {
        self.registered.all().into_keys().collect()
    }

    /// What a driver says of one of its devices.
    pub fn health(&self, driver: &str, device: &Device) -> DeviceHealth {
        let key = (device.pool_name.clone(), device.device_name.clone());
        self.get(driver).and_then(|it| lock(&it.health).get(&key).cloned()).unwrap_or_default()
    }

    /// Tells when a plugin comes or goes.
    pub fn changes(&self) -> Changes {
        Changes(self.presence.subscribe())
    }

    /// Tells when [`health`](Self::health) may have changed.
    pub fn health_changes(&self) -> watch::Receiver<()> {
        self.health.subscribe()
    }

    fn came_or_went(&self) {
        self.presence.send_replace(());
        self.health.send_replace(());
    }
}

/// One plugin of a driver. A call to it ends when it leaves, even if it hangs.
pub struct Driver {
    service: Box<dyn Service>,
    health: Mutex<HealthReport>,
    gone: CancellationToken,
}

impl Driver {
    /// Makes the claim's devices ready.
    pub async fn prepare(&self, claim: &ClaimRef) -> Result<Vec<Device>, DriverError> {
        self.gone.run_until_cancelled(self.service.prepare(claim)).await.ok_or(DriverError::Gone)?
    }

    /// Undoes [`prepare`](Self::prepare).
    pub async fn unprepare(&self, claim: &ClaimRef) -> Result<(), DriverError> {
        let call = self.service.unprepare(claim);
        self.gone.run_until_cancelled(call).await.ok_or(DriverError::Gone)?
    }
}

/// The comings and goings of plugins.
pub struct Changes(watch::Receiver<()>);

impl Changes {
    /// Waits for one since the last call. Cancel-safe.
    pub async fn next(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

/// A plugin's place among the [`Drivers`].
#[must_use]
pub struct Presence {
    drivers: Drivers,
    plugin: Plugin,
    driver: Arc<Driver>,
}

impl Presence {
    /// Replaces what the plugin has said of its devices.
    pub fn set_health(&self, report: HealthReport) {
        let mut health = lock(&self.driver.health);
        if *health != report {
            *health = report;
            self.drivers.health.send_replace(());
        }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.drivers.registered.remove(&self.plugin);
        self.driver.gone.cancel();
        self.drivers.came_or_went();
    }
}
