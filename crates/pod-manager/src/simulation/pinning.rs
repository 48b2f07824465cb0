//! Exclusive CPUs, with an agent that is killed, and checkpoints that are damaged.

use podwright_core::id_set;
use podwright_host::topology::Topology;

use super::{
    runtime_state::{Process, RESERVED, collides},
    *,
};
use crate::{
    resources::{
        Allocator, Allocators, Assigned, CpuConfig, MemoryConfig, Pinning, PinningConfig, Request,
        TopologyPolicy,
    },
    runtime::{Cpuset, Cpusets, LiveContainer, RuntimeError},
};

const CHECKPOINTS: [&str; 2] = ["cpu_manager_state", "memory_manager_state"];

#[crate::async_trait]
impl Cpusets for SimRuntime {
    async fn live_containers(&self) -> Result<Vec<LiveContainer>, RuntimeError> {
        let live = |Process { uid, run, .. }: &Process| {
            let (id, pod_uid, name) = (run.id.clone(), uid.clone(), run.name.clone());
            let is_running = run.is_alive();
            run.exit().is_none().then_some(LiveContainer { id, pod_uid, name, is_running })
        };
        self.call(|state| Ok(state.processes.iter().filter_map(live).collect())).await
    }

    async fn cpuset(&self, id: &str) -> Result<Cpuset, RuntimeError> {
        self.call(|state| Ok(state.process(id).map(|it| it.cpuset.clone()).unwrap_or_default()))
            .await
    }

    /// A container with the command `immovable` cannot be moved unless that is among the `passing`.
    async fn set_cpuset(&self, id: &str, to: &Cpuset) -> Result<(), RuntimeError> {
        self.call(|state| {
            let is_movable = state.passing.contains("immovable");
            let Some(Process { cpuset, command, .. }) = state.process(id) else { return Ok(()) };
            if *command == ["immovable"] && !is_movable {
                return Err("it is stuck".into());
            }
            if !to.cpus.is_empty() {
                cpuset.cpus.clone_from(&to.cpus);
            }
            if !to.memory_nodes.is_empty() {
                cpuset.memory_nodes.clone_from(&to.memory_nodes);
            }
            Ok(())
        })
        .await
    }
}

/// Two NUMA nodes of three CPUs.
fn config(is_static: bool) -> PinningConfig {
    let mut config = PinningConfig::default();
    config.machine = Topology::uniform(1, 2, 3, 1, 1 << 30);
    if is_static {
        config.cpus.insert(CpuConfig::default()).reserved = [RESERVED].into();
        config.memory = Some(MemoryConfig::default());
        config.topology.policy = TopologyPolicy::SingleNumaNode;
    }
    config
}

fn pinned(name: &str, cpus: u32, command: &[&str]) -> Value {
    let amounts = json!({"cpu": cpus.to_string(), "memory": "1Mi"});
    asking(container(name, json!({"command": command})), amounts)
}

impl Sim {
    fn pinning() -> Self {
        Self::with(0, |sim| {
            sim.config.capacity.update(|node| node.allocatable.cpu_millis = 5000);
            sim.config.pinning = Some(config(true));
        })
    }

    fn create_pinned(&self, name: &str, cpus: u32) {
        self.create(name, json!({"containers": [pinned("app", cpus, &[])]}));
    }

    /// Each running container's pod, CPUs and memory nodes.
    fn cpusets(&self) -> String {
        let show = |Process { label, cpuset, .. }: &Process| {
            let [cpus, nodes] = [&cpuset.cpus, &cpuset.memory_nodes].map(id_set::format);
            format!("{}={cpus}/{nodes}", label.trim_end_matches("/app"))
        };
        let state = self.runtime.state();
        let mut all =
            Vec::from_iter(state.processes.iter().filter(|it| it.run.is_alive()).map(show));
        all.sort();
        all.join(" ")
    }

    fn checkpoints(&self) -> [Value; 2] {
        let read = |name| std::fs::read(self.config.root_dir.join(name)).unwrap();
        CHECKPOINTS.map(|name| serde_json::from_slice(&read(name)).unwrap())
    }

    fn damage_checkpoints(&self) {
        for name in CHECKPOINTS {
            std::fs::write(self.config.root_dir.join(name), "{").unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn cpus_are_cleared_for_their_owner_and_shared_again_after_it() {
    let sim = Sim::pinning();
    sim.create("shared", json!({"containers": [app()]}));
    wait(1).await;
    assert_eq!(sim.cpusets(), "shared=0-5/");
    sim.create_pinned("a", 1);
    wait(1).await;
    sim.create_pinned("b", 2);
    wait(1).await;
    assert_eq!(sim.cpusets(), "a=1/0 b=3-4/1 shared=0,2,5/");

    // The first would fit across the nodes. The second is also more than is allocatable.
    sim.create_pinned("split", 2);
    sim.create_pinned("large", 3);
    wait(3).await;
    for name in ["split", "large"] {
        assert_eq!(sim.status(name).reason.unwrap(), "TopologyAffinityError");
    }
    sim.delete("b", 1);
    wait(2).await;
    assert_eq!(sim.cpusets(), "a=1/0 shared=0,2-5/");
    assert_eq!(sim.checkpoints()[0]["entries"], json!({"uid-a": {"app": "1"}}));
}

#[test]
fn what_is_pinned_is_reported_and_cannot_be_resized() {
    let pod = |cpu: &str, memory: &str| {
        test_pod(json!({"containers": [asking(app(), json!({"cpu": cpu, "memory": memory}))]}))
    };
    let pinning = Pinning::new(&config(true), "", Arc::new(SimRuntime::new(0)));
    let capacity = test_cluster::config().capacity;
    capacity.update(|node| node.allocatable.pods = 1);
    let allocators = Allocators::new(capacity).with_pinning(Some(pinning.clone()));
    let (whole, half) = (pod("1", "1Mi"), pod("500m", "1Mi"));
    let _share = allocators.reserve(&Request::new(&whole, &Default::default())).unwrap();
    let Assigned { cpus, memory, .. } = allocators.assigned(&whole, "app");
    let bytes = Vec::from_iter(memory.into_iter().map(|it| (it.bytes, it.numa_nodes)));
    assert_eq!((cpus, bytes), ([1].into(), vec![(1 << 20, [0].into())]));
    let Assigned { cpus, memory, .. } = allocators.allocatable();
    assert_eq!((id_set::format(&cpus).as_str(), memory.len()), ("1-5", 2));

    let why =
        |from, to| pinning.check_resize(from, &to).err().map(|it| it.message).unwrap_or_default();
    assert!(why(&whole, half.clone()).contains("CPU Manager"));
    assert!(why(&half, whole.clone()).contains("CPU Manager"));
    assert!(why(&half, pod("500m", "2Mi")).contains("Memory Manager"));
    assert_eq!(why(&half, pod("600m", "1Mi")), "");
}

#[tokio::test(start_paused = true)]
async fn the_owner_waits_for_a_container_that_cannot_be_moved() {
    let (sim, log) = (Sim::pinning(), Log::capture());
    sim.create("stuck", app_with(json!({"command": ["immovable"]})));
    wait(1).await;
    sim.create_pinned("a", 1);
    sim.create("other", json!({"containers": [app()]}));
    wait(30).await;
    assert_eq!(sim.cpusets(), "other=0,2-5/ stuck=0-5/");
    assert!(log.count("FailedPinning") > 0 && log.count("uid-stuck") > 0, "{}", log.text());
    sim.set_passing(&["immovable"]);
    wait(70).await;
    assert_eq!(sim.cpusets(), "a=1/0 other=0,2-5/ stuck=0,2-5/");
}

#[tokio::test(start_paused = true)]
async fn the_owner_waits_for_a_start_that_an_earlier_agent_began() {
    let mut sim = Sim::pinning();
    sim.create("slow", json!({"containers": [app()]}));
    wait(1).await;
    sim.kill_agent().await;
    let set = |sim: &Sim, to| sim.runtime.edit(|state| state.processes[0].run.state = to);
    set(&sim, RunState::Created);
    // So that no worker takes it up.
    sim.runtime.state().hanging.insert("uid-slow".into());
    sim.create_pinned("a", 1);
    sim.start_agent();
    wait(3).await;
    assert_eq!(sim.cpusets(), "");
    set(&sim, RunState::Running);
    wait(1).await;
    assert_eq!(sim.cpusets(), "a=1/0 slow=0,2-5/");
}

#[tokio::test(start_paused = true)]
async fn a_changed_policy_moves_the_running_containers() {
    let mut sim = Sim::new(0);
    sim.create("shared", json!({"containers": [app()]}));
    sim.create_pinned("a", 1);
    wait(1).await;
    assert_eq!(sim.cpusets(), "a=/ shared=/");
    for (is_static, expected) in
        [(true, "a=1/0 shared=0,2-5/"), (false, "a=0-5/0-1 shared=0-5/0-1")]
    {
        sim.config.pinning = Some(config(is_static));
        sim.restart_agent().await;
        wait(1).await;
        assert_eq!(sim.cpusets(), expected);
        assert_eq!(PinningConfig::is_left_over(&sim.config.root_dir), is_static);
    }
    sim.config.pinning = Some(config(true));
    sim.restart_agent().await;
    wait(1).await;
    assert_eq!(sim.cpusets(), "a=1/0 shared=0,2-5/0-1");
    assert_eq!(sim.journal("start").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_pod_keeps_its_cpus_with_a_damaged_checkpoint_and_a_source_that_is_late() {
    let mut sim = Sim::pinning();
    sim.create_pinned("a", 2);
    wait(1).await;
    sim.create_pinned("b", 1);
    wait(1).await;
    sim.delete("a", 1);
    wait(2).await;
    let before = sim.checkpoints();
    sim.kill_agent().await;
    sim.damage_checkpoints();
    sim.start_unsynced_agent();
    wait(100).await;
    assert_eq!(sim.cpusets(), "b=3/1");
    sim.api().sync();
    wait(1).await;
    assert_eq!((sim.cpusets().as_str(), sim.checkpoints()), ("b=3/1", before));
}

/// A call to the runtime takes 10 ms, with its effect halfway.
#[tokio::test(start_paused = true)]
async fn no_cpu_is_shared_or_leaked_whenever_the_agent_is_killed() {
    for (millis, damages) in (0..60).flat_map(|step| [(step * 5 + 2, false), (step * 5 + 2, true)])
    {
        println!("killed after {millis} ms; damaged: {damages}");
        let mut sim = Sim::pinning();
        sim.create("shared", json!({"containers": [app()]}));
        sim.create("old", json!({"containers": [pinned("app", 3, &["ignore-term"])]}));
        wait(1).await;
        sim.api().remove("old");
        wait_millis(1).await;
        let init = [pinned("init", 3, &["exit", "0", "0"])];
        sim.create("new", json!({"initContainers": init, "containers": [pinned("app", 3, &[])]}));
        sim.create("late", json!({"containers": [app()]}));
        wait_millis(millis).await;
        sim.kill_agent().await;
        if damages {
            sim.damage_checkpoints();
        }
        sim.start_agent();
        wait(60).await;
        assert_eq!(sim.cpusets(), "late=0-2/ new=3-5/1 shared=0-2/");
        sim.delete("new", 1);
        wait(3).await;
        assert_eq!(sim.cpusets(), "late=0-5/ shared=0-5/");
        assert_eq!(sim.checkpoints().map(|it| it.get("entries").cloned()), [None, None]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_cpu_is_shared_or_leaked_on_a_runtime_that_fails() {
    for seed in 0..30 {
        println!("seed {seed}");
        let (mut sim, mut rng) = (Sim::pinning(), fastrand::Rng::with_seed(seed));
        sim.runtime.state().failure_rate = rng.u8(..10);
        for step in 0..25 {
            let names = Vec::from_iter(sim.api().pods.keys().cloned());
            match (rng.u8(..7), rng.choice(names)) {
                (0 | 1, _) => sim.create_pinned(&format!("pinned-{step}"), rng.u32(1..=2)),
                (2, _) => sim.create(&format!("shared-{step}"), json!({"containers": [app()]})),
                (3 | 4, Some(name)) => sim.delete(&name, 1),
                (5, Some(name)) => sim.crash(&format!("{name}/app")),
                _ => sim.restart_agent().await,
            }
            wait_millis(rng.choice([3, 20, 60, 3000]).unwrap() + rng.u64(..20)).await;
        }
        sim.runtime.state().failure_rate = 0;
        wait(400).await;
        let ids = Vec::from_iter(sim.runtime.state().processes.iter().map(|it| it.run.id.clone()));
        assert!(!ids.iter().any(|id| collides(&sim.runtime.state(), id)), "{}", sim.cpusets());
        let names = Vec::from_iter(sim.api().pods.keys().cloned());
        names.iter().for_each(|name| sim.delete(name, 1));
        wait(60).await;
        assert_eq!(sim.checkpoints().map(|it| it.get("entries").cloned()), [None, None]);
    }
}
