//! Pods come and go on made-up machines, under every policy.

use fastrand::Rng;
use k8s_openapi::api::core::v1::Container;
use podwright_core::{
    id_set::IdSet,
    resources::{Amounts, peak},
};
use podwright_host::topology::{Cpu, Topology};
use serde_json::json;

use super::*;
use crate::{
    Allocator, CpuConfig, Demand, MemoryConfig, NumaMask, Rejection, Request, TopologyConfig,
    TopologyPolicy, TopologyScope, checkpoint::Checkpoint, cpus::Cpus, memory::Memory,
    pinnable::take_turns, test_pods::pod,
};

const NODE_MEMORY: u64 = 100;

/// The books, with no runtime and no disk.
struct Bare(Arc<Mutex<Books>>);

impl Allocator for Bare {
    fn check(&self, _: &Request) -> Result<Amounts, Rejection> {
        Ok(Amounts::new())
    }

    fn reserve(&mut self, _: ReservationId, _: &Pod) {}

    fn demands(&self, pod: &Pod, container: Option<&Container>) -> Vec<Demand> {
        lock(&self.0).demands(pod, container)
    }

    fn allocate(
        &mut self,
        pod: &Pod,
        it: &Container,
        on: Option<NumaMask>,
    ) -> Result<(), Rejection> {
        lock(&self.0).allocate(pod, it, on)
    }

    fn release(&mut self, _: ReservationId) {}
}

fn random_config(rng: &mut Rng) -> PinningConfig {
    let (sockets, nodes) = [(1, 1), (2, 1), (2, 2), (1, 3), (2, 4)][rng.usize(..5)];
    let mut machine =
        Topology::uniform(sockets, nodes, rng.u32(2..=5), rng.u32(1..=2), NODE_MEMORY);
    if rng.u8(..4) == 0 {
        machine.cpus.remove(rng.usize(..machine.cpus.len()));
    }
    let mut cpus = CpuConfig::default();
    [cpus.whole_cores_only, cpus.reserves_strictly, cpus.distributes, cpus.aligns_by_cache] =
        [(); 4].map(|()| rng.u8(..4) == 0);
    cpus.reserve(&machine, rng.usize(1..=2));
    use TopologyPolicy::{BestEffort, Restricted, SingleNumaNode};
    let topology = TopologyConfig {
        policy: [TopologyPolicy::None, BestEffort, Restricted, SingleNumaNode][rng.usize(..4)],
        scope: if rng.bool() { TopologyScope::Pod } else { TopologyScope::Container },
        prefers_closest: rng.bool(),
    };
    let memory = rng.bool().then(|| MemoryConfig { reserved: [(0, 10)].into() });
    PinningConfig { machine, cpus: Some(cpus), memory, topology }
}

fn random_pod(rng: &mut Rng, uid: &str) -> Pod {
    let optional =
        ["init", "sidecar", "init-2", "second"].map(|name| rng.u8(..3).eq(&0).then_some(name));
    let container = |name| {
        let most = if rng.u8(..8) == 0 { 150 } else { 30 };
        (name, [0.5, 1.0, 2.0, 2.0, 3.0, 4.0, 6.0][rng.usize(..7)], rng.u64(1..most))
    };
    pod(uid, &Vec::from_iter(optional.into_iter().flatten().chain(["app"]).map(container)))
}

fn check(config: &PinningConfig, books: &Books, pods: &[Pod]) {
    let (cpus, cpusets) = (books.cpus.as_ref().unwrap(), books.cpusets());
    let all = || pods.iter().flat_map(|pod| pod.all_containers().map(move |it| (pod, it)));
    let mut taken = IdSet::new();
    for pod in pods {
        let (mut own, mut nodes) = (IdSet::new(), IdSet::new());
        for container in pod.all_containers() {
            let held = cpus.exclusive(pod.uid(), &container.name).cloned().unwrap_or_default();
            let memory_nodes = cpusets(pod.uid(), &container.name).memory_nodes;
            assert_eq!(held.len(), Cpus::wanted(pod, container));
            assert!(held.is_subset(&cpus.assignable()));
            assert_eq!(memory_nodes.is_empty(), config.memory.is_none());
            for (other_pod, other) in all().filter(|it| !std::ptr::eq(it.1, container)) {
                let theirs = cpusets(other_pod.uid(), &other.name);
                let may_share =
                    other_pod.uid() == pod.uid() && take_turns(pod, &container.name, &other.name);
                assert!(may_share || held.is_disjoint(&theirs.cpus));
                assert!(
                    theirs.memory_nodes == memory_nodes
                        || theirs.memory_nodes.is_disjoint(&memory_nodes)
                );
            }
            let (mine, rest): (Vec<&Cpu>, _) =
                config.machine.cpus.iter().partition(|it| held.contains(&it.id));
            let splits_a_core =
                mine.iter().any(|it| rest.iter().any(|other| other.core == it.core));
            assert!(!cpus.config.whole_cores_only || !splits_a_core);
            if config.topology.scope == TopologyScope::Container {
                nodes.clear();
            }
            nodes.extend(mine.iter().map(|cpu| cpu.node).chain(memory_nodes));
            assert!(config.topology.policy != TopologyPolicy::SingleNumaNode || nodes.len() <= 1);
            own.extend(held);
        }
        assert_eq!(own.len() as i128, peak(pod, &|it| Cpus::wanted(pod, it) as i128), "a leak");
        taken.extend(own);
    }
    assert_eq!(&cpus.shared() - &cpus.config.reserved, &cpus.assignable() - &taken);

    // The nodes' tables count a byte only if there was room for it.
    let Some(memory) = &books.memory else { return };
    let held = all().flat_map(|(pod, it)| memory.assigned(pod.uid(), &it.name)).map(|it| it.bytes);
    let checkpoint = json!(memory.checkpoint());
    let nodes = checkpoint["machineState"].as_object().unwrap().values();
    let booked: u64 = nodes.map(|it| it["memoryMap"]["memory"]["reserved"].as_u64().unwrap()).sum();
    let at_peak = pods.iter().map(|pod| Memory::wanted(pod, None)["memory"]);
    assert_eq!(held.sum::<u64>(), booked);
    assert!(booked >= at_peak.sum());
}

fn saved(books: &Books) -> [Option<Vec<u8>>; 2] {
    let memory = books.memory.as_ref().map(|it| it.checkpoint().encode());
    [books.cpus.as_ref().map(|it| it.checkpoint().encode()), memory]
}

#[test]
fn nothing_is_held_twice_or_leaked_and_a_restart_changes_nothing() {
    let (mut admitted, mut rejected) = (0, 0);
    for seed in 0..150 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let config = random_config(rng);
        let (books, mut pods) = (Arc::new(Mutex::new(Books::new(&config))), Vec::<Pod>::new());
        let topology = lock(&books).topology.clone();
        for step in 0..20 {
            if !pods.is_empty() && rng.u8(..3) == 0 {
                lock(&books).release(pods.swap_remove(rng.usize(..pods.len())).uid());
            }
            let pod = random_pod(rng, &step.to_string());
            if topology.allocate(&mut [Box::new(Bare(books.clone()))], &pod).is_ok() {
                pods.push(pod);
                admitted += 1;
            } else {
                lock(&books).release(pod.uid());
                rejected += 1;
            }
            check(&config, &lock(&books), &pods);
        }

        let (mut next, before) = (Books::new(&config), saved(&lock(&books)));
        let [cpus, memory] = before.clone().map(Option::unwrap_or_default);
        next.cpus.iter_mut().for_each(|it| it.load(&Checkpoint::decode(&cpus).unwrap()));
        next.memory.iter_mut().for_each(|it| it.load(&Checkpoint::decode(&memory).unwrap()));
        rng.shuffle(&mut pods);
        pods.iter().for_each(|pod| next.restore(pod).unwrap());
        assert_eq!(saved(&next), before);
        pods.iter().for_each(|pod| _ = next.release(pod.uid()));
        assert_eq!(saved(&next), saved(&Books::new(&config)));
    }
    assert!(admitted > 500 && rejected > 500, "{admitted} and {rejected}");
}
