//! The allocator with plugins in memory, on the paused clock.

mod checkpoint;
mod properties;

use std::{collections::BTreeSet, sync::Mutex, time::Duration};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Node;
use podwright_core::{id_set::IdSet, sync::lock};
use podwright_host::topology::Topology;
use podwright_plugins::device::{self as api, ContainerAllocateResponse, DevicePlugin};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::*;
use crate::{
    Allocatable, Allocators, DeviceCount, TopologyConfig, TopologyPolicy, Warning,
    topology::TopologyManager,
};

const GPU: &str = "example.com/gpu";

/// Answers a preference with the highest IDs, and with nonsense.
#[derive(Default)]
struct Plugin {
    calls: Mutex<Vec<String>>,
}

#[async_trait]
impl DevicePlugin for Plugin {
    async fn preferred_allocation(
        &self,
        mut available: Vec<String>,
        required: Vec<String>,
        count: usize,
    ) -> Result<Vec<String>, api::Error> {
        lock(&self.calls).push(format!(
            "{count} of {} with {}",
            available.concat(),
            required.concat()
        ));
        available.push("nonsense".into());
        available.reverse();
        Ok(available)
    }

    async fn allocate(&self, ids: Vec<String>) -> Result<ContainerAllocateResponse, api::Error> {
        let envs = [("GPUS".into(), ids.concat())].into();
        Ok(ContainerAllocateResponse { envs, ..Default::default() })
    }

    fn wants_pre_start(&self) -> bool {
        false
    }

    async fn pre_start(&self, _: Vec<String>) -> Result<(), api::Error> {
        Ok(())
    }
}

struct Fixture {
    folder: TempDir,
    capacity: Capacity,
    devices: Devices,
    plugin: Arc<Plugin>,
    last_id: u64,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let capacity = Capacity::new(Allocatable::default(), Allocatable::default());
        let mut devices = Devices::open(folder.path(), folder.path(), capacity.clone());
        devices.reconcile(&[]);
        Self { folder, capacity, devices, plugin: Arc::default(), last_id: 0 }
    }

    /// With devices such as `a0`, whose digits are their NUMA nodes.
    fn with(devices: &str) -> Self {
        let fixture = Self::new();
        fixture.list(devices);
        fixture
    }

    /// A device is unhealthy if `!` follows its ID.
    fn list(&self, devices: &str) {
        let device = |word: &str| {
            let nodes = nodes_of(word).into_iter().map(|id| api::NumaNode { id: id.into() });
            api::Device {
                id: word.trim_end_matches('!').into(),
                health: if word.ends_with('!') { "Unhealthy" } else { api::HEALTHY }.into(),
                topology: Some(api::TopologyInfo { nodes: nodes.collect() }),
            }
        };
        let devices = devices.split_whitespace().map(device).collect();
        self.devices.changed(GPU, Some(&Listing { plugin: self.plugin.clone(), devices }));
    }

    fn restart(&mut self, found: &[FoundPod]) {
        self.devices = Devices::open(self.folder.path(), self.folder.path(), self.capacity.clone());
        self.devices.reconcile(found);
    }

    fn next_id(&mut self) -> ReservationId {
        self.last_id += 1;
        ReservationId(self.last_id)
    }

    fn admit(&mut self, pod: &Pod, nodes: Option<&IdSet>) -> Result<ReservationId, Rejection> {
        let (id, hint) = (self.next_id(), nodes.map(|it| it.iter().copied().collect::<NumaMask>()));
        self.devices.check(&Request::new(pod, &Node::default()))?;
        self.devices.reserve(id, pod);
        let mut containers = pod.all_containers();
        let verdict = containers.try_for_each(|it| self.devices.allocate(pod, it, hint));
        verdict.map(|()| id).inspect_err(|_| self.devices.release(id))
    }

    /// On a machine with two NUMA nodes.
    fn admit_on_one_node(&mut self, pod: &Pod) -> Result<(), Rejection> {
        let config =
            TopologyConfig { policy: TopologyPolicy::SingleNumaNode, ..Default::default() };
        let manager = TopologyManager::new(config, &Topology::uniform(2, 2, 1, 1, 1));
        let id = self.next_id();
        self.devices.reserve(id, pod);
        let mut allocators: [Box<dyn Allocator>; 1] = [Box::new(self.devices.clone())];
        manager.allocate(&mut allocators, pod).inspect_err(|_| self.devices.release(id))
    }

    fn restore(&mut self, pod: &Pod) {
        let id = self.next_id();
        self.devices.restore(id, pod);
    }

    /// The error is the first warning of a step that does not end.
    async fn step(&mut self, pod: &Pod, step: Step<'_>) -> Result<(), String> {
        let (warnings, mut warned) = Warnings::channel();
        let Some(task) = self.devices.task(pod, step, &warnings) else { return Ok(()) };
        match timeout(Duration::from_secs(10), task).await {
            Ok(result) => result.map_err(|warning| warning.to_string()),
            Err(_) => Err(warned.try_recv().unwrap().to_string()),
        }
    }

    async fn start(&mut self, pod: &Pod) -> ReservationId {
        let id = self.admit(pod, None).unwrap();
        self.step(pod, Step::Prepare).await.unwrap();
        id
    }

    /// The devices of each container.
    fn held(&self, pod: &Pod) -> Vec<BTreeSet<String>> {
        let of = |container: &Container| {
            let mut assigned = Assigned::default();
            self.devices.assigned(pod, &container.name, &mut assigned);
            assigned.devices.into_iter().map(|device| device.id).collect()
        };
        pod.all_containers().map(of).collect()
    }

    fn shown(&self, pod: &Pod) -> String {
        Vec::from_iter(self.held(pod).into_iter().map(String::from_iter)).join(" ")
    }

    fn count(&self) -> (usize, usize) {
        let DeviceCount { all, healthy } = self.capacity.borrow().devices.as_ref().unwrap()[GPU];
        (all, healthy)
    }
}

fn nodes_of(id: &str) -> IdSet {
    id.chars().filter_map(|c| c.to_digit(10)).collect()
}

/// With containers such as `i2 s1 c1`: an init container, a sidecar and a regular one, with how many
/// devices each asks for. They are named by their places.
fn pod(uid: &str, containers: &str) -> Pod {
    let (mut init, mut regular) = (Vec::<Value>::new(), Vec::new());
    for (place, word) in containers.split(' ').enumerate() {
        let (role, count) = word.split_at(1);
        if role == "c" { &mut regular } else { &mut init }.push(json!({
            "name": place.to_string(),
            "restartPolicy": (role == "s").then_some("Always"),
            "resources": {"limits": {GPU: count}},
        }));
    }
    let metadata = json!({"uid": uid, "name": uid, "namespace": "ns"});
    let spec = json!({"initContainers": init, "containers": regular});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_init_container_passes_its_devices_on_and_a_sidecar_keeps_them() {
    let (mut node, pod) = (Fixture::with("a b c d e"), pod("p", "i2 s1 i2 c1 c2"));
    node.start(&pod).await;
    assert_eq!(node.shown(&pod), "de d ce c be");
    assert_eq!(
        *lock(&node.plugin.calls),
        ["2 of abcde with ", "2 of abce with e", "2 of abe with e"]
    );
}

#[tokio::test(start_paused = true)]
async fn the_first_of_a_burst_of_pods_has_the_choice_of_all_devices() {
    let (mut node, pods) = (Fixture::with("a b c d"), ["p", "q"].map(|uid| pod(uid, "c2")));
    pods.iter().for_each(|pod| assert!(node.admit(pod, None).is_ok()));
    for pod in &pods {
        node.step(pod, Step::Prepare).await.unwrap();
    }
    assert_eq!(pods.map(|pod| node.shown(&pod)), ["cd", "ab"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_was_deleted_by_force_keeps_its_device_until_it_has_stopped() {
    let (mut node, old, new) = (Fixture::with("a"), pod("old", "c1"), pod("new", "c1"));
    let id = node.start(&old).await;
    assert_eq!(node.admit(&new, None).unwrap_err().reason, "UnexpectedAdmissionError");
    node.devices.release(id);
    node.admit(&new, None).unwrap();
    let waiting = node.step(&new, Step::Prepare).await.unwrap_err();
    assert_eq!(waiting, "Waiting for example.com/gpu: the pod ns/old still has the devices");
    node.step(&old, Step::Release).await.unwrap();
    node.step(&new, Step::Prepare).await.unwrap();
    assert_eq!(node.shown(&new), "a");
}

#[tokio::test(start_paused = true)]
async fn the_capacity_follows_the_plugin_and_goes_five_minutes_after_it() {
    let mut node = Fixture::with("a b! c");
    tokio::spawn(node.devices.clone().run());
    assert_eq!(node.count(), (3, 2));
    node.devices.changed(GPU, None);
    sleep(store::GRACE - Duration::from_secs(1)).await;
    assert_eq!(node.count(), (3, 0));
    sleep(Duration::from_secs(2)).await;
    assert_eq!(node.count(), (0, 0));

    let pod = pod("p", "c1");
    assert!(node.step(&pod, Step::Admit).await.unwrap_err().contains("yet to register"));
    node.list("a");
    node.step(&pod, Step::Admit).await.unwrap();
    assert_eq!(node.count(), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_device_that_fails_before_it_is_allocated_is_replaced_or_waited_for() {
    let (mut node, pod) = (Fixture::with("a b"), pod("p", "c1"));
    node.admit(&pod, None).unwrap();
    node.list("a! b!");
    assert!(node.step(&pod, Step::Prepare).await.unwrap_err().contains("too few devices"));
    node.list("a b!");
    node.step(&pod, Step::Prepare).await.unwrap();
    assert_eq!(node.shown(&pod), "a");

    node.list("a! b");
    node.step(&pod, Step::Create("0")).await.unwrap();
    node.list("b");
    assert!(node.step(&pod, Step::Create("0")).await.unwrap_err().contains("no longer lists"));
}

#[tokio::test(start_paused = true)]
async fn the_supply_names_what_is_free_and_what_an_init_container_passes_on() {
    let (mut node, pod) = (Fixture::with("a0 b0! c1 d1 e"), pod("p", "i1 c2"));
    node.start(&self::pod("other", "c1")).await;
    let (id, hint) = (node.next_id(), NumaMask::of(1));
    node.devices.reserve(id, &pod);
    assert_eq!(node.devices.supplies(&pod, None)[0].wanted, 2);
    node.devices.allocate(&pod, &pod.init_containers()[0], Some(hint)).unwrap();
    let [supply] = &node.devices.supplies(&pod, pod.spec().containers.first())[..] else {
        panic!("one resource");
    };
    assert_eq!((supply.wanted, &supply.required), (2, &vec![[1].into()]));
    assert_eq!(
        Vec::from_iter(supply.devices.iter().map(|it| it.1)),
        [true, false, true, true, false]
    );

    node.list("a b");
    assert_eq!(node.devices.supplies(&pod, None), []);
}

#[tokio::test(start_paused = true)]
async fn the_topology_manager_keeps_a_containers_devices_on_one_node() {
    // The plugin prefers the last ones, which are on different nodes.
    let (mut node, pod) = (Fixture::with("a1 b0 c1 d0"), pod("p", "c2"));
    let rejection = node.admit_on_one_node(&self::pod("wide", "c3")).unwrap_err();
    assert_eq!(rejection.reason, "TopologyAffinityError");
    node.admit_on_one_node(&pod).unwrap();
    node.step(&pod, Step::Prepare).await.unwrap();
    assert_eq!(node.shown(&pod), "b0d0");
}

#[tokio::test(start_paused = true)]
async fn a_plugin_that_leaves_during_admission_causes_no_topology_error() {
    let (mut node, pod) = (Fixture::with("a0 b1"), pod("p", "c1"));
    node.devices.changed(GPU, None);
    node.admit_on_one_node(&pod).unwrap();
    assert!(node.step(&pod, Step::Prepare).await.unwrap_err().contains("yet to register"));
    node.list("a0 b1");
    node.step(&pod, Step::Prepare).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_pod_is_told_when_the_health_of_its_device_changes() {
    let (mut node, pod) = (Fixture::with("a"), pod("p", "c1"));
    node.start(&pod).await;
    let allocators = Allocators::new(node.capacity.clone()).with(node.devices.clone());
    let mut changes = allocators.health_changes(&pod).pop().unwrap();
    for (listed, is_healthy) in [(Some("a!"), Some(false)), (Some("a"), Some(true)), (None, None)] {
        changes.mark_unchanged();
        listed.map_or_else(|| node.devices.changed(GPU, None), |it| node.list(it));
        assert!(changes.has_changed().unwrap());
        assert_eq!(allocators.assigned(&pod, "0").devices[0].is_healthy, is_healthy);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_waits_for_a_plugin_still_hears_of_another_allocators_error() {
    struct Failing;
    impl Allocator for Failing {
        fn check(&self, _: &Request) -> Result<Amounts, Rejection> {
            Ok(Amounts::new())
        }
        fn reserve(&mut self, _: ReservationId, _: &Pod) {}
        fn release(&mut self, _: ReservationId) {}
        fn task(&mut self, _: &Pod, _: Step<'_>, _: &Warnings) -> Option<Task> {
            Some(async { Err(Warning::new("Broken", "the disk is full")) }.boxed())
        }
    }
    let (node, pod) = (Fixture::with("a"), pod("p", "c1"));
    node.devices.changed(GPU, None);
    let allocators =
        Allocators::new(node.capacity.clone()).with(node.devices.clone()).with(Failing);
    let (warnings, mut warned) = Warnings::channel();
    let mut run = allocators.run(&pod, Step::Admit, &warnings).boxed();
    assert!(timeout(Duration::from_secs(1), &mut run).await.is_err());
    assert_eq!(warned.try_recv().unwrap().reason, "Broken");
    node.list("a");
    assert_eq!(run.await.unwrap_err().reason, "Broken");
}

#[test]
fn only_cdi_names_that_come_with_device_files_are_optional() {
    let mut spec = ContainerSpec {
        container: Container::default(),
        sandbox_id: String::new(),
        attempt: 0,
        crash_streak: 0,
        round: Default::default(),
        image: Default::default(),
        security: Default::default(),
        command: Vec::new(),
        args: Vec::new(),
        env: Vec::new(),
        mounts: Vec::new(),
        log_path: Default::default(),
        termination_log: None,
        target: None,
        allocation: Default::default(),
    };
    for (name, devices) in [("a.io/both=0", vec![Default::default()]), ("a.io/only=0", vec![])] {
        let cdi_devices = vec![api::CdiDevice { name: name.into() }];
        let response = ContainerAllocateResponse { devices, cdi_devices, ..Default::default() };
        container::apply(&response, &mut spec);
    }
    assert_eq!(spec.allocation.cdi_devices, ["a.io/both=0", "a.io/only=0"]);
    assert_eq!(spec.allocation.optional_cdi_devices, ["a.io/both=0"]);
}
