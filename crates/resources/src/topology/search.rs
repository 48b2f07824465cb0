//! Finds the fewest NUMA nodes that meet some demands.
//!
//! That is a covering problem, so no exact method is fast for every input. This one prunes the
//! sets that cannot succeed, and settles for a greedy choice after a fixed number of steps.

use std::cmp::Reverse;

use super::demand::{Demand, Need, NumaMask, Pool};

/// Enough to try every set of up to 10 nodes, even if nothing can be pruned.
const STEPS: u32 = 1 << 12;

/// By the numbers of two nodes.
pub(super) type Distances = [Vec<u32>];

/// The narrowest set of `nodes` whose free resources meet all the demands. Among equals, that is
/// the closest if there are `distances`, and then the one with the lowest numbers.
pub(super) fn narrowest(
    nodes: NumaMask,
    demands: &[&Demand],
    distances: Option<&Distances>,
) -> Option<NumaMask> {
    let groups = demands.iter().flat_map(|demand| &demand.groups).copied();
    let loose = groups.clone().fold(nodes, |nodes, group| nodes - group);
    let required = demands.iter().fold(NumaMask::default(), |all, demand| all | demand.required);
    let needs = demands.iter().flat_map(|demand| &demand.needs);
    let found = Search::new(needs, |pool| pool.free, distances).run(required, loose);
    let fitting = groups.filter(|group| demands.iter().all(|demand| demand.is_met_by(*group)));
    fitting.chain(found).min_by_key(|mask| (mask.len(), spread(*mask, distances), *mask))
}

/// How many nodes a demand would take on an empty machine.
pub(super) fn least_width(nodes: NumaMask, demand: &Demand) -> usize {
    let mut search = Search::new(demand.needs.iter(), |pool| pool.total, None);
    search.run(NumaMask::default(), nodes).unwrap_or(nodes).len()
}

fn spread(mask: NumaMask, distances: Option<&Distances>) -> u64 {
    let Some(distances) = distances else { return 0 };
    let from = |one: u32| mask.iter().map(move |other| distances[one as usize][other as usize]);
    mask.iter().flat_map(from).map(u64::from).sum()
}

struct Search<'a> {
    /// Each with the most that each node can add to it, in descending order.
    needs: Vec<(&'a Need, Vec<(u32, u64)>)>,
    amount: fn(&Pool) -> u64,
    distances: Option<&'a Distances>,
    steps_left: u32,
    /// With its spread.
    best: Option<(u64, NumaMask)>,
}

impl<'a> Search<'a> {
    fn new(
        needs: impl Iterator<Item = &'a Need>,
        amount: fn(&Pool) -> u64,
        distances: Option<&'a Distances>,
    ) -> Self {
        let with_gains = |need: &'a Need| {
            let nodes = need.pools.iter().fold(NumaMask::default(), |all, pool| all | pool.nodes);
            let gain = |node| (node, need.supply(NumaMask::of(node), amount));
            let mut gains: Vec<_> = nodes.iter().map(gain).collect();
            gains.sort_by_key(|(_, gain)| Reverse(*gain));
            (need, gains)
        };
        let needs = needs.map(with_gains).collect();
        Self { needs, amount, distances, steps_left: STEPS, best: None }
    }

    fn run(&mut self, required: NumaMask, nodes: NumaMask) -> Option<NumaMask> {
        if !(required - nodes).is_empty() || self.shortfall(nodes) > 0.0 {
            return None;
        }
        for width in required.len().max(1)..=nodes.len() {
            self.extend(required, nodes - required, width - required.len());
            if let Some((_, best)) = self.best {
                return Some(best);
            }
        }
        self.greedy(required, nodes)
    }

    /// Tries `chosen` with each `count` of `rest`, in ascending order of the masks.
    fn extend(&mut self, chosen: NumaMask, rest: NumaMask, count: usize) {
        if self.steps_left == 0 || rest.len() < count {
            return;
        }
        self.steps_left -= 1;
        let spread = spread(chosen, self.distances);
        if self.best.is_some_and(|(best, _)| best <= spread)
            || !self.may_succeed(chosen, rest, count)
        {
            return;
        }
        match rest.highest().filter(|_| count > 0) {
            None => self.best = Some((spread, chosen)),
            Some(node) => {
                self.extend(chosen, rest - node, count);
                self.extend(chosen | node, rest - node, count - 1);
            }
        }
    }

    /// Whether each need could be met if it had `count` of `rest` chosen for it alone.
    fn may_succeed(&self, chosen: NumaMask, rest: NumaMask, count: usize) -> bool {
        self.needs.iter().all(|(need, gains)| {
            let best = gains.iter().filter(|(node, _)| rest.contains(*node)).take(count);
            let supply = need.supply(chosen, self.amount);
            best.fold(supply, |sum, (_, gain)| sum.saturating_add(*gain)) >= need.amount
        })
    }

    fn greedy(&self, mut chosen: NumaMask, nodes: NumaMask) -> Option<NumaMask> {
        while chosen.is_empty() || self.shortfall(chosen) > 0.0 {
            let wider = (nodes - chosen).iter().map(|node| chosen | NumaMask::of(node));
            let scored = wider.map(|mask| (self.shortfall(mask), mask));
            chosen = scored.min_by(|one, other| one.0.total_cmp(&other.0))?.1;
        }
        Some(chosen)
    }

    /// The sum of the shares of each need that `nodes` leave unmet.
    fn shortfall(&self, nodes: NumaMask) -> f64 {
        let unmet = |need: &Need| {
            let lack = need.amount.saturating_sub(need.supply(nodes, self.amount));
            lack as f64 / need.amount.max(1) as f64
        };
        self.needs.iter().map(|(need, _)| unmet(need)).sum()
    }
}
