//! Embeds pod-manager with a runtime of its own, whose "containers" are timers: the command
//! `[SECONDS, CODE]` runs for that long and exits with that code. The manager brings the rest, such
//! as init containers, restarts and statuses.
//!
//! Run it with `cargo run -p pod-manager --example own_runtime`. Timers end with the program. A
//! real runtime's containers outlive it, and `pod_manager::runtime::contract` tests such a one.

use std::{collections::HashMap, error::Error, sync::Arc, time::Duration};

use pod_manager::{
    Allocatable, Config, LocalCluster, PodManager, Report, async_trait,
    k8s_openapi::{
        api::core::v1::{Node, Pod},
        jiff::Timestamp,
    },
    runtime::{
        ContainerSpec, Credentials, ExecOutput, Exit, FoundPod, Image, Observed, Part, Run,
        RunState, Runtime, RuntimeError, RuntimeStatus, Sandbox, SandboxSpec, Source,
    },
};
use pod_source::{Op, PodUpdate};
use serde_json::json;
use tokio::sync::{mpsc, watch};

type Result<T = ()> = std::result::Result<T, RuntimeError>;

#[derive(Clone, Default)]
struct Timers(watch::Sender<State>);

#[derive(Default)]
struct State {
    pods: HashMap<String, Observed>,
    /// How long each created container is to run, and its exit code.
    programs: HashMap<String, (Duration, i32)>,
}

impl Timers {
    fn each_pod(&self, change: impl FnMut(&mut Observed)) {
        self.0.send_modify(|state| state.pods.values_mut().for_each(change));
    }

    fn each_run(&self, mut change: impl FnMut(&mut Run)) {
        self.each_pod(|pod| pod.runs.iter_mut().for_each(&mut change));
    }

    fn end(&self, code: i32, is_meant: impl Fn(&Run) -> bool) {
        let mut exit = Exit::default();
        (exit.code, exit.finished_at) = (code, Some(Timestamp::now()));
        self.each_run(|run| {
            if is_meant(run) && run.state == RunState::Running {
                run.state = RunState::Exited(exit.clone());
            }
        });
    }
}

fn uid(sandbox: &SandboxSpec) -> String {
    sandbox.pod.metadata.uid.clone().unwrap_or_default()
}

#[async_trait]
impl Runtime for Timers {
    async fn status(&self) -> Result<RuntimeStatus> {
        Ok(RuntimeStatus { name: "timers".into(), ..Default::default() })
    }

    /// The manager only needs it to find what an earlier program left, and none leaves anything.
    async fn inventory(&self) -> Result<Vec<FoundPod>> {
        Ok(Vec::new())
    }

    async fn observe(&self, uid: &str, _known: &Observed) -> Result<Observed> {
        Ok(self.0.borrow().pods.get(uid).cloned().unwrap_or_default())
    }

    async fn exited(&self, part: Part<'_>) {
        let is_live_in = |pod: &Observed| match part {
            Part::Sandbox(id) => pod.sandboxes.iter().any(|it| it.id == id && it.ready),
            Part::Container(id) => {
                pod.runs.iter().any(|it| it.id == id && it.state == RunState::Running)
            }
        };
        _ = self.0.subscribe().wait_for(|state| !state.pods.values().any(is_live_in)).await;
    }

    async fn start_sandbox(&self, spec: &SandboxSpec) -> Result {
        let sandbox = Sandbox {
            id: format!("{}-{}", uid(spec), spec.attempt),
            attempt: spec.attempt,
            ready: true,
            created_at: Timestamp::now(),
            ..Default::default()
        };
        self.0
            .send_modify(|state| state.pods.entry(uid(spec)).or_default().sandboxes.push(sandbox));
        Ok(())
    }

    async fn stop_sandbox(&self, id: &str) -> Result {
        self.end(137, |run| run.sandbox_id == id);
        self.each_pod(|pod| pod.sandboxes.iter_mut().for_each(|it| it.ready &= it.id != id));
        Ok(())
    }

    async fn remove_sandbox(&self, id: &str) -> Result {
        self.each_pod(|pod| {
            pod.sandboxes.retain(|sandbox| sandbox.id != id);
            pod.runs.retain(|run| run.sandbox_id != id);
        });
        Ok(())
    }

    async fn image(&self, _name: &str) -> Result<Option<Image>> {
        Ok(Some(Image::default()))
    }

    async fn pull_image(&self, _: &str, _: Option<&Credentials>, _: &SandboxSpec) -> Result<Image> {
        Ok(Image::default())
    }

    async fn create_container(
        &self,
        sandbox: &SandboxSpec,
        spec: &ContainerSpec,
    ) -> Result<String> {
        let parse = || {
            let [seconds, code] = &spec.command[..] else { return None };
            Some((Duration::from_secs(seconds.parse().ok()?), code.parse().ok()?))
        };
        let program =
            parse().ok_or(RuntimeError::Failed("the command is not [SECONDS, CODE]".into()))?;
        let id = format!("{}-{}-{}", spec.sandbox_id, spec.container.name, spec.attempt);
        let mut run = Run::default();
        (run.id, run.sandbox_id) = (id.clone(), spec.sandbox_id.clone());
        (run.name, run.state) = (spec.container.name.clone(), RunState::Created);
        (run.attempt, run.crash_streak) = (spec.attempt, spec.crash_streak);
        self.0.send_modify(|state| {
            state.programs.insert(id.clone(), program);
            state.pods.entry(uid(sandbox)).or_default().runs.push(run);
        });
        Ok(id)
    }

    async fn start_container(&self, id: &str) -> Result {
        let mut program = None;
        self.0.send_modify(|state| program = state.programs.remove(id));
        let (time, code) = program.ok_or(RuntimeError::Failed("no such container".into()))?;
        self.each_run(|run| {
            if run.id == id {
                (run.state, run.started_at) = (RunState::Running, Some(Timestamp::now()));
            }
        });
        let (timers, id) = (self.clone(), id.to_owned());
        tokio::spawn(async move {
            tokio::time::sleep(time).await;
            timers.end(code, |run| run.id == id);
        });
        Ok(())
    }

    async fn stop_container(&self, id: &str, _grace: Duration) -> Result {
        self.end(143, |run| run.id == id);
        Ok(())
    }

    async fn remove_container(&self, id: &str) -> Result {
        self.each_pod(|pod| pod.runs.retain(|run| run.id != id));
        Ok(())
    }

    async fn exec(&self, _: &str, _: &[String], _: Option<Duration>) -> Result<ExecOutput> {
        Err(RuntimeError::Failed("a timer runs no command".into()))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::result::Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let mut allocatable = Allocatable::default();
    allocatable.pods = 10;
    let mut config = Config::new("example", allocatable);
    config.root_dir = folder.path().into();
    config.pod_logs_dir = folder.path().join("logs");
    config.container_logs_dir = folder.path().join("links");
    let cluster = Arc::new(LocalCluster::new(Node::default()));
    let manager = PodManager::new(config, Arc::new(Timers::default()), cluster);

    let pod: Pod = serde_json::from_value(json!({
        "metadata": {"namespace": "default", "name": "tea", "uid": "tea-1"},
        "spec": {
            "restartPolicy": "Never",
            "dnsPolicy": "Default",
            "initContainers": [{"name": "boil", "image": "timer", "command": ["1", "0"]}],
            "containers": [{"name": "steep", "image": "timer", "command": ["2", "0"]}],
        },
    }))?;
    let ((send_update, updates), (reports, mut reported)) = (mpsc::channel(1), mpsc::channel(16));
    send_update.send(PodUpdate::new(Op::Add, Source::File, [pod])).await?;
    tokio::spawn(manager.run(updates, &[Source::File], reports));

    while let Some(report) = reported.recv().await {
        match report {
            Report::Event(event) => println!("event: {}", event.message),
            Report::Status { status, .. } => {
                let phase = status.phase.as_deref().unwrap_or_default();
                println!("phase: {phase}");
                if matches!(phase, "Succeeded" | "Failed") {
                    break;
                }
            }
            _ => {}
        }
    }
    Ok(())
}
