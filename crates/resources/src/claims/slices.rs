//! Deletes the ResourceSlices of drivers that have gone, so that no more pods are sent to them.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use podwright_core::backoff::Backoff;
use podwright_plugins::dra::Drivers;
use tokio::time::{Instant, timeout_at};
use tracing::{info, warn};

use super::api::{ResourceApi, Slices};

/// As in the kubelet: long enough for a driver's pod to be replaced.
const GRACE: Duration = Duration::from_secs(30);
const BACKOFF: Backoff = Backoff::from_secs(1, 300);

/// A deletion that is yet to succeed.
struct Wipe {
    due: Instant,
    failures: u32,
}

impl Wipe {
    fn after_grace() -> Self {
        Self { due: Instant::now() + GRACE, failures: 0 }
    }
}

/// The kubelet deletes all slices when it starts. Here each driver has its time to register, so a
/// restart of the agent leaves the scheduler no gap.
pub(super) async fn wipe_stale(drivers: &Drivers, api: &dyn ResourceApi) -> Infallible {
    let (mut changes, mut present) = (drivers.changes(), BTreeSet::new());
    // By driver. `None` stands for those that went before this agent began.
    let mut wipes = BTreeMap::from([(None, Wipe::after_grace())]);
    loop {
        let before = std::mem::replace(&mut present, drivers.names());
        wipes.extend(before.into_iter().map(|name| (Some(name), Wipe::after_grace())));
        wipes.retain(|name, _| name.as_ref().is_none_or(|name| !present.contains(name)));

        let Some((driver, wipe)) = wipes.iter().min_by_key(|(_, wipe)| wipe.due) else {
            changes.next().await;
            continue;
        };
        if timeout_at(wipe.due, changes.next()).await.is_ok() {
            continue;
        }
        let (driver, failures) = (driver.clone(), wipe.failures.saturating_add(1));
        let spared = present.iter().chain(wipes.keys().flatten()).cloned();
        let slices = driver.clone().map_or_else(|| Slices::AllBut(spared.collect()), Slices::Of);
        match api.delete_slices(&slices).await {
            Ok(()) => {
                if let Some(driver) = &driver {
                    info!(driver, "deleted the ResourceSlices of a DRA driver that has gone");
                }
                wipes.remove(&driver);
            }
            Err(error) => {
                if failures == 1 {
                    warn!(%error, "cannot delete stale ResourceSlices, and will keep trying");
                }
                let due = Instant::now() + BACKOFF.after(failures);
                wipes.insert(driver, Wipe { due, failures });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    };

    use async_trait::async_trait;
    use podwright_plugins::{
        Plugin,
        dra::{ClaimRef, Device, DriverError, Presence, Service},
    };
    use tokio::time::sleep;

    use super::*;
    use crate::claims::{ApiFailure, ResourceClaim};

    #[derive(Default)]
    struct FakeApi {
        is_away: AtomicBool,
        wiped: Mutex<Vec<Slices>>,
    }

    #[async_trait]
    impl ResourceApi for FakeApi {
        async fn claim(&self, _: &str, _: &str) -> Result<ResourceClaim, ApiFailure> {
            unreachable!()
        }

        async fn delete_slices(&self, which: &Slices) -> Result<(), ApiFailure> {
            if self.is_away.load(Relaxed) {
                return Err(ApiFailure::Unknown("away".into()));
            }
            self.wiped.lock().unwrap().push(which.clone());
            Ok(())
        }
    }

    struct Idle;

    #[async_trait]
    impl Service for Idle {
        async fn prepare(&self, _: &ClaimRef) -> Result<Vec<Device>, DriverError> {
            unreachable!()
        }

        async fn unprepare(&self, _: &ClaimRef) -> Result<(), DriverError> {
            unreachable!()
        }
    }

    fn add(drivers: &Drivers, name: &str, id: u64) -> Presence {
        let plugin = Plugin { id, name: name.into(), endpoint: "".into(), versions: Vec::new() };
        drivers.add(&plugin, Idle)
    }

    fn start() -> (Drivers, Arc<FakeApi>) {
        let (drivers, api) = (Drivers::default(), Arc::new(FakeApi::default()));
        let (its_drivers, its_api) = (drivers.clone(), api.clone());
        tokio::spawn(async move { wipe_stale(&its_drivers, &*its_api).await });
        (drivers, api)
    }

    async fn wiped_within(seconds: u64, api: &FakeApi) -> Vec<Slices> {
        sleep(Duration::from_secs(seconds)).await;
        std::mem::take(&mut api.wiped.lock().unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn each_driver_has_its_time_to_come_back() {
        let (drivers, api) = start();
        let (a, b) = (add(&drivers, "a", 1), add(&drivers, "b", 2));
        assert_eq!(wiped_within(20, &api).await, []);
        drop(b);
        assert_eq!(wiped_within(11, &api).await, [Slices::AllBut(vec!["a".into(), "b".into()])]);
        assert_eq!(wiped_within(20, &api).await, [Slices::Of("b".into())]);

        drop(a);
        assert_eq!(wiped_within(29, &api).await, []);
        let (old, _new) = (add(&drivers, "a", 3), add(&drivers, "a", 4));
        assert_eq!(wiped_within(1, &api).await, []);
        drop(old);
        assert_eq!(wiped_within(1000, &api).await, []);
    }

    #[tokio::test(start_paused = true)]
    async fn a_deletion_that_failed_spares_a_driver_that_has_come_since() {
        let (drivers, api) = start();
        api.is_away.store(true, Relaxed);
        assert_eq!(wiped_within(100, &api).await, []);
        let _late = add(&drivers, "late", 1);
        api.is_away.store(false, Relaxed);
        assert_eq!(wiped_within(1000, &api).await, [Slices::AllBut(vec!["late".into()])]);
    }
}
