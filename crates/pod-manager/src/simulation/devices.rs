//! Device plugins in memory, beside an agent that is killed at every step.

use std::{collections::BTreeSet, convert::Infallible, fs, future::pending, path::PathBuf};

use async_trait::async_trait;
use podwright_plugins::device::{
    ContainerAllocateResponse, Device, DevicePlugin, Error, HEALTHY, Listing, Observer,
};

use super::*;
use crate::resources::devices::Devices;

const GPU: &str = "example.com/gpu";
const HUNG: &str = "example.com/hung";
/// As long as half a call to the runtime or to a plugin.
const TICK_MILLIS: u64 = 5;

#[derive(Default)]
struct Plugin {
    hangs: bool,
    calls: Mutex<Vec<&'static str>>,
}

impl Plugin {
    async fn call(&self, method: &'static str) {
        self.calls.lock().unwrap().push(method);
        if self.hangs {
            pending::<()>().await;
        }
        wait_millis(2 * TICK_MILLIS).await;
    }
}

#[async_trait]
impl DevicePlugin for Plugin {
    /// Prefers others each time, so that devices which are chosen again are noticed.
    async fn preferred_allocation(
        &self,
        mut available: Vec<String>,
        _: Vec<String>,
        _: usize,
    ) -> Result<Vec<String>, Error> {
        self.call("prefer").await;
        let turn = self.calls.lock().unwrap().len() % available.len();
        available.rotate_left(turn);
        Ok(available)
    }

    async fn allocate(&self, _: Vec<String>) -> Result<ContainerAllocateResponse, Error> {
        self.call("allocate").await;
        Ok(ContainerAllocateResponse::default())
    }

    fn wants_pre_start(&self) -> bool {
        true
    }

    async fn pre_start(&self, _: Vec<String>) -> Result<(), Error> {
        self.call("pre-start").await;
        Ok(())
    }
}

struct Node {
    sim: Sim,
    devices: Devices,
    background: JoinHandle<Infallible>,
    plugin: Arc<Plugin>,
}

impl Node {
    async fn new() -> Self {
        let mut sim = Sim::new(0);
        sim.kill_agent().await;
        fs::create_dir_all(&sim.config.root_dir).unwrap();
        let (devices, background) = Self::start(&mut sim);
        let node = Self { sim, devices, background, plugin: Arc::default() };
        node.register(GPU, &node.plugin);
        node
    }

    fn start(sim: &mut Sim) -> (Devices, JoinHandle<Infallible>) {
        let root_dir = &sim.config.root_dir;
        let devices = Devices::open(root_dir, root_dir, sim.config.capacity.clone());
        let allocator = devices.clone();
        sim.wiring = Box::new(move |manager| manager.with_allocator(allocator.clone()));
        sim.start_agent();
        (devices.clone(), tokio::spawn(devices.run()))
    }

    async fn kill(&mut self) {
        self.sim.kill_agent().await;
        self.background.abort();
        // The clock stands still until a write that was under way has ended.
        wait_millis(1).await;
    }

    /// The plugin has yet to register with the new agent.
    async fn restart(&mut self, meanwhile: impl FnOnce(&Self)) {
        self.kill().await;
        meanwhile(self);
        (self.devices, self.background) = Self::start(&mut self.sim);
    }

    fn register(&self, resource: &str, plugin: &Arc<Plugin>) {
        let device = |id: &str| Device { id: id.into(), health: HEALTHY.into(), topology: None };
        let listing =
            Listing { plugin: plugin.clone(), devices: ["a", "b", "c"].map(device).into() };
        self.devices.changed(resource, Some(&listing));
    }

    fn checkpoint(&self) -> PathBuf {
        self.sim.config.root_dir.join("kubelet_internal_checkpoint")
    }

    fn create(&self, name: &str, resource: &str, count: u32) {
        self.sim.create(name, json!({"containers": [with_devices(app(), resource, count)]}));
    }

    /// No two running containers have one device, and all runs of a container have the same ones.
    fn check(&self) {
        let (state, mut in_use, mut first) =
            (self.sim.runtime.state(), BTreeSet::new(), BTreeMap::new());
        for process in &state.processes {
            let record: Value = serde_json::from_str(process.devices.as_ref().unwrap()).unwrap();
            let ids: Vec<String> =
                serde_json::from_value(record[0]["DeviceIDs"]["-1"].clone()).unwrap();
            let earlier = first.entry(&process.label).or_insert(ids.clone());
            assert_eq!(*earlier, ids, "{}", process.label);
            for id in ids.into_iter().filter(|_| process.run.is_alive()) {
                assert!(in_use.insert(id), "{} shares a device", process.label);
            }
        }
    }

    /// Changes with each step that the agent takes.
    fn progress(&self) -> [usize; 4] {
        let (state, calls) = (self.sim.runtime.state(), self.plugin.calls.lock().unwrap().len());
        let stored = fs::metadata(self.checkpoint()).map_or(0, |it| it.len() as usize);
        [state.journal.len() + state.processes.len(), calls, self.sim.api().writes.len(), stored]
    }
}

fn with_devices(container: Value, resource: &str, count: u32) -> Value {
    asking(container, json!({resource: count.to_string()}))
}

/// What happens, and what is then waited for.
type Act = (fn(&Node), fn(&Sim) -> bool);

const HISTORY: &[Act] = &[
    (
        |node| {
            let spec = json!({
                "initContainers": [with_devices(exits("init", 0, 0), GPU, 1)],
                "containers": [with_devices(stubborn(), GPU, 2)],
                "terminationGracePeriodSeconds": 1,
            });
            node.sim.create("first", spec);
            node.create("other", GPU, 1);
        },
        |sim| sim.is_ready("first") && sim.is_ready("other"),
    ),
    (|node| node.sim.crash("first/app"), |sim| sim.journal("start first/app").len() == 2),
    (
        |node| {
            node.sim.api().remove("first");
            node.create("heir", GPU, 2);
        },
        |sim| sim.is_ready("heir"),
    ),
    (
        |node| ["other", "heir"].into_iter().for_each(|name| node.sim.delete(name, 1)),
        |sim| sim.api().pods.is_empty(),
    ),
    // It starts only if no device has leaked.
    (|node| node.create("last", GPU, 3), |sim| sim.is_ready("last")),
];

/// Returns the ticks at which something happened.
async fn play(kill_at: u32, damages: bool) -> Vec<u32> {
    let (mut node, mut tick, mut steps) = (Node::new().await, 0, Vec::new());
    // The scheduler sends no pod before the Node shows the devices.
    wait_millis(100).await;
    for (act, is_over) in HISTORY {
        act(&node);
        while !is_over(&node.sim) {
            let before = node.progress();
            tick += 1;
            assert!(tick < 4000, "stuck: {:?}", node.sim.api().events);
            if tick == kill_at {
                node.restart(|node| drop(damages.then(|| fs::write(node.checkpoint(), "{")))).await;
            } else if tick == kill_at.saturating_add(10) {
                node.register(GPU, &node.plugin);
            }
            wait_millis(TICK_MILLIS).await;
            node.check();
            steps.extend((node.progress() != before).then_some(tick));
        }
    }
    node.kill().await;
    steps
}

#[tokio::test(start_paused = true)]
async fn no_device_is_shared_changed_or_leaked_whenever_the_agent_is_killed() {
    let steps = play(u32::MAX, false).await;
    assert!(steps.len() > 30, "{steps:?}");
    for tick in BTreeSet::from_iter(steps.into_iter().flat_map(|tick| [tick, tick + 1])) {
        for damages in [false, true] {
            let played = tokio::spawn(play(tick, damages)).await;
            assert!(played.is_ok(), "killed at tick {tick}, with a damaged checkpoint: {damages}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn pods_wait_for_a_plugin_that_is_late_after_a_reboot() {
    let mut node = Node::new().await;
    node.create("old", GPU, 2);
    wait(1).await;
    node.restart(|node| node.sim.end_all_processes()).await;
    node.create("new", GPU, 1);
    wait(1000).await;
    assert_eq!(node.sim.journal("start"), ["start old/app"]);
    assert!(node.sim.has_event("old WaitingForDevices"));
    assert!(node.sim.has_event("new WaitingForDevices"));

    node.register(GPU, &node.plugin);
    wait(1).await;
    assert!(node.sim.is_ready("old") && node.sim.is_ready("new"));
    node.check();
    let calls = node.plugin.calls.lock().unwrap();
    let count = |method| calls.iter().filter(|it| **it == method).count();
    assert_eq!([count("allocate"), count("pre-start")], [2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_plugin_that_hangs_holds_up_only_its_own_pods_and_not_their_deletion() {
    let node = Node::new().await;
    node.register(HUNG, &Arc::new(Plugin { hangs: true, ..Plugin::default() }));
    let both = [with_devices(app(), GPU, 1), with_devices(container("second", json!({})), HUNG, 1)];
    node.sim.create("stuck", json!({"containers": both}));
    wait(10).await;
    node.create("free", GPU, 2);
    wait(1).await;
    assert!(node.sim.is_ready("free"));
    assert_eq!(node.sim.phase("stuck"), "Pending");
    assert!(node.sim.has_event("stuck WaitingForDevices"));

    ["stuck", "free"].into_iter().for_each(|name| node.sim.delete(name, 1));
    wait(1).await;
    node.sim.assert_nothing_left();
    let stored: Value = serde_json::from_slice(&fs::read(node.checkpoint()).unwrap()).unwrap();
    assert_eq!(stored["Data"]["PodDeviceEntries"], Value::Null);
}

#[tokio::test(start_paused = true)]
async fn an_agent_without_plugins_restarts_no_container_that_had_a_device() {
    let mut node = Node::new().await;
    let seats = json!({"status": {"allocatable": {"example.com/seat": "1"}}});
    node.sim.cluster.node.put("", seats);
    node.create("gpu", GPU, 1);
    node.create("seat", "example.com/seat", 1);
    wait(5).await;
    node.kill().await;
    let folder = node.sim.config.root_dir.join("device-plugins");
    fs::create_dir(&folder).unwrap();
    fs::rename(node.checkpoint(), folder.join("kubelet_internal_checkpoint")).unwrap();

    let sim = &mut node.sim;
    sim.config.capacity.update(|node| node.devices = None);
    sim.wiring = Box::new(|manager| manager);
    sim.start_agent();
    wait(5).await;
    assert!(sim.is_ready("gpu"));
    ["gpu/app", "seat/app"].into_iter().for_each(|label| sim.crash(label));
    wait(60).await;
    assert_eq!(["start gpu", "start seat"].map(|it| sim.journal(it).len()), [1, 2]);
    assert_eq!(sim.waiting_reason("gpu", "app"), crate::runtime::Refusal::REASON);
}
