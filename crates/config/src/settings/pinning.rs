//! The keys of the CPU, memory and topology managers.

use std::{collections::BTreeMap, path::Path};

use pod_manager::{
    eviction::{Eviction, Signal},
    resources::{
        CpuConfig, MemoryConfig, PinningConfig, TopologyConfig, TopologyPolicy, TopologyScope,
    },
};
use podwright_core::quantity;
use podwright_host::{MachineInfo, topology::Topology};
use serde_json::{Value, json};

use super::{
    eviction::hard,
    gates::{CPU_BETA_OPTIONS, Gates, NO_QUOTA_IF_PINNED},
    keys::{Keys, as_text},
    reserved::Reserved,
    topology,
};
use crate::flags::Flags;

const CPU_POLICY: &str = "cpuManagerPolicy";
const CPU_OPTIONS: &str = "cpuManagerPolicyOptions";
const MEMORY_POLICY: &str = "memoryManagerPolicy";
const RESERVED_MEMORY: &str = "reservedMemory";
const TOPOLOGY_POLICY: &str = "topologyManagerPolicy";
const TOPOLOGY_OPTIONS: &str = "topologyManagerPolicyOptions";
/// As for the kubelet.
const NUMA_NODES: u32 = 64;

/// `None` if nothing is to be pinned, nor has been.
pub(super) fn read(
    keys: &mut Keys,
    flags: &Flags,
    gates: &Gates,
    reserved: &Reserved,
    eviction: &Eviction,
    machine: &MachineInfo,
    root_dir: &Path,
) -> Option<PinningConfig> {
    let mut config = PinningConfig::default();
    (config.cpus, config.memory, config.topology) =
        (cpus(keys, gates), memory(keys), alignment(keys));
    let in_use = [
        (CPU_POLICY, config.cpus.is_some()),
        (MEMORY_POLICY, config.memory.is_some()),
        (TOPOLOGY_POLICY, config.topology.policy != TopologyPolicy::None),
    ];
    let mut in_use = in_use.into_iter().filter_map(|(key, is_set)| is_set.then_some(key));
    if !flags.owns_machine() {
        let why = match flags.is_rootless {
            true => "not supported without root; remove it",
            false => "not supported, since the process runtime pins nothing; remove it",
        };
        in_use.for_each(|key| keys.problem(key, why));
        return None;
    }
    let key =
        in_use.next().or_else(|| PinningConfig::is_left_over(root_dir).then_some(CPU_POLICY))?;
    config.machine = topology::read(keys, key, machine)?;
    if config.machine.nodes.iter().any(|node| node.id >= NUMA_NODES) {
        keys.problem(key, &format!("it needs the numbers of NUMA nodes to be below {NUMA_NODES}"));
    }
    if let Some(cpus) = &mut config.cpus {
        reserve_cpus(keys, cpus, reserved, &config.machine);
    }
    if let Some(memory) = &config.memory {
        let margin =
            hard(&eviction.thresholds, Signal::Memory).map_or(0, |it| it.of(machine.memory));
        let held_back = reserved.total(|it| it.memory).saturating_add(margin);
        check_memory(keys, memory, held_back.unsigned_abs(), &config.machine);
    }
    Some(config)
}

fn cpus(keys: &mut Keys, gates: &Gates) -> Option<CpuConfig> {
    let is_static = keys.choice(CPU_POLICY, &["none", "static"]) == Some("static");
    let mut config = CpuConfig::default();
    config.keeps_quota = !gates.is_on(NO_QUOTA_IF_PINNED);
    let options = keys.map(CPU_OPTIONS).unwrap_or_default();
    if !is_static && !options.is_empty() {
        keys.problem(CPU_OPTIONS, &format!("it needs {CPU_POLICY}: static"));
    }
    for (name, value) in options {
        let key = format!("{CPU_OPTIONS}.{name}");
        let (is_on, mut is_alpha) = (switch(keys, &key, &value), false);
        let field = match name.as_str() {
            "full-pcpus-only" => &mut config.whole_cores_only,
            "strict-cpu-reservation" => &mut config.reserves_strictly,
            "distribute-cpus-across-numa" => &mut config.distributes,
            "prefer-align-cpus-by-uncorecache" => &mut config.aligns_by_cache,
            "align-by-socket" | "distribute-cpus-across-cores" => &mut is_alpha,
            _ => {
                keys.problem(&key, "no such option; check its spelling");
                continue;
            }
        };
        *field = is_on;
        if is_alpha {
            keys.problem(&key, "not supported, since it is an alpha option; remove it");
        } else if is_on && name != "full-pcpus-only" && !gates.is_on(CPU_BETA_OPTIONS) {
            keys.problem(&key, &CPU_BETA_OPTIONS.is_needed());
        }
    }
    if config.distributes && config.aligns_by_cache {
        let what = "choose distribute-cpus-across-numa or prefer-align-cpus-by-uncorecache";
        keys.problem(CPU_OPTIONS, what);
    }
    is_static.then_some(config)
}

fn reserve_cpus(keys: &mut Keys, cpus: &mut CpuConfig, reserved: &Reserved, machine: &Topology) {
    cpus.reserved = reserved.cpus.clone();
    if cpus.reserved.is_empty() {
        let count = reserved.total(|it| it.cpu_millis).unsigned_abs().div_ceil(1000);
        cpus.reserve(machine, count.try_into().unwrap_or(usize::MAX));
    }
    if cpus.reserved.is_empty() {
        let what = "static needs a CPU that stays shared; set reservedSystemCPUs, or the cpu of \
                    kubeReserved or systemReserved";
        keys.problem(CPU_POLICY, what);
    }
}

fn memory(keys: &mut Keys) -> Option<MemoryConfig> {
    let is_static = keys.choice(MEMORY_POLICY, &["None", "Static"]) == Some("Static");
    let mut config = MemoryConfig::default();
    let items = keys.list(RESERVED_MEMORY);
    if !is_static && !items.is_empty() {
        keys.warn(RESERVED_MEMORY, &format!("is ignored: {MEMORY_POLICY} is not Static"));
    }
    let mut node = None;
    for item in items.iter().filter(|_| is_static) {
        let expected = "a NUMA node with limits, such as {numaNode: 0, limits: {memory: 1Gi}} or \
                        0:memory=1Gi";
        let limits = keys.expect(RESERVED_MEMORY, item, expected, limits(item, &mut node));
        for (node, resource, amount) in limits.unwrap_or_default() {
            add_reserved(keys, &mut config.reserved, node, &resource, &amount);
        }
    }
    is_static.then_some(config)
}

/// The flag's items are parted by commas, so one may go on with the `node` of the one before.
fn limits(item: &Value, node: &mut Option<u32>) -> Option<Vec<(u32, String, String)>> {
    if let Some(text) = item.as_str() {
        let limit = |mut part: &str| {
            if let Some((id, rest)) = part.split_once(':') {
                (*node, part) = (id.trim().parse().ok(), rest);
            }
            let (resource, amount) = part.split_once('=')?;
            Some(((*node)?, resource.trim().into(), amount.trim().into()))
        };
        return text.split(';').map(limit).collect();
    }
    let node = item.get("numaNode").unwrap_or(&json!(0)).as_u64()?.try_into().ok()?;
    let limits = item.get("limits")?.as_object()?.iter();
    Some(limits.map(|(resource, amount)| (node, resource.clone(), as_text(amount))).collect())
}

fn add_reserved(
    keys: &mut Keys,
    all: &mut BTreeMap<u32, u64>,
    node: u32,
    resource: &str,
    amount: &str,
) {
    if resource != "memory" {
        let what = format!("it has {resource:?}, but only memory can be held back from pods");
        return keys.problem(RESERVED_MEMORY, &what);
    }
    let bytes = quantity::value(amount).ok().filter(|bytes| *bytes > 0);
    let bytes =
        keys.expect(RESERVED_MEMORY, &json!(amount), "a quantity above 0, such as 1Gi", bytes);
    if bytes.is_some_and(|bytes| all.insert(node, bytes.unsigned_abs()).is_some()) {
        keys.problem(RESERVED_MEMORY, &format!("it has the NUMA node {node} twice"));
    }
}

fn check_memory(keys: &mut Keys, config: &MemoryConfig, held_back: u64, machine: &Topology) {
    for (id, bytes) in &config.reserved {
        match machine.nodes.iter().find(|node| node.id == *id) {
            Some(node) if *bytes <= node.memory => {}
            Some(node) => {
                let what = format!("the NUMA node {id} has only {} bytes", node.memory);
                keys.problem(RESERVED_MEMORY, &what);
            }
            None => keys.problem(RESERVED_MEMORY, &format!("the machine has no NUMA node {id}")),
        }
    }
    let total = config.reserved.values().copied().fold(0, u64::saturating_add);
    if total != held_back || total == 0 {
        let what = format!(
            "it adds up to {total} bytes, but must be above 0 and equal the memory of kubeReserved, \
             systemReserved and evictionHard together, which is {held_back}"
        );
        keys.problem(RESERVED_MEMORY, &what);
    }
}

fn alignment(keys: &mut Keys) -> TopologyConfig {
    let mut config = TopologyConfig::default();
    let policies = ["none", "best-effort", "restricted", "single-numa-node"];
    config.policy = match keys.choice(TOPOLOGY_POLICY, &policies) {
        Some("best-effort") => TopologyPolicy::BestEffort,
        Some("restricted") => TopologyPolicy::Restricted,
        Some("single-numa-node") => TopologyPolicy::SingleNumaNode,
        _ => TopologyPolicy::None,
    };
    if keys.choice("topologyManagerScope", &["container", "pod"]) == Some("pod") {
        config.scope = TopologyScope::Pod;
    }
    for (name, value) in keys.map(TOPOLOGY_OPTIONS).unwrap_or_default() {
        let key = format!("{TOPOLOGY_OPTIONS}.{name}");
        match name.as_str() {
            "prefer-closest-numa-nodes" => config.prefers_closest = switch(keys, &key, &value),
            // It guards the kubelet against its own slowness.
            "max-allowable-numa-nodes" => {
                let count = as_text(&value).parse::<u32>().ok().filter(|count| *count >= 8);
                keys.expect(&key, &value, "a whole number from 8", count);
            }
            _ => keys.problem(&key, "no such option; check its spelling"),
        }
    }
    config
}

/// The options' values are text.
fn switch(keys: &mut Keys, key: &str, value: &Value) -> bool {
    let is_on = as_text(value).to_lowercase().parse().ok();
    keys.expect(key, value, "true or false", is_on).unwrap_or(false)
}
