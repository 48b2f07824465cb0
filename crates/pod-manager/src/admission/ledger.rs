//! The running totals of what admitted pods hold.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use k8s_openapi::api::core::v1::{Node, Pod};
use podwright_core::{
    pod::{PodExt, is_sidecar, items, text},
    resources::{Amounts, amount, claimed},
};

use super::{Rejection, placement, security};
use crate::Config;

const ANY_ADDRESS: &str = "0.0.0.0";

/// The resources and host ports in use. Clones share them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger(Arc<Mutex<Totals>>);

#[derive(Debug, Default)]
struct Totals {
    amounts: Amounts,
    /// The addresses on which each port is taken.
    ports: BTreeMap<Port, Vec<String>>,
}

/// A protocol and a number.
type Port = (String, i32);

/// What one pod holds.
#[derive(Debug)]
struct Claim {
    amounts: Amounts,
    ports: Vec<(Port, String)>,
}

/// A pod's share of the node, which is free again once this is dropped.
#[derive(Debug)]
#[must_use]
pub(crate) struct Reservation {
    ledger: Ledger,
    claim: Claim,
}

impl Ledger {
    /// Reserves the pod's share, or gives the reason that the kubelet would find first.
    pub(crate) fn admit(
        &self,
        pod: &Pod,
        node: &Node,
        config: &Config,
    ) -> Result<Reservation, Rejection> {
        self.decide(pod, node, config, false).map(|(reservation, _)| reservation)
    }

    /// The same, but a lack of resources is no reason. It is returned, for other pods to make up.
    pub(crate) fn overbook(
        &self,
        pod: &Pod,
        node: &Node,
        config: &Config,
    ) -> Result<(Reservation, Amounts), Rejection> {
        self.decide(pod, node, config, true)
    }

    fn decide(
        &self,
        pod: &Pod,
        node: &Node,
        config: &Config,
        overbooks: bool,
    ) -> Result<(Reservation, Amounts), Rejection> {
        security::check_sysctls(pod, &config.allowed_unsafe_sysctls)?;
        placement::check_os(pod)?;
        let claim = Claim::of(pod);
        let mut totals = self.lock();
        let lacking = totals.check_amounts(&claim, node, config, overbooks)?;
        placement::check_affinity(pod, node)?;
        totals.check_ports(&claim)?;
        placement::check_taints(pod, node)?;
        security::check_app_armor(pod, security::host_has_app_armor)?;
        totals.add(&claim);
        Ok((Reservation { ledger: self.clone(), claim }, lacking))
    }

    /// Reserves the share of a pod that already runs, whether or not it fits.
    pub(crate) fn reserve(&self, pod: &Pod) -> Reservation {
        let claim = Claim::of(pod);
        self.lock().add(&claim);
        Reservation { ledger: self.clone(), claim }
    }

    fn lock(&self) -> MutexGuard<'_, Totals> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.ledger.lock().remove(&self.claim);
    }
}

impl Claim {
    fn of(pod: &Pod) -> Self {
        let or = |value: &Option<String>, default: &str| match text(value) {
            "" => default.to_owned(),
            value => value.to_owned(),
        };
        let sidecars = pod.init_containers().iter().filter(|container| is_sidecar(container));
        let ports = sidecars
            .chain(&pod.spec().containers)
            .flat_map(|container| items(&container.ports))
            .filter_map(|port| {
                let number = port.host_port.filter(|number| *number > 0)?;
                Some(((or(&port.protocol, "TCP"), number), or(&port.host_ip, ANY_ADDRESS)))
            })
            .collect();
        Self { amounts: claimed(pod), ports }
    }
}

impl Totals {
    fn check_amounts(
        &self,
        claim: &Claim,
        node: &Node,
        config: &Config,
        overbooks: bool,
    ) -> Result<Amounts, Rejection> {
        let mut lacking = Amounts::new();
        let offered = &config.allocatable;
        let built_in = [
            ("pods", offered.pods),
            ("cpu", offered.cpu_millis),
            ("memory", offered.memory),
            ("ephemeral-storage", offered.ephemeral_storage),
        ];
        let listed = node.status.iter().flat_map(|status| status.allocatable.iter().flatten());
        let extended = listed
            .filter(|(name, _)| name.contains('/'))
            .map(|(name, value)| (name.as_str(), amount(name, value)));
        let built_in = built_in.into_iter().map(|(name, capacity)| (name, capacity.into()));
        for (name, capacity) in built_in.chain(extended) {
            let Some(requested) = claim.amounts.get(name) else { continue };
            let used = self.amounts.get(name).copied().unwrap_or(0);
            let lack = requested + used - capacity;
            if lack > 0 && overbooks {
                lacking.insert(name.into(), lack);
            } else if lack > 0 {
                let message = format!(
                    "Node didn't have enough resource: {name}, \
                     requested: {requested}, used: {used}, capacity: {capacity}"
                );
                return Err(Rejection::new(format!("OutOf{name}"), message));
            }
        }
        Ok(lacking)
    }

    fn check_ports(&self, claim: &Claim) -> Result<(), Rejection> {
        let is_taken = |(port, wanted): &(Port, String)| {
            let mut holders = self.ports.get(port).into_iter().flatten();
            holders.any(|held| held == wanted || held == ANY_ADDRESS || wanted == ANY_ADDRESS)
        };
        if claim.ports.iter().any(is_taken) {
            let problem = "node(s) didn't have free ports for the requested pod ports";
            return Err(Rejection::predicate("NodePorts", problem));
        }
        Ok(())
    }

    fn add(&mut self, claim: &Claim) {
        for (name, amount) in &claim.amounts {
            *self.amounts.entry(name.clone()).or_default() += amount;
        }
        for (port, address) in &claim.ports {
            self.ports.entry(port.clone()).or_default().push(address.clone());
        }
    }

    fn remove(&mut self, claim: &Claim) {
        for (name, amount) in &claim.amounts {
            let Some(total) = self.amounts.get_mut(name) else { continue };
            *total -= amount;
            if *total == 0 {
                self.amounts.remove(name);
            }
        }
        for (port, address) in &claim.ports {
            let Some(holders) = self.ports.get_mut(port) else { continue };
            if let Some(index) = holders.iter().position(|held| held == address) {
                holders.swap_remove(index);
            }
            if holders.is_empty() {
                self.ports.remove(port);
            }
        }
    }
}
