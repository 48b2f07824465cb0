//! The keys of the CPU, memory and topology managers.

use pod_manager::resources::{TopologyPolicy, TopologyScope};
use podwright_core::id_set;
use podwright_host::topology::Topology;

use super::*;

fn load(file: &str, args: &str) -> Result<Settings, Vec<String>> {
    let topology = Some(Topology::uniform(2, 2, 2, 2, 4 << 30));
    load_on(&MachineInfo { cpus: 8, topology, ..machine() }, file, args)
}

#[test]
fn a_node_that_pins_nothing_has_no_managers() {
    let settings = load("cpuManagerPolicy: none\nmemoryManagerPolicy: None", "").unwrap();
    assert_eq!((settings.pods.pinning, settings.warnings), (None, Vec::new()));
}

#[test]
fn reserved_cpus_are_named_or_chosen_and_are_not_allocatable() {
    let counted = "--cpu-manager-policy=static --kube-reserved=cpu=1 --system-reserved=cpu=100m";
    for (more, cpus, millis) in [("", "0,4", 6900), ("--reserved-cpus=1-3", "1-3", 5000)] {
        let pods = load("", &format!("{counted} {more}")).unwrap().pods;
        assert_eq!(pods.allocatable().cpu_millis, millis);
        assert_eq!(id_set::format(&pods.pinning.unwrap().cpus.unwrap().reserved), cpus);
    }
    let pods = load("reservedSystemCPUs: '0'", "").unwrap().pods;
    assert_eq!((pods.allocatable().cpu_millis, pods.pinning), (7000, None));
}

#[test]
fn the_file_and_the_flags_say_the_same() {
    let file = "\
cpuManagerPolicy: static
cpuManagerPolicyOptions: {full-pcpus-only: 'True', strict-cpu-reservation: true}
reservedSystemCPUs: 0,4
memoryManagerPolicy: Static
reservedMemory: [{limits: {memory: 1Gi}}, {numaNode: 1, limits: {memory: 100Mi}}]
kubeReserved: {memory: 1Gi}
topologyManagerPolicy: restricted
topologyManagerScope: pod
topologyManagerPolicyOptions: {prefer-closest-numa-nodes: 'true', max-allowable-numa-nodes: '16'}
";
    let args = "--cpu-manager-policy=static --reserved-cpus=0,4 --memory-manager-policy=Static \
        --cpu-manager-policy-options=full-pcpus-only=true,strict-cpu-reservation=true \
        --reserved-memory=0:memory=1Gi;1:memory=100Mi --kube-reserved=memory=1Gi \
        --topology-manager-policy=restricted --topology-manager-scope=pod \
        --topology-manager-policy-options=prefer-closest-numa-nodes=true";
    let settings = load(file, "").unwrap();
    assert_eq!(settings.warnings, [""; 0]);
    assert_eq!(settings.pods.pinning, load("", args).unwrap().pods.pinning);
    let config = settings.pods.pinning.unwrap();
    let (cpus, topology) = (config.cpus.unwrap(), config.topology);
    assert!(cpus.whole_cores_only && cpus.reserves_strictly && !cpus.keeps_quota);
    assert_eq!(config.memory.unwrap().reserved, [(0, 1 << 30), (1, 100 << 20)].into());
    assert_eq!(
        (topology.policy, topology.scope, topology.prefers_closest),
        (TopologyPolicy::Restricted, TopologyScope::Pod, true)
    );
}

#[test]
fn each_mistake_is_named() {
    let options = "--cpu-manager-policy=static --reserved-cpus=0 --cpu-manager-policy-options";
    let memory = "--memory-manager-policy=Static --reserved-memory";
    for (start, rest, expected) in [
        ("--cpu-manager-policy", "static", "needs a CPU that stays shared"),
        ("--cpu-manager-policy", "Static", "is not none or static"),
        ("--reserved-cpus", "7-8", "has only the CPUs 0-7"),
        ("--reserved-cpus", "1-", "is not a list of CPUs"),
        ("--reserved-cpus", "0 --kube-reserved-cgroup=/a", "with kubeReservedCgroup"),
        ("--cpu-manager-policy-options", "full-pcpus-only=true", "needs cpuManagerPolicy"),
        (options, "full-pcpu-only=true", "no such option"),
        (options, "full-pcpus-only=yes", "is not true or false"),
        (options, "align-by-socket=true", "an alpha option"),
        (options, "strict-cpu-reservation=true --feature-gates=AllBeta=false", "feature gate"),
        (
            options,
            "distribute-cpus-across-numa=true,prefer-align-cpus-by-uncorecache=true",
            "choose",
        ),
        (memory, "0:memory=1Gi", "which is 104857600"),
        (memory, "2:memory=100Mi", "no NUMA node 2"),
        (memory, "0:memory=5Gi", "has only 4294967296 bytes"),
        (memory, "0:memory=50Mi,0:memory=50Mi", "twice"),
        (memory, "0:memory=100Mi,hugepages-2Mi=2Mi", "only memory can"),
        (memory, "memory=100Mi", "is not a NUMA node with limits"),
        ("--topology-manager-policy-options", "max-allowable-numa-nodes=4", "from 8"),
        ("--topology-manager-policy", "restricted --runtime=process", "the process runtime"),
    ] {
        let problems = load("", &format!("{start}={rest}")).err().unwrap_or_default();
        assert!(problems.iter().any(|it| it.contains(expected)), "{rest}: {problems:?}");
    }
}
