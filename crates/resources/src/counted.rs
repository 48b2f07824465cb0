//! The resources of which any unit is as good as another, so that only the totals matter.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use podwright_core::resources::{Amounts, amount, claimed};

use crate::{Allocator, Capacity, Rejection, Request, ReservationId};

pub(crate) struct Counted {
    capacity: Capacity,
    used: Amounts,
    claims: BTreeMap<ReservationId, Amounts>,
}

impl Counted {
    pub(crate) fn new(capacity: Capacity) -> Self {
        Self { capacity, used: Amounts::new(), claims: BTreeMap::new() }
    }
}

impl Allocator for Counted {
    fn check(&self, request: &Request) -> Result<Amounts, Rejection> {
        let own = self.capacity.borrow();
        let built_in = [
            ("pods", own.allocatable.pods),
            ("cpu", own.allocatable.cpu_millis),
            ("memory", own.allocatable.memory),
            ("ephemeral-storage", own.allocatable.ephemeral_storage),
        ];
        let extended = own.extended.iter().map(|(name, count)| (name.as_str(), *count));
        let served = built_in.into_iter().chain(extended).map(|(name, count)| (name, count.into()));
        let status = request.node.status.iter();
        let listed = status
            .flat_map(|status| status.allocatable.iter().flatten())
            .filter(|(name, _)| name.contains('/') && !own.extended.contains_key(*name))
            .filter(|(name, _)| !own.is_device(name))
            .map(|(name, value)| (name.as_str(), amount(name, value)));

        let (claim, mut lacking) = (claimed(request.pod), Amounts::new());
        for (name, capacity) in served.chain(listed) {
            let Some(requested) = claim.get(name) else { continue };
            if crate::claims::is_met_by_claim(request.pod, name) {
                continue;
            }
            let used = self.used.get(name).copied().unwrap_or(0);
            let lack = requested + used - capacity;
            if lack > 0 && request.overbooks {
                lacking.insert(name.into(), lack);
            } else if lack > 0 {
                let message = format!(
                    "Node didn't have enough resource: {name}, \
                     requested: {requested}, used: {used}, capacity: {capacity}"
                );
                return Err(Rejection::new([Rejection::OUT_OF, name].concat(), message));
            }
        }
        Ok(lacking)
    }

    fn reserve(&mut self, id: ReservationId, pod: &Pod) {
        let claim = claimed(pod);
        for (name, amount) in &claim {
            *self.used.entry(name.clone()).or_default() += amount;
        }
        self.claims.insert(id, claim);
    }

    fn release(&mut self, id: ReservationId) {
        let claim = self.claims.remove(&id).unwrap_or_default();
        self.used.retain(|name, used| {
            *used -= claim.get(name).unwrap_or(&0);
            *used != 0
        });
    }
}
