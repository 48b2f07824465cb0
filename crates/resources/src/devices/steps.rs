//! What a pod waits for, and the calls to its plugins.

use std::{collections::BTreeSet, pin::pin, sync::Arc};

use podwright_core::backoff::Backoff;
use podwright_plugins::device::{self, DevicePlugin};
use tokio::time::timeout;

use super::{
    choice::Obstacle,
    ledger::{Ledger, Progress},
    store::Store,
};
use crate::{Warning, Warnings};

const WAITING: &str = "WaitingForDevices";
const FAILED: &str = "FailedPrepareDevices";
/// When a wait is worth an event, and another.
const NOTICES: Backoff = Backoff::from_secs(5, 600);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("Waiting for {0}: {1}")]
    Waiting(String, #[source] Obstacle),
    #[error("the device plugin of {0} failed GetPreferredAllocation, so it has no say: {1}")]
    Preference(String, #[source] device::Error),
    #[error("the device plugin of {0} failed Allocate: {1}")]
    Allocate(String, #[source] device::Error),
    #[error("the device plugin of {0} failed PreStartContainer: {1}")]
    PreStart(String, #[source] device::Error),
}

impl From<Error> for Warning {
    fn from(error: Error) -> Self {
        Self::new(if matches!(error, Error::Waiting(..)) { WAITING } else { FAILED }, error)
    }
}

/// One pod's dealings with the plugins of its extended resources.
pub(super) struct Steps {
    pub(super) store: Arc<Store>,
    pub(super) uid: String,
    pub(super) resources: BTreeSet<String>,
    pub(super) warnings: Warnings,
}

impl Steps {
    /// A pod is not judged by the devices of a plugin that is late.
    pub(super) async fn await_plugins(self) -> Result<(), Warning> {
        let _demand = Awaiting::new(&self);
        for resource in &self.resources {
            self.wait(resource, |ledger| ledger.is_ready(resource)).await;
        }
        Ok(())
    }

    /// Gets the devices of all the containers that have none, and stores which they are.
    pub(super) async fn allocate(&self) -> Result<(), Warning> {
        for resource in &self.resources {
            while self.wait(resource, |ledger| ledger.offer(&self.uid, resource)).await.is_some() {
                self.with_notices(resource, |_| None, self.take_turn(resource)).await?;
            }
        }
        let version = self.store.ledger.borrow().holders.get(&self.uid).map_or(0, |it| it.version);
        self.store.save(version).await.map_err(|error| Warning::new(FAILED, error))
    }

    /// Makes the devices of one container ready for a run.
    pub(super) async fn prepare_run(self, container: String) -> Result<(), Warning> {
        // Whatever devices its last run had are free again.
        self.store.edit(|ledger| {
            for resource in &self.resources {
                let share = ledger.share_mut(&self.uid, &container, resource);
                if let Some(share) = share.filter(|it| it.is_unrecorded()) {
                    share.progress = Progress::Wanted;
                }
            }
        });
        self.allocate().await?;
        for resource in &self.resources {
            let call = |ledger: &Ledger| pre_start_call(ledger, &self.uid, &container, resource);
            if let Some((plugin, ids)) = self.wait(resource, call).await {
                let called = self.with_notices(resource, |_| None, plugin.pre_start(ids)).await;
                called.map_err(|error| Error::PreStart(resource.clone(), error))?;
            }
        }
        Ok(())
    }

    /// Serves the pod's containers in order, for as long as nothing is in the way.
    async fn take_turn(&self, resource: &str) -> Result<(), Error> {
        let Self { store, uid, .. } = self;
        let turn = store.ledger.borrow().pools.get(resource).map(|pool| pool.turn.clone());
        let _turn = turn.unwrap_or_default().lock_owned().await;
        let next = |ledger: &Ledger| {
            Some((ledger.offer(uid, resource).ok()??, ledger.pools.get(resource)?.plugin.clone()?))
        };
        loop {
            let Some((offer, plugin)) = next(&store.ledger.borrow()) else { return Ok(()) };
            let mut preferred = Vec::new();
            if offer.required.len() < offer.count {
                let [available, required] = [offer.available, offer.required].map(Vec::from_iter);
                match plugin.preferred_allocation(available, required, offer.count).await {
                    Ok(ids) => preferred = ids,
                    Err(error) => {
                        self.warnings.send(Error::Preference(resource.into(), error).into())
                    }
                }
            }
            let Some((container, ids)) = store.edit(|it| it.choose(uid, resource, &preferred))
            else {
                return Ok(());
            };
            let _choice = Choice { steps: self, container: &container, resource };
            let response = plugin.allocate(Vec::from_iter(ids)).await;
            let response = response.map_err(|error| Error::Allocate(resource.into(), error))?;
            store.edit(|ledger| ledger.grant(uid, &container, resource, response));
        }
    }

    async fn wait<T>(&self, resource: &str, look: impl Fn(&Ledger) -> Result<T, Obstacle>) -> T {
        let found = self.store.until(|ledger| look(ledger).ok());
        self.with_notices(resource, |ledger| look(ledger).err(), found).await
    }

    /// With no `obstacle`, it is the plugin that takes its time.
    async fn with_notices<T>(
        &self,
        resource: &str,
        obstacle: impl Fn(&Ledger) -> Option<Obstacle>,
        work: impl Future<Output = T>,
    ) -> T {
        let (mut work, mut notices) = (pin!(work), 0_u32);
        loop {
            notices = notices.saturating_add(1);
            if let Ok(result) = timeout(NOTICES.after(notices), &mut work).await {
                return result;
            }
            let obstacle = obstacle(&self.store.ledger.borrow()).unwrap_or(Obstacle::NoAnswer);
            self.warnings.send(Error::Waiting(resource.into(), obstacle).into());
        }
    }
}

/// Keeps a pod's resources from being forgotten while it has no reservation.
struct Awaiting<'a>(&'a Steps);

impl<'a> Awaiting<'a> {
    fn new(steps: &'a Steps) -> Self {
        steps.store.edit(|ledger| {
            for resource in &steps.resources {
                *ledger.awaited.entry(resource.clone()).or_default() += 1;
            }
        });
        Self(steps)
    }
}

impl Drop for Awaiting<'_> {
    fn drop(&mut self) {
        self.0.store.edit(|ledger| {
            ledger.awaited.retain(|resource, pods| {
                *pods -= usize::from(self.0.resources.contains(resource));
                *pods > 0
            });
        });
    }
}

/// Gives back the chosen devices, unless they have been granted by the time that it is dropped.
struct Choice<'a> {
    steps: &'a Steps,
    container: &'a str,
    resource: &'a str,
}

impl Drop for Choice<'_> {
    fn drop(&mut self) {
        self.steps.store.edit(|ledger| {
            let share = ledger.share_mut(&self.steps.uid, self.container, self.resource);
            if let Some(share) = share.filter(|it| matches!(it.progress, Progress::Chosen(_))) {
                share.progress = Progress::Wanted;
            }
        });
    }
}

type Call = (Arc<dyn DevicePlugin>, Vec<String>);

/// After a reboot, a device may not exist until its plugin has listed it. A plugin that has left
/// since then holds up a container only if it must be called.
fn pre_start_call(
    ledger: &Ledger,
    uid: &str,
    container: &str,
    resource: &str,
) -> Result<Option<Call>, Obstacle> {
    let grant = ledger.grants(uid, container).find(|(it, _)| *it == resource);
    let Some(((_, grant), pool)) = grant.zip(ledger.pools.get(resource)) else { return Ok(None) };
    let plugin = pool.plugin.as_ref().filter(|it| pool.is_served() || !it.wants_pre_start());
    let plugin = plugin.ok_or(Obstacle::NoPlugin)?;
    if let Some(id) = grant.devices.keys().find(|id| !pool.devices.contains_key(*id)) {
        return Err(Obstacle::Unlisted(format!("{id:.128}")));
    }
    Ok(plugin.wants_pre_start().then(|| (plugin.clone(), grant.devices.keys().cloned().collect())))
}
