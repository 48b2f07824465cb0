//! The whole manager on a fake clock, between a fake API server and a faulty runtime.

mod adoption;
mod allocators;
mod api;
mod bursts;
mod claims;
pub(crate) mod clock;
mod devices;
mod disruptions;
mod hooks;
mod housekeeping;
mod image_volumes;
mod invariants;
mod lifecycle;
mod log;
mod memory_requests;
mod metrics;
mod outages;
mod pinning;
mod probes;
mod pulls;
mod random;
mod resize;
mod restart_rules;
mod runtime;
mod runtime_classes;
mod runtime_state;
mod shutdown;
mod static_pods;
mod static_restarts;
mod stopping;
mod turnover;
mod user_namespaces;
mod volumes;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use api::Api;
use k8s_openapi::{
    api::core::v1::{ContainerStatus, Pod, PodSpec, PodStatus},
    jiff::Timestamp,
};
use pod_source::{Op, PodUpdate, Source};
use podwright_core::{
    duration::seconds,
    pod::{PodExt, items, text},
    status,
};
pub(crate) use runtime::SimRuntime;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    sync::mpsc,
    task::JoinHandle,
    time::{Instant, sleep},
};

use crate::{
    Config, PodManager, Report,
    runtime::{Exit, RunState},
    test_cluster::{self, TestCluster, test_pod},
    time::api_time,
};

struct Sim {
    runtime: Arc<SimRuntime>,
    api: Arc<Mutex<Api>>,
    cluster: Arc<TestCluster>,
    config: Config,
    wiring: Box<dyn Fn(PodManager) -> PodManager + Send + Sync>,
    sources: &'static [Source],
    began: Instant,
    agent: Option<JoinHandle<()>>,
    /// Those that the newest agent has taken on.
    managed: crate::Pods,
    shutdown: Option<crate::Shutdown>,
    _folder: TempDir,
}

impl Sim {
    fn new(seed: u64) -> Self {
        Self::with(seed, |_| {})
    }

    /// `set_up` comes before the first agent.
    fn with(seed: u64, set_up: impl FnOnce(&mut Self)) -> Self {
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let mut config = test_cluster::config();
        config.capacity.update(|node| node.allocatable.pods = 110);
        config.resolv_conf = None;
        config.cluster_dns = vec![[10, 96, 0, 10].into()];
        [config.root_dir, config.pod_logs_dir, config.container_logs_dir] =
            ["root", "logs", "links"].map(|name| folder.path().join(name));
        let (runtime, cluster) = (Arc::new(SimRuntime::new(seed)), TestCluster::default());
        cluster.node.put("", json!({}));
        cluster.services.put("", json!([]));
        clock::start();
        let mut sim = Self {
            runtime,
            api: Arc::default(),
            cluster: Arc::new(cluster),
            config,
            wiring: Box::new(|manager| manager),
            sources: &[Source::Api],
            began: Instant::now(),
            agent: None,
            managed: crate::Pods::default(),
            shutdown: None,
            _folder: folder,
        };
        set_up(&mut sim);
        sim.start_agent();
        sim
    }

    /// With one pod, `web`, that has had a second to start.
    async fn running(spec: Value) -> Self {
        let sim = Self::new(0);
        sim.create("web", spec);
        wait(1).await;
        sim
    }

    fn start_agent(&mut self) {
        self.start_unsynced_agent();
        self.api().sync();
    }

    fn start_unsynced_agent(&mut self) {
        let manager =
            PodManager::new(self.config.clone(), self.runtime.clone(), self.cluster.clone());
        let manager = (self.wiring)(manager);
        let ((watcher, updates), (reports, mut reported)) =
            (mpsc::channel(10_000), mpsc::channel(16));
        self.api().watcher = Some(watcher);
        self.managed = manager.pods();
        self.shutdown = Some(manager.shutdown());
        let (api, sources) = (self.api.clone(), self.sources);
        let write = async move {
            while let Some(report) = reported.recv().await {
                api.lock().unwrap().write(report);
            }
        };
        self.agent = Some(tokio::spawn(async move {
            tokio::join!(manager.run(updates, sources, reports), write);
        }));
    }

    async fn kill_agent(&mut self) {
        let agent = self.agent.take().unwrap();
        agent.abort();
        assert!(agent.await.unwrap_err().is_cancelled(), "the agent panicked");
        self.api().disconnect();
    }

    async fn restart_agent(&mut self) {
        self.kill_agent().await;
        self.start_agent();
    }

    /// Time passes only once a write of the dead agent has landed, as it would before `kill` returns.
    async fn kill_and(&mut self, meanwhile: impl FnOnce(&Self)) {
        self.kill_agent().await;
        wait_millis(1).await;
        meanwhile(self);
        self.start_agent();
    }

    fn api(&self) -> std::sync::MutexGuard<'_, Api> {
        self.api.lock().unwrap()
    }

    /// The labels `web` and `web#2` give pods of one name, which the runtime's journal tells apart.
    fn create(&self, label: &str, spec: Value) {
        let (mut pod, name) = (test_pod(spec), label.split('#').next().unwrap());
        (pod.metadata.name, pod.metadata.uid) = (Some(name.into()), Some(format!("uid-{label}")));
        let mut api = self.api();
        api.pods.insert(name.into(), pod.clone());
        api.announce(Op::Add, vec![pod]);
    }

    fn delete(&self, name: &str, grace: i64) {
        self.api().edit(name, |pod| {
            pod.metadata.deletion_timestamp = Some(api_time(clock::wall()));
            pod.metadata.deletion_grace_period_seconds = Some(grace);
        });
    }

    fn edit_spec(&self, name: &str, edit: impl FnOnce(&mut PodSpec)) {
        self.api().edit(name, |pod| edit(pod.spec.as_mut().unwrap()));
    }

    fn end(&self, label: &str, code: i32) {
        self.runtime.edit(|state| {
            state.processes.iter_mut().filter(|it| it.label == label).for_each(|it| it.end(code))
        });
    }

    fn crash(&self, label: &str) {
        self.end(label, 1);
    }

    /// The kernel has killed one of its processes, and it has ended with `code`.
    fn run_out_of_memory(&self, label: &str, code: i32) {
        let exit = Exit { code, reason: "OOMKilled".into(), ..Exit::default() };
        self.runtime.edit(|state| {
            let mut all = state.processes.iter_mut();
            all.rfind(|it| it.label == label).unwrap().run.state = RunState::Exited(exit);
        });
    }

    /// What a reboot does to a runtime that keeps its records.
    fn end_all_processes(&self) {
        self.runtime.edit(|state| {
            for process in state.processes.iter_mut().filter(|it| it.run.is_alive()) {
                process.end(255);
                if let RunState::Exited(exit) = &mut process.run.state {
                    exit.reason = Exit::LOST.into();
                }
            }
            state.sandboxes.iter_mut().for_each(|sandbox| sandbox.1.ready = false);
        });
    }

    fn set_passing(&self, commands: &[&str]) {
        self.runtime.state().passing = commands.iter().map(|command| command.to_string()).collect();
    }

    fn status(&self, name: &str) -> PodStatus {
        self.api().pods[name].status.clone().unwrap_or_default()
    }

    fn phase(&self, name: &str) -> String {
        self.status(name).phase.unwrap_or_default()
    }

    fn is_ready(&self, name: &str) -> bool {
        is_ready(&self.status(name))
    }

    fn container(&self, pod: &str, name: &str) -> ContainerStatus {
        status::containers(&self.status(pod)).find(|it| it.name == name).unwrap().clone()
    }

    fn waiting_reason(&self, pod: &str, name: &str) -> String {
        self.container(pod, name).state.and_then(|state| state.waiting?.reason).unwrap_or_default()
    }

    fn has_event(&self, event: &str) -> bool {
        self.api().events.iter().any(|it| it == event)
    }

    /// The runtime's journal entries that begin with `prefix`.
    fn journal(&self, prefix: &str) -> Vec<String> {
        let state = self.runtime.state();
        state.journal.iter().map(|it| it.1.clone()).filter(|it| it.starts_with(prefix)).collect()
    }

    fn instants(&self, entry: &str) -> Vec<Instant> {
        self.runtime.state().journal.iter().filter(|it| it.1 == entry).map(|it| it.0).collect()
    }

    /// The whole seconds since the beginning at which `entry` was noted.
    fn times(&self, entry: &str) -> Vec<u64> {
        self.instants(entry).into_iter().map(|time| (time - self.began).as_secs()).collect()
    }

    fn assert_nothing_left(&self) {
        let state = self.runtime.state();
        assert_eq!([state.sandboxes.len(), state.processes.len(), self.api().pods.len()], [0; 3]);
        assert!(state.cgroups.is_empty(), "{:?}", state.cgroups);
        let Config { pod_logs_dir, container_logs_dir, .. } = &self.config;
        for folder in [&self.config.pods_dir(), pod_logs_dir, container_logs_dir] {
            let left: Vec<_> = std::fs::read_dir(folder).into_iter().flatten().collect();
            assert!(left.is_empty(), "{left:?}");
        }
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.runtime.state().violations, [""; 0]);
        }
    }
}

/// What this thread logs at the default level.
struct Log {
    file: tempfile::NamedTempFile,
    _guard: tracing::subscriber::DefaultGuard,
}

impl Log {
    fn capture() -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        let logger = tracing_subscriber::fmt().with_max_level(tracing::Level::INFO);
        let logger = logger.with_writer(file.reopen().unwrap()).finish();
        Self { file, _guard: tracing::subscriber::set_default(logger) }
    }

    fn text(&self) -> String {
        std::fs::read_to_string(&self.file).unwrap()
    }

    fn count(&self, part: &str) -> usize {
        self.text().matches(part).count()
    }
}

fn is_ready(status: &PodStatus) -> bool {
    status::holds(status, "Ready")
}

/// Lets fake time pass.
async fn wait(count: i64) {
    sleep(seconds(count)).await;
}

async fn wait_millis(count: u64) {
    sleep(Duration::from_millis(count)).await;
}

/// A container that runs until it is asked to stop, with the fields of `more`.
fn container(name: &str, more: Value) -> Value {
    let mut container = json!({"name": name, "image": "present"});
    container.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    container
}

fn app() -> Value {
    container("app", json!({}))
}

/// The spec of a pod whose one container, `app`, has the fields of `more`.
fn app_with(more: Value) -> Value {
    json!({"containers": [container("app", more)]})
}

/// An `app` that ignores SIGTERM.
fn stubborn() -> Value {
    container("app", json!({"command": ["ignore-term"]}))
}

/// The spec of a pod whose containers do not restart.
fn one_shot(containers: &[Value]) -> Value {
    json!({"restartPolicy": "Never", "containers": containers})
}

/// The container, with these requests and the same limits.
fn asking(mut container: Value, amounts: Value) -> Value {
    container["resources"] = json!({"requests": amounts, "limits": amounts});
    container
}

fn exits(name: &str, code: i32, after: u32) -> Value {
    container(name, json!({"command": ["exit", code.to_string(), after.to_string()]}))
}

fn sidecar(name: &str, mut more: Value) -> Value {
    more["restartPolicy"] = "Always".into();
    container(name, more)
}

/// A probe every second, or a hook.
fn exec(command: &str) -> Value {
    json!({"exec": {"command": [command]}, "periodSeconds": 1})
}
