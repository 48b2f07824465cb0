//! Which devices there are, and who holds them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{Container, Pod};
use podwright_core::{
    id_set::IdSet,
    pod::{PodExt, is_sidecar},
    resources::{amount, limits},
};
use podwright_plugins::device::{ContainerAllocateResponse, DevicePlugin, HEALTHY, Listing};
use tokio::{sync::Mutex, time::Instant};

use crate::{DeviceCount, ReservationId, claims::is_met_by_claim};

/// The kubelet's limit too. Plugins say -1 for a device that is on no node.
const MAX_NUMA_NODES: u32 = 64;

pub(super) type Ids = BTreeSet<String>;

#[derive(Default)]
pub(super) struct Ledger {
    /// By resource.
    pub(super) pools: BTreeMap<String, Pool>,
    /// By UID.
    pub(super) holders: BTreeMap<String, Holder>,
    /// By UID, until they are restored or released.
    pub(super) inherited: BTreeMap<String, Inherited>,
    /// By resource, how many pods wait for its plugin before they are admitted.
    pub(super) awaited: BTreeMap<String, usize>,
    pub(super) origin: Origin,
    /// Until then, any extended resource may turn out to be that of a plugin.
    pub(super) in_doubt_until: Option<Instant>,
    pub(super) is_reconciled: bool,
    /// Counts the changes that the checkpoint must follow.
    pub(super) version: u64,
}

/// What the checkpoint was like at the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Origin {
    #[default]
    Missing,
    Damaged,
    Intact,
}

/// A pod with running containers that another kind of agent created.
pub(super) struct Inherited {
    pub(super) name: String,
    pub(super) containers: Vec<String>,
}

/// The devices of one resource.
pub(super) struct Pool {
    /// As they were last listed, even if the plugin has left since.
    pub(super) devices: BTreeMap<String, Device>,
    /// Whoever listed them.
    pub(super) plugin: Option<Arc<dyn DevicePlugin>>,
    pub(super) presence: Presence,
    /// Plugins are written for a kubelet, which asks for one pod at a time.
    pub(super) turn: Arc<Mutex<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    Serving,
    AwaySince(Instant),
    /// It has been away for so long that its devices no longer count as capacity.
    Gone,
}

pub(super) struct Device {
    pub(super) is_healthy: bool,
    pub(super) numa_nodes: IdSet,
}

/// A pod that asks for extended resources.
#[derive(Default)]
pub(super) struct Holder {
    /// As `namespace/name`.
    pub(super) name: String,
    pub(super) standing: Standing,
    /// In the order in which the containers start.
    pub(super) shares: Vec<Share>,
    /// The ledger's version when it last got a device.
    pub(super) version: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Admitted(ReservationId),
    /// It has no reservation, but may still run. Others may be promised its devices, and then wait.
    #[default]
    Leaving,
    /// Nothing of it runs. It gets its devices back if it returns before another pod wants any.
    Leftover,
}

/// What one container is to have of one resource.
pub(super) struct Share {
    pub(super) container: String,
    pub(super) resource: String,
    pub(super) count: usize,
    /// Whether the container ends before the next one starts.
    pub(super) is_init: bool,
    pub(super) affinity: Option<IdSet>,
    pub(super) progress: Progress,
}

pub(super) enum Progress {
    Wanted,
    /// The container runs, and nothing says with which devices.
    Unrecorded,
    /// The plugin is being asked for these.
    Chosen(Ids),
    Granted(Grant),
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Grant {
    /// Each with its NUMA nodes.
    pub(super) devices: BTreeMap<String, IdSet>,
    pub(super) response: ContainerAllocateResponse,
}

impl Pool {
    pub(super) fn new() -> Self {
        let presence = Presence::AwaySince(Instant::now());
        Self { devices: BTreeMap::new(), plugin: None, presence, turn: Arc::default() }
    }

    pub(super) fn update(&mut self, listing: Option<&Listing>) {
        let Some(Listing { plugin, devices }) = listing else {
            if self.is_served() {
                self.presence = Presence::AwaySince(Instant::now());
            }
            return;
        };
        self.devices = BTreeMap::from_iter(devices.iter().map(|device| {
            let nodes = device.topology.iter().flat_map(|it| &it.nodes);
            let nodes = nodes.filter_map(|node| node.id.try_into().ok());
            let numa_nodes = nodes.filter(|node| *node < MAX_NUMA_NODES).collect();
            (device.id.clone(), Device { is_healthy: device.health == HEALTHY, numa_nodes })
        }));
        (self.plugin, self.presence) = (Some(plugin.clone()), Presence::Serving);
    }

    pub(super) fn is_served(&self) -> bool {
        self.presence == Presence::Serving
    }

    pub(super) fn has_topology(&self) -> bool {
        self.devices.values().any(|device| !device.numa_nodes.is_empty())
    }

    /// The devices that can be handed out now.
    pub(super) fn healthy(&self) -> impl Iterator<Item = (&String, &Device)> {
        self.devices.iter().filter(|(_, device)| self.is_served() && device.is_healthy)
    }

    pub(super) fn numa_nodes(&self, id: &str) -> IdSet {
        self.devices.get(id).map(|device| device.numa_nodes.clone()).unwrap_or_default()
    }

    pub(super) fn count(&self) -> DeviceCount {
        let all = if self.presence == Presence::Gone { 0 } else { self.devices.len() };
        DeviceCount { all, healthy: self.healthy().count() }
    }
}

impl Share {
    /// One for each extended resource that the container asks for. Its limit equals its request.
    pub(super) fn all_of(pod: &Pod, container: &Container) -> impl Iterator<Item = Self> {
        let is_init = !is_sidecar(container)
            && pod.init_containers().iter().any(|it| it.name == container.name);
        let extended = limits(container)
            .into_iter()
            .flatten()
            .filter(|(name, _)| name.contains('/') && !is_met_by_claim(pod, name));
        let shares = extended.map(move |(resource, quantity)| Self {
            container: container.name.clone(),
            resource: resource.clone(),
            count: amount(resource, quantity).try_into().unwrap_or(usize::MAX),
            is_init,
            affinity: None,
            progress: Progress::Wanted,
        });
        shares.filter(|share| share.count > 0)
    }

    /// One that is known only from a record. Its role comes with its pod.
    pub(super) fn recorded(container: String, resource: String, grant: Grant) -> Self {
        let (count, progress) = (grant.devices.len(), Progress::Granted(grant));
        Self { container, resource, count, is_init: false, affinity: None, progress }
    }

    pub(super) fn grant(&self) -> Option<&Grant> {
        match &self.progress {
            Progress::Granted(grant) => Some(grant),
            _ => None,
        }
    }

    /// The devices that no other pod can have.
    pub(super) fn held(&self) -> Option<BTreeSet<&str>> {
        match &self.progress {
            Progress::Chosen(ids) => Some(ids.iter().map(String::as_str).collect()),
            Progress::Granted(grant) => Some(grant.devices.keys().map(String::as_str).collect()),
            Progress::Wanted | Progress::Unrecorded => None,
        }
    }

    pub(super) fn is_unrecorded(&self) -> bool {
        matches!(self.progress, Progress::Unrecorded)
    }
}

/// The extended resources that a pod asks for.
pub(super) fn resources_of(pod: &Pod) -> BTreeSet<String> {
    let shares = pod.all_containers().flat_map(|container| Share::all_of(pod, container));
    shares.map(|share| share.resource).collect()
}

impl Holder {
    pub(super) fn shares_of(&self, resource: &str) -> impl Iterator<Item = &Share> {
        self.shares.iter().filter(move |share| share.resource == resource)
    }

    pub(super) fn position(&self, container: &str, resource: &str) -> Option<usize> {
        self.shares.iter().position(|it| it.container == container && it.resource == resource)
    }

    /// Puts the share last. If the container has its devices already, it keeps them.
    pub(super) fn push(&mut self, mut share: Share) {
        if let Some(index) = self.position(&share.container, &share.resource) {
            let known = self.shares.remove(index);
            if !known.is_unrecorded() {
                share.count = known.count;
            }
            share.progress = known.progress;
        }
        self.shares.push(share);
    }
}

impl Ledger {
    /// The holder of a pod that has just got a reservation.
    pub(super) fn admit(&mut self, id: ReservationId, pod: &Pod) -> &mut Holder {
        let mut holder = self.holders.remove(pod.uid()).unwrap_or_default();
        // The records of containers that ended long ago may name devices that have been passed on.
        if holder.standing == Standing::Leftover {
            holder.shares.retain(|share| !self.is_held(share));
        }
        holder.name = format!("{}/{}", pod.namespace(), pod.name());
        holder.standing = Standing::Admitted(id);
        self.holders.entry(pod.uid().into()).or_insert(holder)
    }

    fn is_held(&self, share: &Share) -> bool {
        let ids = share.held().unwrap_or_default();
        let present = self.holders.values().filter(|it| it.standing != Standing::Leftover);
        let mut held = present.flat_map(|it| it.shares_of(&share.resource)).filter_map(Share::held);
        held.any(|held| !held.is_disjoint(&ids))
    }

    /// Takes up a pod that was admitted by an earlier agent.
    pub(super) fn restore(&mut self, id: ReservationId, pod: &Pod) {
        let inherited = self.inherited.remove(pod.uid()).map(|it| it.containers);
        let shares = pod.all_containers().flat_map(|container| Share::all_of(pod, container));
        let mut shares = shares.peekable();
        if shares.peek().is_none() {
            return;
        }
        let holder = self.admit(id, pod);
        for mut share in shares {
            if inherited.as_ref().is_some_and(|names| names.contains(&share.container)) {
                share.progress = Progress::Unrecorded;
            }
            holder.push(share);
        }
    }

    /// Cancels what a pod has only been promised. Returns whether the reservation was known.
    pub(super) fn cancel(&mut self, id: ReservationId) -> bool {
        let mut holders = self.holders.values_mut();
        let Some(holder) = holders.find(|it| it.standing == Standing::Admitted(id)) else {
            return false;
        };
        holder.standing = Standing::Leaving;
        holder.shares.retain(|share| share.grant().is_some() || share.is_unrecorded());
        true
    }

    /// Frees the devices of a pod that has stopped. Returns whether the pod was known.
    pub(super) fn free(&mut self, uid: &str) -> bool {
        let holder = self.holders.remove(uid);
        if holder.iter().flat_map(|it| &it.shares).any(|share| share.grant().is_some()) {
            self.version += 1;
        }
        self.inherited.remove(uid).is_some() || holder.is_some()
    }

    pub(super) fn share_mut(
        &mut self,
        uid: &str,
        container: &str,
        resource: &str,
    ) -> Option<&mut Share> {
        let holder = self.holders.get_mut(uid)?;
        holder.position(container, resource).map(|index| &mut holder.shares[index])
    }

    /// What a container has been granted, by resource.
    pub(super) fn grants<'a>(
        &'a self,
        uid: &str,
        container: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a Grant)> + use<'a> {
        let shares = self.holders.get(uid).into_iter().flat_map(|holder| &holder.shares);
        let own = shares.filter(move |share| share.container == container);
        own.filter_map(|share| Some((share.resource.as_str(), share.grant()?)))
    }

    /// Records the plugin's answer, unless the pod has left meanwhile.
    pub(super) fn grant(
        &mut self,
        uid: &str,
        container: &str,
        resource: &str,
        response: ContainerAllocateResponse,
    ) {
        let Some((pool, holder)) = self.pools.get(resource).zip(self.holders.get_mut(uid)) else {
            return;
        };
        let Some(index) = holder.position(container, resource) else { return };
        let progress = &mut holder.shares[index].progress;
        let Progress::Chosen(ids) = progress else { return };
        let devices = ids.iter().map(|id| (id.clone(), pool.numa_nodes(id))).collect();
        *progress = Progress::Granted(Grant { devices, response });
        self.version += 1;
        holder.version = self.version;
    }
}
