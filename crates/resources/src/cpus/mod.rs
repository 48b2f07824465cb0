//! The CPU manager's static policy: which CPUs belong to one container, and which are shared.

mod checkpoint;
mod layout;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::{Container, Pod};
use podwright_core::{
    id_set::{self, IdSet},
    pod::PodExt,
    resources::{listed, peak, requests},
};
use podwright_host::topology::Topology;

pub(crate) use self::checkpoint::CpuCheckpoint;
use self::layout::Layout;
use crate::{
    Demand, Need, NumaMask, Pool, Rejection,
    pinnable::{is_pinnable, take_turns},
};

const POLICY: &str = "static";

/// The settings of `cpuManagerPolicy: static`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CpuConfig {
    /// The CPUs that no container gets to itself. There must be one.
    pub reserved: IdSet,
    /// `full-pcpus-only`.
    pub whole_cores_only: bool,
    /// `strict-cpu-reservation`.
    pub reserves_strictly: bool,
    /// `distribute-cpus-across-numa`.
    pub distributes: bool,
    /// `prefer-align-cpus-by-uncorecache`.
    pub aligns_by_cache: bool,
    /// Whether a container with CPUs of its own is still throttled.
    pub keeps_quota: bool,
}

impl CpuConfig {
    /// Reserves the CPUs that the kubelet would, when it is told only how many.
    pub fn reserve(&mut self, topology: &Topology, count: usize) {
        let layout = Layout::new(topology);
        self.reserved = self.take(&layout, &layout.all, count);
    }

    fn take(&self, layout: &Layout, free: &IdSet, count: usize) -> IdSet {
        let step = if self.whole_cores_only { layout.threads_per_core() } else { 1 };
        match self.distributes {
            true => layout.distribute(free, count, step),
            false => layout.pack(free, count, self.aligns_by_cache),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Cpus {
    pub(crate) config: CpuConfig,
    layout: Arc<Layout>,
    /// By pod UID and container name.
    held: BTreeMap<String, BTreeMap<String, IdSet>>,
}

impl Cpus {
    pub(crate) fn new(config: CpuConfig, topology: &Topology) -> Self {
        Self { config, layout: Arc::new(Layout::new(topology)), held: BTreeMap::new() }
    }

    /// How many CPUs the container is to have to itself.
    pub(crate) fn wanted(pod: &Pod, container: &Container) -> usize {
        let millis = listed(requests(container), "cpu");
        match millis % 1000 == 0 && is_pinnable(pod) {
            true => (millis / 1000).try_into().unwrap_or(usize::MAX),
            false => 0,
        }
    }

    pub(crate) fn exclusive(&self, uid: &str, name: &str) -> Option<&IdSet> {
        self.held.get(uid)?.get(name)
    }

    pub(crate) fn assignable(&self) -> IdSet {
        &self.layout.all - &self.config.reserved
    }

    /// The CPUs of all other containers.
    pub(crate) fn shared(&self) -> IdSet {
        // An empty cpuset would let them run anywhere.
        Some(self.default_set()).filter(|it| !it.is_empty()).unwrap_or(self.config.reserved.clone())
    }

    fn default_set(&self) -> IdSet {
        let free = self.free();
        if self.config.reserves_strictly { free } else { &free | &self.config.reserved }
    }

    fn free(&self) -> IdSet {
        let held = self.held.values().flat_map(BTreeMap::values).flatten();
        &self.assignable() - &held.copied().collect()
    }

    /// The CPUs that the pod holds and that this container may share, since it has them alone
    /// whenever it runs.
    fn reusable(&self, pod: &Pod, name: &str) -> IdSet {
        let (mut idle, mut busy) = (IdSet::new(), IdSet::new());
        for (other, cpus) in self.held.get(pod.uid()).into_iter().flatten() {
            if take_turns(pod, name, other) { &mut idle } else { &mut busy }.extend(cpus);
        }
        &idle - &busy
    }

    fn available(&self, reusable: &IdSet) -> IdSet {
        let available = &self.free() | reusable;
        if self.config.whole_cores_only { self.layout.whole_cores(&available) } else { available }
    }

    fn nodes_of(&self, cpus: &IdSet) -> NumaMask {
        let nodes = self.layout.nodes.members.iter();
        nodes.filter(|(_, local)| !local.is_disjoint(cpus)).map(|(node, _)| *node).collect()
    }

    pub(crate) fn demand(&self, pod: &Pod, container: Option<&Container>) -> Option<Demand> {
        if let Some(held) = container.and_then(|it| self.exclusive(pod.uid(), &it.name)) {
            return Some(Demand::at(self.nodes_of(held)));
        }
        let wanted = |container: &Container| Self::wanted(pod, container) as i128;
        let amount = container.map_or_else(|| peak(pod, &wanted), wanted);
        let amount = Some(amount.try_into().unwrap_or(u64::MAX)).filter(|amount| *amount > 0)?;
        let reusable = container.map(|it| self.reusable(pod, &it.name)).unwrap_or_default();
        let available = self.available(&reusable);
        let pool = |(node, local): &(u32, IdSet)| Pool {
            nodes: NumaMask::of(*node),
            total: local.len() as u64,
            free: local.intersection(&available).count() as u64,
        };
        let need = Need { amount, pools: self.layout.nodes.members.iter().map(pool).collect() };
        Some(Demand { needs: vec![need], ..Demand::at(self.nodes_of(&reusable)) })
    }

    /// Does nothing for a container that has its CPUs already.
    pub(crate) fn allocate(
        &mut self,
        pod: &Pod,
        container: &Container,
        affinity: Option<NumaMask>,
    ) -> Result<(), Rejection> {
        let (count, name) = (Self::wanted(pod, container), &container.name);
        if count == 0 || self.exclusive(pod.uid(), name).is_some() {
            return Ok(());
        }
        let reusable = self.reusable(pod, name);
        let available = self.available(&reusable);
        self.check(count, available.len())?;
        let nodes = self.layout.nodes.members.iter();
        let local = nodes.filter(|(node, _)| affinity.is_some_and(|it| it.contains(*node)));
        let local = &available & &local.flat_map(|(_, cpus)| cpus).copied().collect();
        let mut cpus = self.take(count, &[&local, &available]);
        // The scheduler counts on reuse, so the pod must not take more while its own CPUs idle.
        let reusable = &reusable & &available;
        if cpus.intersection(&reusable).count() < count.min(reusable.len()) {
            cpus = self.take(count, &[&(&reusable & &local), &reusable, &local, &available]);
        }
        self.held.entry(pod.uid().into()).or_default().insert(name.clone(), cpus);
        Ok(())
    }

    /// Takes from each of `sources` only what those before it lack.
    fn take(&self, count: usize, sources: &[&IdSet]) -> IdSet {
        let mut cpus = IdSet::new();
        for source in sources {
            if cpus.len() < count && !source.is_empty() {
                let source = *source - &cpus;
                let count = source.len().min(count - cpus.len());
                cpus.extend(self.config.take(&self.layout, &source, count));
            }
        }
        cpus
    }

    fn check(&self, count: usize, available: usize) -> Result<(), Rejection> {
        let threads = self.layout.threads_per_core();
        let misaligned =
            |why| Rejection::new("SMTAlignmentError", format!("SMT Alignment Error: {why}"));
        Err(match self.config.whole_cores_only {
            true if !count.is_multiple_of(threads) => {
                misaligned(format!("requested {count} cpus not multiple cpus per core = {threads}"))
            }
            _ if count <= available => return Ok(()),
            true => misaligned(format!(
                "not enough free physical CPUs: available physical CPUs = {available}, \
                 requested CPUs = {count}, CPUs per core = {threads}"
            )),
            false => Rejection::unexpected(format!(
                "not enough cpus available to satisfy request: \
                 requested={count}, available={available}"
            )),
        })
    }

    /// Whether the pod had any.
    pub(crate) fn release(&mut self, uid: &str) -> bool {
        self.held.remove(uid).is_some()
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = &String> {
        self.held.keys()
    }

    /// Notes what a container had under an earlier agent, unless no container may have that now.
    pub(crate) fn recall(&mut self, uid: &str, name: &str, cpus: IdSet) {
        let mut others = self.held.iter().filter(|(other, _)| *other != uid).flat_map(|it| it.1);
        let is_free = others.all(|(_, theirs)| theirs.is_disjoint(&cpus));
        if is_free && !cpus.is_empty() && cpus.is_subset(&self.assignable()) {
            self.held.entry(uid.into()).or_default().insert(name.into(), cpus);
        }
    }

    /// Keeps, of what was recalled for a pod, only what fits its spec.
    pub(crate) fn confirm(&mut self, pod: &Pod) {
        let mut recalled = self.held.remove(pod.uid()).unwrap_or_default();
        for container in pod.all_containers() {
            let Some(cpus) = recalled.remove(&container.name) else { continue };
            let available = &self.free() | &self.reusable(pod, &container.name);
            if cpus.len() == Self::wanted(pod, container) && cpus.is_subset(&available) {
                self.recall(pod.uid(), &container.name, cpus);
            }
        }
    }

    pub(crate) fn load(&mut self, checkpoint: &CpuCheckpoint) {
        for (uid, containers) in &checkpoint.entries {
            for (name, cpus) in containers {
                self.recall(uid, name, id_set::parse(cpus).unwrap_or_default());
            }
        }
    }

    pub(crate) fn checkpoint(&self) -> CpuCheckpoint {
        let entry = |(name, cpus): (&String, _)| (name.clone(), id_set::format(cpus));
        let pods =
            self.held.iter().map(|(uid, pod)| (uid.clone(), pod.iter().map(entry).collect()));
        CpuCheckpoint {
            policy_name: POLICY.into(),
            default_cpu_set: id_set::format(&self.default_set()),
            entries: pods.collect(),
            checksum: 0,
        }
    }
}
