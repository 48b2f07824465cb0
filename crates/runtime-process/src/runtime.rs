//! The `Runtime` trait, call by call.

use std::{io, net::TcpStream, process::Stdio, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::{file::about, pod::PodExt};
use podwright_host::{Cgroup, loopback, process::has_variable};
use podwright_runtime::{
    ContainerSpec, ContainerUsage, Credentials, ExecOutput, FoundPod, Image, Observed, Part,
    Refusal, Runtime, RuntimeError, RuntimeStatus, SandboxSpec, Session, Sessions, Source, Stats,
    Streams, async_trait,
};
use podwright_supervisor::{
    Backend, ContainerRecord, Handover, Pods, Process, Record, SandboxRecord, Store, sweep,
};
use tokio::process::Command;

use crate::{
    Config, SUPERVISE, launch,
    record::{Footprint, ID_VARIABLE},
    refusal,
    rights::Rights,
};

/// Runs containers as processes of the host, with no isolation.
pub struct ProcessRuntime(Pods<Node>);

struct Node {
    config: Config,
    rights: Rights,
}

impl ProcessRuntime {
    /// A runtime that adopts whatever its folder has on record.
    pub fn new(config: Config) -> Self {
        let (store, rights) = (Store(config.state_dir.clone()), Rights::of_this_process());
        Self(Pods::new(store, Node { config, rights }))
    }

    /// Ends all pods, as [`Pods::stop_all`] describes. No manager may be running.
    pub async fn stop_all(&self) -> Vec<Result<String, RuntimeError>> {
        self.0.stop_all(async |id| self.stop_sandbox(id).await).await
    }
}

impl Backend for Node {
    type Run = Footprint;

    fn kill(&self, id: &str, own: &Footprint, first: Option<Process>) -> io::Result<()> {
        let members = own.cgroups.members();
        sweep(id, first, |pid| members.contains(&pid) || has_variable(pid, ID_VARIABLE, id))
    }

    fn release(&self, _id: &str, record: &ContainerRecord<Footprint>) -> io::Result<()> {
        record.own.release();
        Ok(())
    }
}

fn spawn_supervisor(Node { config, .. }: &Node, handover: Handover<'_>) -> io::Result<()> {
    // Dropping the handle leaves the process running, and tokio reaps it.
    Command::new(&config.supervisor)
        .arg0("podwright")
        .arg(SUPERVISE)
        .arg(&handover.entry.folder)
        .env_clear()
        .current_dir("/")
        .stdin(handover.listener)
        .stdout(Stdio::null())
        .stderr(handover.stderr)
        .spawn()
        .map(drop)
        .map_err(about(format!("cannot start the supervisor {}", config.supervisor.display())))
}

#[async_trait]
impl Runtime for ProcessRuntime {
    async fn status(&self) -> Result<RuntimeStatus, RuntimeError> {
        let (name, version) = ("process".into(), env!("CARGO_PKG_VERSION").into());
        Ok(RuntimeStatus { name, version, ..RuntimeStatus::default() })
    }

    fn refusal(&self, pod: &Pod, source: Source) -> Option<Refusal> {
        refusal::check_pod(pod, source, &self.0.backend().rights).err()
    }

    fn can_mount(&self) -> bool {
        self.0.backend().rights.can_mount
    }

    async fn inventory(&self) -> Result<Vec<FoundPod>, RuntimeError> {
        self.0.inventory().await
    }

    async fn observe(&self, uid: &str, _known: &Observed) -> Result<Observed, RuntimeError> {
        self.0.observe(uid).await
    }

    async fn exited(&self, part: Part<'_>) {
        self.0.exited(part).await;
    }

    async fn start_sandbox(&self, sandbox: &SandboxSpec) -> Result<(), RuntimeError> {
        let (mut record, uid) = (SandboxRecord::new(sandbox), sandbox.pod.uid().to_owned());
        if !sandbox.pod.uses_host_network() {
            record.ips = self.0.backend().config.node_ips.borrow().clone();
        }
        self.0.on_disk(move |_, store| record.write(&store.create(&uid)?.folder)).await
    }

    async fn stop_sandbox(&self, id: &str) -> Result<(), RuntimeError> {
        self.0.stop_sandbox(id).await
    }

    async fn remove_sandbox(&self, id: &str) -> Result<(), RuntimeError> {
        self.0.remove_sandbox(id).await
    }

    /// The host stands in for every image, with the agent's user as the image's.
    async fn image(&self, name: &str) -> Result<Option<Image>, RuntimeError> {
        let user = self.0.backend().rights.user.uid.to_string();
        Ok(Some(Image { id: name.into(), user, ..Image::default() }))
    }

    async fn pull_image(
        &self,
        name: &str,
        _credentials: Option<&Credentials>,
        _sandbox: &SandboxSpec,
    ) -> Result<Image, RuntimeError> {
        Ok(self.image(name).await?.unwrap_or_default())
    }

    async fn create_container(
        &self,
        sandbox: &SandboxSpec,
        container: &ContainerSpec,
    ) -> Result<String, RuntimeError> {
        let (sandbox, spec) = (sandbox.clone(), container.clone());
        self.0
            .on_disk(move |Node { config, rights }, store| {
                let entry = store.create(sandbox.pod.uid())?;
                launch::write_container(&entry, &sandbox, &spec, config, rights)
                    .inspect_err(|_| drop(entry.remove()))?;
                Ok(entry.id)
            })
            .await
    }

    async fn start_container(&self, id: &str) -> Result<(), RuntimeError> {
        self.0.start_container(id, spawn_supervisor).await
    }

    async fn stop_container(&self, id: &str, grace: Duration) -> Result<(), RuntimeError> {
        self.0.stop_container(id, grace).await
    }

    async fn remove_container(&self, id: &str) -> Result<(), RuntimeError> {
        self.0.remove_container(id).await
    }

    async fn exec(
        &self,
        id: &str,
        command: &[String],
        limit: Option<Duration>,
    ) -> Result<ExecOutput, RuntimeError> {
        self.0.exec(id, command, limit).await
    }

    fn stats(&self) -> Option<&dyn Stats> {
        Some(self)
    }

    fn sessions(&self) -> Option<&dyn Sessions> {
        Some(self)
    }
}

#[async_trait]
impl Sessions for ProcessRuntime {
    async fn exec_session(
        &self,
        container: &str,
        command: &[String],
        streams: Streams,
    ) -> Result<Session, RuntimeError> {
        self.0.session(container, Some(command), streams).await
    }

    async fn attach(&self, container: &str, streams: Streams) -> Result<Session, RuntimeError> {
        self.0.session(container, None, streams).await
    }

    async fn connect(&self, _sandbox: &str, port: u16) -> Result<TcpStream, RuntimeError> {
        self.0.on_disk(move |_, _| loopback::connect(port)).await
    }
}

#[async_trait]
impl Stats for ProcessRuntime {
    async fn container_usage(
        &self,
        uid: Option<&str>,
    ) -> Result<Vec<ContainerUsage>, RuntimeError> {
        let uid = uid.map(String::from);
        self.0
            .on_disk(|Node { config, .. }, store| {
                let root = config.cgroup_root.as_ref();
                store.usage(uid, |id, _: Footprint| Some(Cgroup::new(root?.join(id))))
            })
            .await
    }
}
