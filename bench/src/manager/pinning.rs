//! What it costs to choose a pod's CPUs, memory and devices on a large machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Container, Node, Pod};
use pod_manager::resources::{
    Allocatable, Allocator, Allocators, Capacity, CpuConfig, Demand, MemoryConfig, NumaMask,
    Pinning, PinningConfig, Rejection, Request, ReservationId, TopologyPolicy,
};
use podwright_host::topology::Topology;
use serde_json::json;

use super::simulated::InstantRuntime;
use crate::{
    process::Process,
    results::{Measure, Recorder},
};

const CPUS: u32 = 512;
const MEMORY_GIB: u64 = 4096;
const RESIDENTS: u32 = 40;
/// More than one NUMA node has.
const WANTED_CPUS: u32 = 96;
const WANTED_DEVICES: usize = 3;

/// Two kinds of device, with two of each on every NUMA node, of which one in three is taken.
struct Devices(u32);

impl Allocator for Devices {
    fn check(&self, _: &Request) -> Result<BTreeMap<String, i128>, Rejection> {
        Ok(BTreeMap::new())
    }

    fn reserve(&mut self, _: ReservationId, _: &Pod) {}

    fn demands(&self, pod: &Pod, _: Option<&Container>) -> Vec<Demand> {
        let demand = |kind| {
            let device = |index: u32| (BTreeSet::from([index / 2]), index % 3 != kind);
            Demand::of_devices(WANTED_DEVICES, &[], &Vec::from_iter((0..self.0 * 2).map(device)))
        };
        (0..2).filter(|_| is_large(pod)).map(demand).collect()
    }

    fn allocate(
        &mut self,
        pod: &Pod,
        _: &Container,
        on: Option<NumaMask>,
    ) -> Result<(), Rejection> {
        match on.is_none() && is_large(pod) {
            true => Err(Rejection::unexpected("a pod that was not aligned")),
            false => Ok(()),
        }
    }

    fn release(&mut self, _: ReservationId) {}
}

pub(super) fn measure(samples: usize, out: &mut Recorder<'_>) -> Result<()> {
    for nodes in [8, 16, 64] {
        let (allocators, node) = (allocators(nodes), Node::default());
        let mut residents = Vec::new();
        for number in 0..RESIDENTS {
            let pod = pod(&number.to_string(), 1 + number % 7)?;
            residents.push(allocators.reserve(&Request::new(&pod, &node))?);
        }
        let pod = pod("large", WANTED_CPUS)?;
        for _ in 0..samples {
            let before = Process::this().own_cpu()?;
            let _share = allocators.reserve(&Request::new(&pod, &node))?;
            let spent = Process::this().own_cpu()? - before;
            let given = allocators.assigned(&pod, "main").cpus.len();
            ensure!(given == WANTED_CPUS as usize, "the pod was given {given} CPUs");
            out.add(Measure::Pinning, nodes as usize, spent.as_secs_f64());
        }
    }
    Ok(())
}

fn allocators(nodes: u32) -> Allocators {
    let mut config = PinningConfig::default();
    config.machine =
        Topology::uniform(2, nodes, CPUS / nodes / 2, 2, (MEMORY_GIB << 30) / u64::from(nodes));
    config.cpus.insert(CpuConfig::default()).reserve(&config.machine, 4);
    config.memory = Some(MemoryConfig::default());
    // This has the most sets of nodes to choose from.
    (config.topology.policy, config.topology.prefers_closest) = (TopologyPolicy::BestEffort, true);
    let mut plenty = Allocatable::default();
    (plenty.pods, plenty.cpu_millis, plenty.memory) = (i64::MAX, i64::MAX, i64::MAX);
    let pinning = Pinning::new(&config, "/nonexistent", Arc::new(InstantRuntime::default()));
    Allocators::new(Capacity::new(plenty, plenty)).with_pinning(Some(pinning)).with(Devices(nodes))
}

fn pod(uid: &str, cpus: u32) -> Result<Pod> {
    let amounts = json!({"cpu": cpus.to_string(), "memory": format!("{}Gi", cpus * 2)});
    let main = json!({"name": "main", "resources": {"requests": amounts, "limits": amounts}});
    Ok(serde_json::from_value(json!({"metadata": {"uid": uid}, "spec": {"containers": [main]}}))?)
}

fn is_large(pod: &Pod) -> bool {
    pod.metadata.uid.as_deref() == Some("large")
}
