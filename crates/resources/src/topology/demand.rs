//! What a container or a pod needs of the NUMA nodes.

use std::ops::{BitOr, Sub};

use podwright_core::id_set::IdSet;

/// A set of NUMA nodes. As for the kubelet, their numbers are below 64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NumaMask(u64);

impl NumaMask {
    /// One node, or none if its number is too high.
    pub fn of(node: u32) -> Self {
        Self(1_u64.checked_shl(node).unwrap_or(0))
    }

    /// Whether it has no node.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// How many nodes it has.
    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Whether it has this node.
    pub fn contains(self, node: u32) -> bool {
        self.overlaps(Self::of(node))
    }

    /// Whether the two have a node in common.
    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The nodes, in ascending order.
    pub fn iter(self) -> impl Iterator<Item = u32> + Clone {
        (self.0.trailing_zeros()..64 - self.0.leading_zeros()).filter(move |it| self.contains(*it))
    }

    pub(super) fn highest(self) -> Option<Self> {
        self.0.checked_ilog2().map(Self::of)
    }
}

impl BitOr for NumaMask {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for NumaMask {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl FromIterator<u32> for NumaMask {
    fn from_iter<I: IntoIterator<Item = u32>>(nodes: I) -> Self {
        nodes.into_iter().map(Self::of).fold(Self::default(), BitOr::bitor)
    }
}

/// What an allocator needs of a set of NUMA nodes. It stands for the kubelet's topology hints,
/// which are a list of all such sets.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// The set must meet them all.
    pub needs: Vec<Need>,
    /// Where the pod already has what it is to use again.
    pub required: NumaMask,
    /// Sets of nodes that can be used only whole, and with no other node.
    pub groups: Vec<NumaMask>,
}

/// An amount of one resource.
#[derive(Clone, Debug)]
pub struct Need {
    /// How much.
    pub amount: u64,
    /// Where the machine has it.
    pub pools: Vec<Pool>,
}

/// Units that are local to any one of some nodes.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    /// The nodes.
    pub nodes: NumaMask,
    /// How many there are.
    pub total: u64,
    /// How many of them the pod could have.
    pub free: u64,
}

impl Demand {
    /// Of `wanted` devices. Each of `devices` is its nodes, and whether the pod could have it.
    /// `reused` has the nodes of those that the pod holds already.
    pub fn of_devices(wanted: usize, reused: &[IdSet], devices: &[(IdSet, bool)]) -> Self {
        let pool = |(nodes, is_free): &(IdSet, bool)| Pool {
            nodes: nodes.iter().copied().collect(),
            total: 1,
            free: (*is_free).into(),
        };
        let need = Need { amount: wanted as u64, pools: devices.iter().map(pool).collect() };
        // A device on several nodes makes none of them necessary.
        let required = reused.iter().filter(|nodes| nodes.len() == 1).flatten().copied().collect();
        Self { needs: vec![need], required, groups: Vec::new() }
    }

    /// Of a container that has its share already.
    pub(crate) fn at(required: NumaMask) -> Self {
        Self { required, ..Self::default() }
    }

    pub(crate) fn allows(&self, nodes: NumaMask) -> bool {
        self.groups.iter().all(|group| *group == nodes || !group.overlaps(nodes))
    }

    pub(crate) fn is_met_by(&self, nodes: NumaMask) -> bool {
        (self.required - nodes).is_empty()
            && self.allows(nodes)
            && self.needs.iter().all(|need| need.supply(nodes, |pool| pool.free) >= need.amount)
    }
}

impl Need {
    pub(super) fn supply(&self, nodes: NumaMask, amount: fn(&Pool) -> u64) -> u64 {
        let local = self.pools.iter().filter(|pool| pool.nodes.overlaps(nodes));
        local.map(amount).fold(0, u64::saturating_add)
    }
}
