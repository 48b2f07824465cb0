//! Hands out the devices of device plugins.

mod checkpoint;
mod choice;
mod container;
mod ledger;
mod names;
mod recovery;
mod steps;
mod store;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, convert::Infallible, io, path::Path, sync::Arc};

use futures_util::FutureExt;
use k8s_openapi::api::core::v1::{Container, Pod};
use podwright_core::{
    pod::PodExt,
    resources::{Amounts, limits, listed, peak},
};
use podwright_plugins::device::{Listing, Observer};
use podwright_runtime::{ContainerSpec, FoundContainer, FoundPod};
use tokio::sync::watch;

use self::{
    checkpoint::Checkpoint,
    choice::{Forecast, Supply},
    ledger::{Ledger, Share, resources_of},
    steps::Steps,
    store::Store,
};
use crate::{
    Allocator, Assigned, AssignedDevice, Capacity, Demand, NumaMask, Rejection, Request,
    ReservationId, Step, Task, Warnings,
};

/// The [`Allocator`] of devices, and the [`Observer`] of their plugins. Clones share them.
///
/// A device is recorded on disk before its container is created, and is free again only once its
/// pod has stopped.
#[derive(Clone)]
pub struct Devices(Arc<Store>);

impl Devices {
    /// Reads the checkpoint in the plugins' `folder`, and from now on keeps the devices of
    /// `capacity` true. It blocks. A lost checkpoint is rebuilt from the runtime's containers, and
    /// from the names of the resources, which are also kept in the agent's `own_folder`.
    pub fn open(folder: &Path, own_folder: &Path, capacity: Capacity) -> Self {
        Self(Arc::new(Store::open(folder, own_folder, capacity)))
    }

    /// Tells that the node has had plugins. If no checkpoint says which, they get time to register
    /// before an extended resource is taken to be only counted.
    pub fn expect_plugins(&self) {
        self.0.edit(Ledger::expect_plugins);
    }

    /// The resources that the checkpoint in `folder` names, if there is one. It blocks.
    ///
    /// # Errors
    /// If it cannot be read.
    pub fn resources_in(folder: &Path) -> io::Result<BTreeSet<String>> {
        match Checkpoint::read(&folder.join(checkpoint::NAME)) {
            Ok(checkpoint) => Ok(checkpoint.data.resources()),
            Err(error) if error.is_absence() => Ok(BTreeSet::new()),
            Err(error) => Err(io::Error::other(error)),
        }
    }

    /// Keeps the checkpoint up to date, and withdraws the devices of a plugin that stays away.
    pub async fn run(self) -> Infallible {
        self.0.maintain().await
    }

    /// For each resource whose devices are on NUMA nodes, what a reserved pod could have: for its
    /// next container, or for `None` all of them.
    fn supplies(&self, pod: &Pod, container: Option<&Container>) -> Vec<Supply> {
        let ledger = self.0.ledger.borrow();
        let supply = |resource: &String| {
            ledger.pools.get(resource).filter(|pool| pool.is_served() && pool.has_topology())?;
            let forecast = Forecast::new(&ledger, resource)?;
            let (wanted, own) = match container {
                Some(container) => {
                    let share =
                        Share::all_of(pod, container).find(|it| it.resource == *resource)?;
                    (share.count, forecast.room(pod.uid(), &share).0)
                }
                None => {
                    let wanted = peak(pod, &|container| listed(limits(container), resource));
                    (wanted.try_into().unwrap_or(usize::MAX), forecast.all_of(pod.uid()))
                }
            };
            Some(forecast.supply(resource, wanted, &own))
        };
        resources_of(pod).iter().filter_map(supply).collect()
    }
}

impl Observer for Devices {
    fn changed(&self, resource: &str, listing: Option<&Listing>) {
        self.0.set_listing(resource, listing);
    }
}

impl Allocator for Devices {
    /// As on a kubelet, each container is judged in its turn, by [`allocate`](Self::allocate).
    fn check(&self, _: &Request) -> Result<Amounts, Rejection> {
        Ok(Amounts::new())
    }

    fn reserve(&mut self, id: ReservationId, pod: &Pod) {
        if self.prepares(pod) {
            self.0.ledger.send_modify(|ledger| {
                ledger.admit(id, pod);
            });
        }
    }

    fn demands(&self, pod: &Pod, container: Option<&Container>) -> Vec<Demand> {
        let demand = |it: &Supply| Demand::of_devices(it.wanted, &it.required, &it.devices);
        self.supplies(pod, container).iter().map(demand).collect()
    }

    fn allocate(
        &mut self,
        pod: &Pod,
        container: &Container,
        affinity: Option<NumaMask>,
    ) -> Result<(), Rejection> {
        for mut share in Share::all_of(pod, container) {
            self.0.edit(|ledger| {
                check_room(ledger, pod.uid(), &share)?;
                let is_placed =
                    ledger.pools.get(&share.resource).is_some_and(|it| it.has_topology());
                share.affinity = affinity.filter(|_| is_placed).map(|nodes| nodes.iter().collect());
                if let Some(holder) = ledger.holders.get_mut(pod.uid()) {
                    holder.push(share);
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn reconcile(&mut self, found: &[FoundPod]) {
        self.0.edit_pools(|ledger| ledger.reconcile(found));
    }

    fn prepares(&self, pod: &Pod) -> bool {
        !resources_of(pod).is_empty()
    }

    fn task(&mut self, pod: &Pod, step: Step<'_>, warnings: &Warnings) -> Option<Task> {
        if step == Step::Release {
            self.0.ledger.send_if_modified(|ledger| ledger.free(pod.uid()));
            return None;
        }
        let resources = Some(resources_of(pod)).filter(|it| !it.is_empty())?;
        let (store, uid, warnings) = (self.0.clone(), pod.uid().to_owned(), warnings.clone());
        let steps = Steps { store, uid, resources, warnings };
        match step {
            Step::Admit => Some(steps.await_plugins().boxed()),
            Step::Create(container) => Some(steps.prepare_run(container.into()).boxed()),
            _ => {
                // Such a pod would wait for its own containers to end.
                let ledger = self.0.ledger.borrow();
                let has_gaps =
                    ledger.holders.get(pod.uid())?.shares.iter().any(Share::is_unrecorded);
                (!has_gaps).then(|| async move { steps.allocate().await }.boxed())
            }
        }
    }

    fn assigned(&self, pod: &Pod, container: &str, assigned: &mut Assigned) {
        let ledger = self.0.ledger.borrow();
        for (resource, grant) in ledger.grants(pod.uid(), container) {
            let pool = ledger.pools.get(resource).filter(|pool| pool.is_served());
            assigned.devices.extend(grant.devices.iter().map(|(id, numa_nodes)| AssignedDevice {
                resource: resource.into(),
                id: id.clone(),
                numa_nodes: numa_nodes.clone(),
                is_healthy: pool.and_then(|pool| pool.devices.get(id)).map(|it| it.is_healthy),
            }));
        }
    }

    fn health_changes(&self, pod: &Pod) -> Option<watch::Receiver<()>> {
        self.prepares(pod).then(|| self.0.pool_changes.subscribe())
    }

    fn allocatable(&self, assigned: &mut Assigned) {
        for (resource, pool) in &self.0.ledger.borrow().pools {
            assigned.devices.extend(pool.healthy().map(|(id, device)| AssignedDevice {
                resource: resource.clone(),
                id: id.clone(),
                numa_nodes: device.numa_nodes.clone(),
                is_healthy: Some(true),
            }));
        }
    }

    fn restore(&mut self, id: ReservationId, pod: &Pod) {
        self.0.edit(|ledger| ledger.restore(id, pod));
    }

    fn configure(&self, pod: &Pod, spec: &mut ContainerSpec) {
        let (ledger, name) = (self.0.ledger.borrow(), spec.container.name.clone());
        ledger.grants(pod.uid(), &name).for_each(|(_, it)| container::apply(&it.response, spec));
        let record = ledger.record_of(pod.uid(), &name);
        spec.allocation.annotations.extend(record.map(|it| (FoundContainer::DEVICES.into(), it)));
    }

    fn release(&mut self, id: ReservationId) {
        self.0.ledger.send_if_modified(|ledger| ledger.cancel(id));
    }
}

/// In the kubelet's words. A plugin that has left since the pod waited for it fails no pod.
fn check_room(ledger: &Ledger, uid: &str, share: &Share) -> Result<(), Rejection> {
    let resource = &share.resource;
    let pool = ledger.pools.get(resource).filter(|pool| pool.is_served());
    let Some((pool, forecast)) = pool.zip(Forecast::new(ledger, resource)) else { return Ok(()) };
    let (own, free) = forecast.room(uid, share);
    let needed = share.count.saturating_sub(own.len());
    let cause = if needed <= free {
        return Ok(());
    } else if pool.healthy().next().is_none() {
        format!("no healthy devices present; cannot allocate unhealthy devices {resource}")
    } else {
        format!(
            "requested number of devices unavailable for {resource}. Requested: {needed}, Available: {free}"
        )
    };
    Err(Rejection::unexpected(cause))
}
