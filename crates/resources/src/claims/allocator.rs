//! Claims in a pod's life: prepared before its sandbox, and unprepared before it counts as finished.

use std::{
    collections::BTreeMap, convert::Infallible, future::ready, path::Path, sync::Arc,
    time::Duration,
};

use futures_util::FutureExt;
use k8s_openapi::api::core::v1::Pod;
use podwright_core::{Source, backoff::Backoff, pod::PodExt, resources::Amounts, sync::lock};
use podwright_plugins::dra::{Device, Drivers};
use podwright_runtime::{ContainerSpec, FoundPod};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use super::{
    api::ResourceApi,
    checkpoint,
    error::ClaimError,
    ledger::{Entry, Ledger},
    manager::{Inherited, Manager},
    pod_claims::{self, has_claims},
    slices,
};
use crate::{
    allocator::{Allocator, Rejection, Request, ReservationId},
    assigned::{Assigned, ClaimedDevice},
    step::{Step, Task, Warning, Warnings},
};

const BACKOFF: Backoff = Backoff::from_secs(1, 60);
/// A driver that registers within this time, as all do when the agent starts, is worth no event.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// The allocator of ResourceClaims. The scheduler has chosen their devices, so it rejects no pod.
pub struct Claims(Arc<Manager>);

impl Claims {
    /// Blocks, to read the checkpoint in the node's root folder.
    pub fn open(root_dir: &Path, api: impl ResourceApi, drivers: Drivers) -> Self {
        let ledger = Ledger::open(root_dir.join(checkpoint::FILE_NAME));
        let (active, inherited) = Default::default();
        Self(Arc::new(Manager { ledger, api: Box::new(api), drivers, active, inherited }))
    }

    /// Deletes this node's ResourceSlices of each driver that has been away for 30 s.
    pub fn wipe_stale_slices(&self) -> impl Future<Output = Infallible> + use<> {
        let manager = self.0.clone();
        async move { slices::wipe_stale(&manager.drivers, &*manager.api).await }
    }

    /// Each device of the container, once.
    fn devices(&self, pod: &Pod, container: &str) -> Result<Vec<ClaimedDevice>, ClaimError> {
        let Some(container) = pod.all_containers().find(|it| it.name == container) else {
            return Ok(Vec::new());
        };
        let mut by_claim = BTreeMap::<_, Vec<_>>::new();
        for used in pod_claims::used_by(pod, container)? {
            by_claim.entry(used.claim.name).or_default().push(used);
        }
        let mut all = Vec::new();
        for (claim, uses) in by_claim {
            let add = |entry: &Entry| {
                for (driver, device) in entry.devices() {
                    let mut uses = uses.iter().filter(|it| it.covers(device)).peekable();
                    if uses.peek().is_some() {
                        let references = uses.filter_map(|it| it.reference()).collect();
                        all.push(self.describe(claim, driver, device, references));
                    }
                }
            };
            let added = self.0.ledger.read(pod.uid(), claim, add);
            added.ok_or_else(|| ClaimError::NotPrepared(claim.into()))?;
        }
        Ok(all)
    }

    fn describe(
        &self,
        claim: &str,
        driver: &str,
        device: &Device,
        references: Vec<String>,
    ) -> ClaimedDevice {
        let health = self.0.drivers.health(driver, device);
        ClaimedDevice {
            claim: claim.into(),
            driver: driver.into(),
            pool: device.pool_name.clone(),
            device: device.device_name.clone(),
            cdi_names: device.cdi_device_ids.clone(),
            share_id: device.share_id.clone(),
            references,
            is_healthy: health.is_healthy,
            message: health.message,
        }
    }

    /// Asked for every pod that ends, so it looks no further than it must.
    fn must_release(&self, pod: &Pod) -> bool {
        if has_claims(pod) {
            return true;
        }
        lock(&self.0.inherited).remove(pod.uid());
        // Of an orphan, only the UID is known.
        !self.0.ledger.collect(|it| it.info.pods.get(pod.uid()).map(drop)).is_empty()
    }
}

impl Allocator for Claims {
    fn check(&self, _: &Request) -> Result<Amounts, Rejection> {
        Ok(Amounts::new())
    }

    fn serves_claims(&self) -> bool {
        true
    }

    fn reconcile(&mut self, found: &[FoundPod]) {
        let state = |pod: &FoundPod| {
            if pod.live.is_empty() { Inherited::Stopped } else { Inherited::Running }
        };
        // A pod that has only a folder, and so no source, may never have been prepared.
        let with_sandbox = found.iter().filter(|pod| pod.source.is_some() || !pod.live.is_empty());
        *lock(&self.0.inherited) = with_sandbox.map(|pod| (pod.uid.clone(), state(pod))).collect();
    }

    fn unreleased(&self) -> Vec<FoundPod> {
        let pods_of = |Entry { info, .. }: &Entry| {
            // The checkpoint does not hold a pod's name.
            let pod = |uid: &String| FoundPod {
                uid: uid.clone(),
                namespace: info.claim.namespace.clone(),
                name: uid.clone(),
                source: Some(Source::Api.as_str().into()),
                ..FoundPod::default()
            };
            Some(Vec::from_iter(info.pods.iter().map(pod)))
        };
        self.0.ledger.collect(pods_of).concat()
    }

    fn reserve(&mut self, id: ReservationId, pod: &Pod) {
        if has_claims(pod) {
            lock(&self.0.active).insert(id, pod.uid().into());
        } else {
            lock(&self.0.inherited).remove(pod.uid());
        }
    }

    fn prepares(&self, pod: &Pod) -> bool {
        has_claims(pod)
    }

    fn task(&mut self, pod: &Pod, step: Step<'_>, warnings: &Warnings) -> Option<Task> {
        let goal = match step {
            Step::Prepare if has_claims(pod) => Goal::Prepare,
            Step::Release if self.must_release(pod) => Goal::Unprepare,
            // `configure` cannot fail, and no container may start without its devices.
            Step::Create(container) => {
                let error = self.devices(pod, container).err()?;
                return Some(ready(Err(Goal::Prepare.warning(error))).boxed());
            }
            _ => return None,
        };
        Some(goal.pursue(self.0.clone(), pod.clone(), warnings.clone()).boxed())
    }

    fn configure(&self, pod: &Pod, container: &mut ContainerSpec) {
        let devices = self.devices(pod, &container.container.name).unwrap_or_default();
        for name in devices.into_iter().flat_map(|it| it.cdi_names) {
            if !container.allocation.cdi_devices.contains(&name) {
                container.allocation.cdi_devices.push(name);
            }
        }
    }

    fn assigned(&self, pod: &Pod, container: &str, assigned: &mut Assigned) {
        assigned.claimed.extend(self.devices(pod, container).unwrap_or_default());
    }

    fn health_changes(&self, pod: &Pod) -> Option<watch::Receiver<()>> {
        has_claims(pod).then(|| self.0.drivers.health_changes())
    }

    fn release(&mut self, id: ReservationId) {
        lock(&self.0.active).remove(&id);
    }
}

#[derive(Clone, Copy)]
enum Goal {
    Prepare,
    Unprepare,
}

#[derive(Debug, thiserror::Error)]
#[error("Failed to {0} dynamic resources: {1}")]
struct Failed(&'static str, #[source] ClaimError);

impl Goal {
    fn warning(self, error: ClaimError) -> Warning {
        let (reason, verb) = match self {
            Self::Prepare => ("FailedPrepareDynamicResources", "prepare"),
            Self::Unprepare => ("FailedUnprepareDynamicResources", "unprepare"),
        };
        Warning::new(reason, Failed(verb, error))
    }

    /// Tries again by itself for as long as it can tell when that is worth while. Other failures
    /// end the task, so that the next one has the pod as it is by then.
    async fn pursue(
        self,
        manager: Arc<Manager>,
        pod: Pod,
        warnings: Warnings,
    ) -> Result<(), Warning> {
        let (quiet_until, mut failures) = (Instant::now() + QUIET_WAIT, 0_u32);
        loop {
            let (mut drivers, mut removals) =
                (manager.drivers.changes(), manager.ledger.removals());
            let outcome = match self {
                Self::Prepare => manager.prepare(&pod).await,
                Self::Unprepare => manager.unprepare(&pod).await,
            };
            let Err(error) = outcome else { return Ok(()) };
            let awaits_driver = match error {
                ClaimError::NotRegistered(_) | ClaimError::Driver { .. } => true,
                ClaimError::Replaced { .. } | ClaimError::DeviceInUse(_) => false,
                _ => return Err(self.warning(error)),
            };
            if matches!(error, ClaimError::NotRegistered(_))
                && Instant::now() < quiet_until
                && timeout_at(quiet_until, drivers.next()).await.is_ok()
            {
                continue;
            }
            warnings.send(self.warning(error));
            failures = failures.saturating_add(1);
            tokio::select! {
                () = drivers.next(), if awaits_driver => {}
                _ = removals.changed(), if !awaits_driver => {}
                () = sleep(BACKOFF.after(failures)) => {}
            }
        }
    }
}
