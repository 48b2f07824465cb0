use podwright_core::id_set;

use super::*;
use crate::{TopologyConfig, checkpoint::Checkpoint, test_pods::pod};

/// Three nodes of 100 bytes, of which the first has 10 reserved and the last 40 in huge pages.
struct Machine(Memory, TopologyManager);

impl Machine {
    fn new() -> Self {
        let mut topology = Topology::uniform(1, 3, 1, 1, 100);
        for node in &mut topology.nodes {
            node.huge_pages.insert(2, if node.id == 2 { 20 } else { 0 });
        }
        let memory = Memory::new(&MemoryConfig { reserved: [(0, 10)].into() }, &topology);
        Self(memory, TopologyManager::new(TopologyConfig::default(), &topology))
    }

    /// The nodes of the last container.
    fn admit(&mut self, pod: &Pod) -> Option<String> {
        pod.all_containers().try_for_each(|it| self.0.allocate(pod, it, None, &self.1)).ok()?;
        let nodes = self.0.nodes(pod.uid(), &pod.all_containers().last()?.name)?;
        Some(id_set::format(&nodes.iter().collect()))
    }

    fn free(&self) -> Vec<u64> {
        self.0.machine_state().values().map(|node| node.memory_map[MEMORY].free).collect()
    }
}

#[test]
fn nodes_that_one_container_spans_are_shared_only_as_a_whole() {
    let machine = &mut Machine::new();
    let mut admit = |uid, size| machine.admit(&pod(uid, &[("app", 1.0, size)]));
    assert_eq!(admit("wide", 110).unwrap(), "0-1");
    assert_eq!(admit("small", 50).unwrap(), "2");
    assert_eq!(admit("follower", 20).unwrap(), "0-1");
    assert_eq!(admit("too-large", 65), None);
    assert_eq!(machine.free(), [0, 60, 10]);
    assert!(machine.0.release("wide") && machine.0.release("follower"));
    assert_eq!(machine.admit(&pod("late", &[("app", 1.0, 95)])).unwrap(), "1");
}

#[test]
fn huge_pages_and_memory_come_from_the_same_node() {
    let (machine, mut pod) = (&mut Machine::new(), pod("a", &[("app", 1.0, 10)]));
    let resources = pod.spec.as_mut().unwrap().containers[0].resources.as_mut().unwrap();
    let requests = resources.requests.as_mut().unwrap();
    requests.insert(resource_name(2), requests[MEMORY].clone());
    assert_eq!(machine.admit(&pod).unwrap(), "2");
    assert_eq!(machine.0.machine_state()[&2].number_of_assignments, 2);
    assert_eq!(
        [64 << 10, 2 << 20, 16 << 30].map(resource_name).join(" "),
        "hugepages-64Ki hugepages-2Mi hugepages-16Gi"
    );
}

#[test]
fn an_init_containers_memory_is_used_again_and_the_rest_freed() {
    let machine = &mut Machine::new();
    let pod = pod("a", &[("sidecar", 1.0, 10), ("init", 1.0, 80), ("app", 1.0, 30)]);
    assert_eq!(machine.admit(&pod).unwrap(), "0");
    machine.0.confirm(&pod);
    machine.0.release_ended(&pod, "init");
    assert_eq!(machine.free()[0], 0);
    machine.0.release_ended(&pod, "app");
    assert_eq!(machine.free()[0], 50);
    assert!(machine.0.has_ended(&pod, "init") && !machine.0.has_ended(&pod, "sidecar"));
}

#[test]
fn the_checkpoint_of_kubelet_1_34_is_read_and_written_byte_for_byte() {
    let written = include_str!("written-by-1.34.json").trim_end();
    let mut topology = Topology::uniform(1, 1, 2, 1, 25_273_532_416);
    topology.nodes[0].huge_pages = [(2 << 20, 0), (1 << 30, 0)].into();
    let mut memory = Memory::new(&MemoryConfig { reserved: [(0, 100 << 20)].into() }, &topology);
    memory.load(&MemoryCheckpoint::decode(written.as_bytes()).unwrap());
    assert_eq!(String::from_utf8(memory.checkpoint().encode()).unwrap(), written);
    assert!(MemoryCheckpoint::decode(written.replace("main", "mean").as_bytes()).is_err());
}
