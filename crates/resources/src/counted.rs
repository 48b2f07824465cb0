//! The resources of which any unit is as good as another, so that only the totals matter.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use podwright_core::{
    huge_pages::page_size,
    resources::{Amounts, amount, claimed},
};

use crate::{Allocator, Capacity, Rejection, Request, ReservationId, Unfit};

pub(crate) struct Counted {
    capacity: Capacity,
    used: Amounts,
    claims: BTreeMap<ReservationId, Amounts>,
}

impl Counted {
    pub(crate) fn new(capacity: Capacity) -> Self {
        Self { capacity, used: Amounts::new(), claims: BTreeMap::new() }
    }

    fn add(&mut self, id: ReservationId, claim: Amounts) {
        for (name, amount) in &claim {
            *self.used.entry(name.clone()).or_default() += amount;
        }
        self.claims.insert(id, claim);
    }

    /// A resource that does not grow always fits, even on a node that is overbooked.
    fn check_growth(&self, held: &Amounts, claim: &Amounts) -> Result<(), Unfit> {
        let allocatable = self.capacity.borrow().allocatable;
        let of = |amounts: &Amounts, name| amounts.get(name).copied().unwrap_or(0);
        let resizable = [("cpu", allocatable.cpu_millis), ("memory", allocatable.memory)];
        let growing = resizable.into_iter().filter(|(name, _)| of(claim, *name) > of(held, *name));
        let mut growing = growing.map(|(name, capacity)| (name, of(claim, name), capacity.into()));
        if let Some((name, requested, capacity)) =
            growing.clone().rfind(|(_, requested, capacity)| requested > capacity)
        {
            return Err(Unfit::Infeasible(format!(
                "Node didn't have enough capacity: {name}, requested: {requested}, capacity: {capacity}"
            )));
        }
        growing.try_for_each(|(name, requested, capacity)| {
            let used = of(&self.used, name) - of(held, name);
            match requested + used > capacity {
                true => Err(Unfit::Deferred(shortage(name, requested, used, capacity))),
                false => Ok(()),
            }
        })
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
        let huge_pages = claim
            .keys()
            .filter(|name| page_size(name).is_some())
            .map(|name| (name.as_str(), own.huge_pages.get(name).copied().unwrap_or(0).into()));
        for (name, capacity) in served.chain(huge_pages).chain(listed) {
            let Some(requested) = claim.get(name) else { continue };
            if crate::claims::is_met_by_claim(request.pod, name) {
                continue;
            }
            let used = self.used.get(name).copied().unwrap_or(0);
            let lack = requested + used - capacity;
            if lack > 0 && request.overbooks {
                lacking.insert(name.into(), lack);
            } else if lack > 0 {
                let message = shortage(name, *requested, used, capacity);
                return Err(Rejection::new([Rejection::OUT_OF, name].concat(), message));
            }
        }
        Ok(lacking)
    }

    fn reserve(&mut self, id: ReservationId, pod: &Pod) {
        self.add(id, claimed(pod));
    }

    fn resize(&mut self, id: ReservationId, sizes: &[&Pod]) -> Result<(), Unfit> {
        let Some(held) = self.claims.get(&id) else { return Ok(()) };
        let mut claim = Amounts::new();
        for (name, amount) in sizes.iter().flat_map(|pod| claimed(pod)) {
            let most = claim.entry(name).or_default();
            *most = amount.max(*most);
        }
        self.check_growth(held, &claim)?;
        self.release(id);
        self.add(id, claim);
        Ok(())
    }

    fn release(&mut self, id: ReservationId) {
        let claim = self.claims.remove(&id).unwrap_or_default();
        self.used.retain(|name, used| {
            *used -= claim.get(name).unwrap_or(&0);
            *used != 0
        });
    }
}

fn shortage(name: &str, requested: i128, used: i128, capacity: i128) -> String {
    format!(
        "Node didn't have enough resource: {name}, \
         requested: {requested}, used: {used}, capacity: {capacity}"
    )
}
