//! Which devices a container gets.
//!
//! Admission cannot wait for a plugin's preference, so it promises a pod only a number of devices,
//! and their NUMA nodes. A [`Forecast`] shows one way to keep all the promises. The devices are
//! chosen later, from those that leave the other promises whole.

use std::collections::{BTreeMap, BTreeSet};

use podwright_core::id_set::IdSet;

use super::ledger::{Holder, Ids, Ledger, Origin, Pool, Progress, Share, Standing};

type Set<'a> = BTreeSet<&'a str>;

/// Why a pod cannot have its devices yet. It follows "Waiting for RESOURCE: ".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Obstacle {
    #[error("its device plugin has yet to register and list its devices")]
    NoPlugin,
    #[error("its device plugin has not answered yet")]
    NoAnswer,
    #[error("its device plugin no longer lists the device {0:?}, which this pod has")]
    Unlisted(String),
    #[error("the pod {0} still has the devices")]
    InUse(String),
    #[error("too few devices are healthy and free")]
    TooFew,
    #[error("no record says which devices the pod {0} has; delete that pod")]
    Unrecorded(String),
}

/// What a container or a whole pod asks of one resource, and the NUMA nodes on which that is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Supply {
    /// The extended resource.
    pub(super) resource: String,
    /// How many devices it asks for.
    pub(super) wanted: usize,
    /// The nodes of each device that it has already, or takes over from an init container.
    pub(super) required: Vec<IdSet>,
    /// The nodes of each device that the plugin lists, and whether it could have that one.
    pub(super) devices: Vec<(IdSet, bool)>,
}

/// The devices from which those of one container are to be chosen.
pub(super) struct Offer {
    pub(super) container: String,
    pub(super) count: usize,
    pub(super) required: Ids,
    /// With the required ones.
    pub(super) available: Ids,
}

pub(super) struct Forecast<'a> {
    pool: &'a Pool,
    /// What admitted pods hold or will.
    taken: Set<'a>,
    /// What is about to be free, and whose it is.
    leaving: BTreeMap<&'a str, &'a str>,
    /// By UID, each share with the devices that it holds or will.
    pods: BTreeMap<&'a str, Vec<(&'a Share, Set<'a>)>>,
}

impl<'a> Forecast<'a> {
    pub(super) fn new(ledger: &'a Ledger, resource: &'a str) -> Option<Self> {
        let pool = ledger.pools.get(resource)?;
        let mut this =
            Self { pool, taken: Set::new(), leaving: BTreeMap::new(), pods: BTreeMap::new() };
        let mut admitted = Vec::new();
        for (uid, holder) in &ledger.holders {
            let held = holder.shares_of(resource).filter_map(Share::held).flatten();
            match holder.standing {
                Standing::Admitted(_) => {
                    this.taken.extend(held);
                    admitted.push((uid, holder));
                }
                Standing::Leaving => this.leaving.extend(held.map(|id| (id, &*holder.name))),
                Standing::Leftover => {}
            }
        }
        // A pod that can use any device must not take one that another depends on.
        let takes_any = |it: &Holder| it.shares_of(resource).all(|share| share.affinity.is_none());
        admitted.sort_by_key(|(_, holder)| (takes_any(holder), holder.standing));
        for (uid, holder) in admitted {
            let shares = holder.shares_of(resource);
            let mut shares = Vec::from_iter(shares.map(|it| (it, it.held().unwrap_or_default())));
            for index in 0..shares.len() {
                if shares[index].0.held().is_none() {
                    let (share, reusable) = (shares[index].0, reusable(&shares, index));
                    shares[index].1 = this.pick(share, reusable);
                }
            }
            this.pods.insert(uid, shares);
        }
        Some(this)
    }

    /// As many as there are, if that is too few.
    fn pick(&mut self, share: &Share, reusable: Set<'a>) -> Set<'a> {
        let ranked = [(true, false), (true, true), (false, false), (false, true)].map(|rank| {
            let this = &*self;
            this.free()
                .filter(move |id| (this.suits(share, id), this.leaving.contains_key(id)) == rank)
        });
        let all = reusable.into_iter().chain(ranked.into_iter().flatten());
        let picked = Set::from_iter(all.take(share.count));
        self.taken.extend(&picked);
        picked
    }

    /// Those that no admitted pod has been promised.
    fn free(&self) -> impl Iterator<Item = &'a str> {
        let healthy = self.pool.healthy().map(|(id, _)| id.as_str());
        healthy.filter(|id| !self.taken.contains(id))
    }

    fn suits(&self, share: &Share, id: &str) -> bool {
        let device = self.pool.devices.get(id);
        let is_near = |nodes| device.is_some_and(|it| !it.numa_nodes.is_disjoint(nodes));
        share.affinity.as_ref().is_none_or(is_near)
    }

    /// What a pod that is being admitted has for its next container: the devices that it must
    /// take, and how many more are free.
    pub(super) fn room(&self, uid: &str, share: &Share) -> (Set<'a>, usize) {
        let mut shares = self.pods.get(uid).cloned().unwrap_or_default();
        let same = shares.iter().position(|(it, _)| it.container == share.container);
        if let Some(index) = same {
            return (shares.swap_remove(index).1, 0);
        }
        let (mut reusable, mut busy) = (Set::new(), Set::new());
        for (earlier, ids) in shares {
            if earlier.is_init { &mut reusable } else { &mut busy }.extend(ids);
        }
        (&reusable - &busy, self.free().count())
    }

    /// All that a pod holds or has been promised.
    pub(super) fn all_of(&self, uid: &str) -> Set<'a> {
        self.pods.get(uid).into_iter().flatten().flat_map(|(_, ids)| ids).copied().collect()
    }

    pub(super) fn supply(&self, resource: &str, wanted: usize, own: &Set<'_>) -> Supply {
        let could_have = Set::from_iter(self.free().chain(own.iter().copied()));
        let listed = self.pool.devices.iter();
        let required = own.iter().take(wanted).map(|id| self.pool.numa_nodes(id));
        Supply {
            resource: resource.into(),
            wanted,
            required: required.filter(|nodes| !nodes.is_empty()).collect(),
            devices: listed
                .map(|(id, it)| (it.numa_nodes.clone(), could_have.contains(&**id)))
                .collect(),
        }
    }

    /// For the pod's first container that has no devices. All its containers must be provided for,
    /// or two pods could each hold half of what they need for ever.
    fn offer(&self, uid: &str) -> Result<Option<Offer>, Obstacle> {
        let own = self.pods.get(uid).map_or(&[][..], Vec::as_slice);
        let open = || own.iter().enumerate().filter(|(_, (share, _))| share.grant().is_none());
        for (_, (share, ids)) in open() {
            if ids.len() < share.count {
                return Err(Obstacle::TooFew);
            }
            if let Some(holder) = ids.iter().find_map(|id| self.leaving.get(id)) {
                return Err(Obstacle::InUse((*holder).into()));
            }
        }
        let Some((index, (share, foreseen))) = open().next() else { return Ok(None) };

        let settled = own.iter().map(|(it, _)| (*it, it.held().unwrap_or_default()));
        let mut required = reusable(&Vec::from_iter(settled), index);
        required.retain(|id| foreseen.contains(id));
        let all = self.pods.values().flatten();
        let promised = all.filter(|(it, _)| it.affinity.is_some() || it.held().is_some());
        let promised = Set::from_iter(promised.flat_map(|(_, ids)| ids).copied());
        let healthy = self.pool.healthy().map(|(id, _)| id.as_str());
        let spare = healthy.filter(|id| !promised.contains(id) && !self.leaving.contains_key(id));
        let (near, far): (Set<'_>, Set<'_>) = (spare.chain(foreseen.iter().copied()))
            .filter(|id| !required.contains(id))
            .partition(|id| self.suits(share, id));
        let others = if near.len() < share.count - required.len() {
            required.extend(near);
            far
        } else {
            near
        };
        Ok(Some(Offer {
            container: share.container.clone(),
            count: share.count,
            available: required.union(&others).map(|id| (*id).into()).collect(),
            required: required.into_iter().map(String::from).collect(),
        }))
    }
}

/// The devices of the pod's containers that never run beside the one at `index`, and of no other.
fn reusable<'a>(shares: &[(&Share, Set<'a>)], index: usize) -> Set<'a> {
    let (mut apart, mut beside) = (Set::new(), Set::new());
    for (other, (_, ids)) in shares.iter().enumerate().filter(|(other, _)| *other != index) {
        if shares[other.min(index)].0.is_init { &mut apart } else { &mut beside }.extend(ids);
    }
    &apart - &beside
}

impl Offer {
    /// Follows the plugin's preference as far as that is on offer.
    pub(super) fn choose(self, preferred: &[String]) -> Ids {
        let mut chosen = self.required;
        let preferred = preferred.iter().filter(|id| self.available.contains(*id));
        for id in preferred.chain(&self.available) {
            if chosen.len() < self.count {
                chosen.insert(id.clone());
            }
        }
        chosen
    }
}

impl Ledger {
    /// Whether the resource is one that no plugin provides, or one whose plugin is serving.
    pub(super) fn is_ready(&self, resource: &str) -> Result<(), Obstacle> {
        let is_ready =
            self.pools.get(resource).map_or(self.in_doubt_until.is_none(), Pool::is_served);
        is_ready.then_some(()).ok_or(Obstacle::NoPlugin)
    }

    /// `None` once the pod lacks no device of this resource.
    pub(super) fn offer(&self, uid: &str, resource: &str) -> Result<Option<Offer>, Obstacle> {
        let mut own = self.holders.get(uid).into_iter().flat_map(|it| it.shares_of(resource));
        if own.all(|share| share.grant().is_some()) {
            return Ok(None);
        }
        self.is_ready(resource)?;
        let Some(forecast) = Forecast::new(self, resource) else { return Ok(None) };
        let mut holders = self.holders.values();
        let unrecorded = holders.find(|it| it.shares_of(resource).any(Share::is_unrecorded));
        // Its spec has yet to show whether it has any.
        let suspect = self.inherited.values().next().filter(|_| self.origin != Origin::Intact);
        match unrecorded.map(|it| &it.name).or(suspect.map(|it| &it.name)) {
            Some(name) => Err(Obstacle::Unrecorded(name.clone())),
            None => forecast.offer(uid),
        }
    }

    /// Sets devices aside for the pod's next container, which is named with them. The offer is made
    /// afresh, since the plugin has taken its time over `preferred`.
    pub(super) fn choose(
        &mut self,
        uid: &str,
        resource: &str,
        preferred: &[String],
    ) -> Option<(String, Ids)> {
        let offer = self.offer(uid, resource).ok()??;
        let (container, ids) = (offer.container.clone(), offer.choose(preferred));
        self.share_mut(uid, &container, resource)?.progress = Progress::Chosen(ids.clone());
        self.holders.retain(|_, holder| {
            holder.standing != Standing::Leftover || {
                holder.shares.retain(|share| share.resource != resource);
                !holder.shares.is_empty()
            }
        });
        Some((container, ids))
    }
}
