//! Chooses CPUs that lie close together, and leaves large groups whole for later.

use std::cmp::Reverse;

use podwright_core::id_set::IdSet;
use podwright_host::topology::{Cpu, Topology};

/// The machine's CPUs, grouped in each way that matters.
#[derive(Debug)]
pub(super) struct Layout {
    pub(super) all: IdSet,
    /// Sockets and NUMA nodes. The kind that contains the other comes first.
    outer: Groups,
    inner: Groups,
    caches: Groups,
    cores: Groups,
    pub(super) nodes: Groups,
}

/// A division of the CPUs.
#[derive(Clone, Debug, Default)]
pub(super) struct Groups {
    /// Each with its number, in ascending order.
    pub(super) members: Vec<(u32, IdSet)>,
    /// By CPU, the index in `members`.
    index: Vec<usize>,
}

impl Groups {
    fn new(cpus: &[Cpu], group: fn(&Cpu) -> u32) -> Self {
        let ids: IdSet = cpus.iter().map(group).collect();
        let mut members: Vec<_> = ids.into_iter().map(|id| (id, IdSet::new())).collect();
        let mut index = vec![0; cpus.iter().map(|cpu| cpu.id as usize + 1).max().unwrap_or(0)];
        for cpu in cpus {
            let position = members.partition_point(|(id, _)| *id < group(cpu));
            members[position].1.insert(cpu.id);
            index[cpu.id as usize] = position;
        }
        Self { members, index }
    }

    fn of(&self, cpu: u32) -> &IdSet {
        &self.members[self.index[cpu as usize]].1
    }

    /// Sorts by this to visit the group with the fewest free CPUs first.
    fn fullest_first(&self, free: &IdSet) -> impl Fn(u32) -> (usize, usize) + use<'_> {
        let mut counts = vec![0; self.members.len()];
        free.iter().for_each(|cpu| counts[self.index[*cpu as usize]] += 1);
        move |cpu| (counts[self.index[cpu as usize]], self.index[cpu as usize])
    }
}

impl Layout {
    pub(super) fn new(topology: &Topology) -> Self {
        let groups = |group| Groups::new(&topology.cpus, group);
        let nodes = groups(|cpu| cpu.node);
        let (mut outer, mut inner) = (nodes.clone(), groups(|cpu| cpu.socket));
        if inner.members.len() < outer.members.len() {
            (outer, inner) = (inner, outer);
        }
        let (caches, cores) = (groups(|cpu| cpu.cache), groups(|cpu| cpu.core));
        Self { all: topology.cpu_ids(), outer, inner, caches, cores, nodes }
    }

    /// Of the largest core.
    pub(super) fn threads_per_core(&self) -> usize {
        self.cores.members.iter().map(|(_, threads)| threads.len()).max().unwrap_or(1)
    }

    /// Those of `cpus` whose siblings are all among them. A core with fewer threads than the others
    /// is left out, or the rest of a request would have to split one.
    pub(super) fn whole_cores(&self, cpus: &IdSet) -> IdSet {
        let threads = self.threads_per_core();
        let cores = self.cores.members.iter().map(|(_, core)| core);
        cores.filter(|it| it.len() == threads && it.is_subset(cpus)).flatten().copied().collect()
    }

    /// `count` of `free`, or all if it has fewer. Whole sockets and NUMA nodes go first, then whole
    /// cores, then single threads, each from where the least is free.
    pub(super) fn pack(&self, free: &IdSet, count: usize, by_cache: bool) -> IdSet {
        let mut taking = Taking { layout: self, free: free.clone(), taken: IdSet::new(), count };
        taking.whole(&self.outer, &self.inner);
        taking.whole(&self.inner, &self.inner);
        if by_cache {
            taking.whole(&self.caches, &self.caches);
            taking.keep_to_one_cache();
        }
        taking.whole(&self.cores, &self.cores);
        let rest = taking.order(&self.cores).into_iter().take(taking.count);
        taking.taken.extend(rest);
        taking.taken
    }

    /// The same, but in equal parts from the fewest NUMA nodes that allow that. The parts are
    /// multiples of `step`.
    pub(super) fn distribute(&self, free: &IdSet, count: usize, step: usize) -> IdSet {
        let mut nodes: Vec<_> = self.nodes.members.iter().map(|(_, cpus)| cpus & free).collect();
        // Taking from the emptiest leaves the nodes most alike.
        nodes.sort_by_key(|free| Reverse(free.len()));
        let room: Vec<_> = nodes.iter().map(|free| free.len() / step).collect();
        let shares = (1..=room.len()).find_map(|width| even_shares(&room[..width], count / step));
        let Some(shares) = shares.filter(|_| count.is_multiple_of(step)) else {
            return self.pack(free, count, false);
        };
        nodes
            .iter()
            .zip(shares)
            .flat_map(|(free, share)| self.pack(free, share * step, false))
            .collect()
    }
}

/// `room` is in descending order.
fn even_shares(room: &[usize], count: usize) -> Option<Vec<usize>> {
    let (each, rest) = (count / room.len(), count % room.len());
    if room.iter().any(|room| *room < each) || room.iter().sum::<usize>() < count {
        return None;
    }
    let mut shares = vec![each; room.len()];
    let rounds =
        (each..each + rest).flat_map(|level| (0..room.len()).filter(move |it| room[*it] > level));
    rounds.take(rest).for_each(|node| shares[node] += 1);
    Some(shares)
}

struct Taking<'a> {
    layout: &'a Layout,
    free: IdSet,
    taken: IdSet,
    /// How many are still wanted.
    count: usize,
}

impl Taking<'_> {
    /// The free CPUs, by how full their socket and NUMA node are, and then their `smallest` group.
    fn order(&self, smallest: &Groups) -> Vec<u32> {
        if self.count == 0 {
            return Vec::new();
        }
        let Layout { outer, inner, .. } = self.layout;
        let levels = [outer, inner, smallest].map(|groups| groups.fullest_first(&self.free));
        let key = |cpu| (levels.each_ref().map(|level| level(cpu)), cpu);
        let mut cpus: Vec<_> = self.free.iter().copied().map(key).collect();
        cpus.sort_unstable();
        cpus.into_iter().map(|(_, cpu)| cpu).collect()
    }

    fn whole(&mut self, groups: &Groups, smallest: &Groups) {
        if groups.members.iter().all(|(_, group)| group.len() > self.count) {
            return;
        }
        for cpu in self.order(smallest) {
            let group = groups.of(cpu);
            if group.len() <= self.count && group.is_subset(&self.free) {
                self.count -= group.len();
                self.taken.extend(group.iter().filter_map(|cpu| self.free.take(cpu)));
            }
        }
    }

    fn keep_to_one_cache(&mut self) {
        let caches = &self.layout.caches;
        let mut room = self.order(caches).into_iter().map(|cpu| caches.of(cpu) & &self.free);
        if let Some(room) = room.find(|room| room.len() >= self.count) {
            self.free = room;
        }
    }
}
