//! The `Runtime` trait, call by call.

use std::{fs::File, io, os::fd::OwnedFd, process::Stdio, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use podwright_core::{file::at, pod::PodExt};
use podwright_runtime::{
    ContainerSpec, ContainerUsage, Credentials, ExecOutput, FoundPod, Image, Observed, Part,
    Refusal, RunState, Runtime, RuntimeError, RuntimeStatus, SandboxSpec, Source, Stats,
    async_trait,
};
use tokio::{process::Command, sync::Notify, time::timeout};

use crate::{
    Config, SUPERVISE,
    control::{self, ExecResult, Request},
    errors::about,
    launch,
    observe::{self, PodRecords, SUPERVISOR_LOG},
    record::{self, ContainerRecord, End, Record, SandboxRecord},
    refusal,
    rights::Rights,
    store::{Entry, Store},
    usage,
};

/// How long the disk or a supervisor may take. A stop gets its grace period on top.
const PATIENCE: Duration = Duration::from_secs(120);
/// Keeps a supervisor that cannot be reached, or that hangs up early, from causing a busy loop.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Runs containers as processes of the host, with no isolation.
pub struct ProcessRuntime {
    node: Arc<Node>,
    sandbox_stopped: Notify,
}

pub(crate) struct Node {
    config: Config,
    rights: Rights,
    pub(crate) store: Store,
}

impl ProcessRuntime {
    /// A runtime that adopts whatever its folder has on record.
    pub fn new(config: Config) -> Self {
        let (store, rights) = (Store(config.state_dir.clone()), Rights::of_this_process());
        Self { node: Arc::new(Node { config, rights, store }), sandbox_stopped: Notify::new() }
    }

    pub(crate) async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Node) -> io::Result<T> + Send + 'static,
    ) -> Result<T, RuntimeError> {
        let node = self.node.clone();
        let task = tokio::task::spawn_blocking(move || work(&node));
        let done = timeout(PATIENCE, task).await.map_err(|_| late("the runtime's folder"))?;
        done.map_err(failed)?.map_err(failed)
    }

    pub(crate) async fn records(&self, uid: &str) -> Result<PodRecords, RuntimeError> {
        let uid = uid.to_owned();
        self.on_disk(move |node| PodRecords::read(&node.store, &uid)).await
    }

    async fn state(&self, entry: &Entry) -> Result<Option<RunState>, RuntimeError> {
        let entry = entry.clone();
        self.on_disk(move |_| Ok(observe::run(&entry)?.map(|run| run.state))).await
    }

    pub(crate) fn container(&self, id: &str) -> Result<Entry, RuntimeError> {
        self.node.store.entry(id).ok_or_else(|| failed(format!("there is no container {id:?}")))
    }

    /// Asks the supervisor, if there is one, until the container no longer runs.
    async fn until_ended(&self, entry: &Entry, request: Request) -> Result<(), RuntimeError> {
        loop {
            let _the_record_tells = control::ask(&entry.folder, &request).await;
            if self.state(entry).await? != Some(RunState::Running) {
                return Ok(());
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn is_ready(&self, sandbox: Entry) -> Result<bool, RuntimeError> {
        let record = self.on_disk(move |_| SandboxRecord::read(&sandbox.folder)).await?;
        Ok(record.as_ref().is_some_and(observe::is_ready))
    }

    async fn containers_in(&self, sandbox: &Entry) -> Result<Vec<String>, RuntimeError> {
        let runs = self.records(&sandbox.uid).await?.runs.into_iter().map(|(_, run)| run);
        Ok(runs.filter(|run| run.sandbox_id == sandbox.id).map(|run| run.id).collect())
    }
}

fn failed(why: impl ToString) -> RuntimeError {
    RuntimeError::Failed(why.to_string())
}

fn late(what: &str) -> RuntimeError {
    RuntimeError::TimedOut(format!("timed out waiting for {what}"))
}

/// An earlier agent may have done so just before its end.
fn spawn_supervisor(config: &Config, entry: &Entry) -> io::Result<()> {
    let is_created = || {
        Ok::<_, io::Error>(observe::run(entry)?.is_some_and(|run| run.state == RunState::Created))
    };
    if control::is_supervised(&entry.folder)? || !is_created()? {
        return Ok(());
    }
    let log = entry.folder.join(SUPERVISOR_LOG);
    // Dropping the handle leaves the process running, and tokio reaps it.
    Command::new(&config.supervisor)
        .arg0("podwright")
        .arg(SUPERVISE)
        .arg(&entry.folder)
        .env_clear()
        .current_dir("/")
        .stdin(OwnedFd::from(control::listen(&entry.folder)?))
        .stdout(Stdio::null())
        .stderr(File::create(&log).map_err(at(&log))?)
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
        refusal::check_pod(pod, source, &self.node.rights).err()
    }

    fn can_mount(&self) -> bool {
        self.node.rights.can_mount
    }

    async fn inventory(&self) -> Result<Vec<FoundPod>, RuntimeError> {
        self.on_disk(|Node { store, .. }| {
            // A pod that cannot be read holds up no other. Nothing of it is removed, since
            // `observe` fails too.
            let read = |uid: String| match PodRecords::read(store, &uid) {
                Ok(records) => records.found(uid),
                Err(error) => {
                    tracing::warn!(?uid, "cannot read a pod's records: {error}");
                    None
                }
            };
            Ok(store.uids()?.into_iter().filter_map(read).collect())
        })
        .await
    }

    async fn observe(&self, uid: &str, _known: &Observed) -> Result<Observed, RuntimeError> {
        Ok(self.records(uid).await?.observed())
    }

    async fn exited(&self, part: Part<'_>) {
        let (Part::Sandbox(id) | Part::Container(id)) = part;
        let Some(entry) = self.node.store.entry(id) else { return };
        loop {
            let stopped = self.sandbox_stopped.notified();
            let has_ended = match part {
                Part::Sandbox(_) => self.is_ready(entry.clone()).await.map(|is_ready| !is_ready),
                Part::Container(_) => {
                    self.until_ended(&entry, Request::AwaitEnd).await.map(|()| true)
                }
            };
            match has_ended {
                Ok(true) => return,
                Ok(false) => stopped.await,
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    }

    async fn start_sandbox(&self, sandbox: &SandboxSpec) -> Result<(), RuntimeError> {
        let (record, uid) =
            (launch::sandbox(sandbox, &self.node.config), sandbox.pod.uid().to_owned());
        self.on_disk(move |node| record.write(&node.store.create(&uid)?.folder)).await
    }

    async fn stop_sandbox(&self, id: &str) -> Result<(), RuntimeError> {
        let Some(entry) = self.node.store.entry(id) else { return Ok(()) };
        let containers = self.containers_in(&entry).await?;
        try_join_all(containers.iter().map(|id| self.stop_container(id, Duration::ZERO))).await?;
        self.on_disk(move |_| match SandboxRecord::read(&entry.folder)? {
            Some(record) if !record.stopped => {
                SandboxRecord { stopped: true, ips: Vec::new(), ..record }.write(&entry.folder)
            }
            _ => Ok(()),
        })
        .await?;
        self.sandbox_stopped.notify_waiters();
        Ok(())
    }

    async fn remove_sandbox(&self, id: &str) -> Result<(), RuntimeError> {
        let Some(entry) = self.node.store.entry(id) else { return Ok(()) };
        for container in self.containers_in(&entry).await? {
            self.remove_container(&container).await?;
        }
        self.on_disk(move |Node { store, .. }| {
            entry.remove()?;
            let rest = PodRecords::read(store, &entry.uid)?;
            let is_last = rest.sandboxes.is_empty() && rest.runs.is_empty();
            if is_last { store.remove_pod(&entry.uid) } else { Ok(()) }
        })
        .await?;
        self.sandbox_stopped.notify_waiters();
        Ok(())
    }

    /// The host stands in for every image, with the agent's user as the image's.
    async fn image(&self, name: &str) -> Result<Option<Image>, RuntimeError> {
        let user = self.node.rights.user.uid.to_string();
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
        self.on_disk(move |Node { config, rights, store }| {
            let entry = store.create(sandbox.pod.uid())?;
            launch::write_container(&entry, &sandbox, &spec, config, rights)
                .inspect_err(|_| drop(entry.remove()))?;
            Ok(entry.id)
        })
        .await
    }

    async fn start_container(&self, id: &str) -> Result<(), RuntimeError> {
        let (entry, shared) = (self.container(id)?, self.container(id)?);
        self.on_disk(move |node| spawn_supervisor(&node.config, &shared)).await?;
        let started = timeout(PATIENCE, control::ask(&entry.folder, &Request::AwaitStart)).await;
        let _the_record_tells = started.map_err(|_| late("the container to start"))?;
        match self.state(&entry).await? {
            Some(RunState::Exited(exit)) if exit.reason == End::START_ERROR => {
                Err(failed(exit.message))
            }
            Some(RunState::Created) => {
                let why = self.on_disk(move |_| Ok(observe::last_words(&entry))).await?;
                Err(failed(format!("the supervisor did not start the container. {why}")))
            }
            Some(_) => Ok(()),
            None => Err(failed(format!("there is no container {id:?}"))),
        }
    }

    async fn stop_container(&self, id: &str, grace: Duration) -> Result<(), RuntimeError> {
        let Some(entry) = self.node.store.entry(id) else { return Ok(()) };
        let request =
            Request::Stop { grace_millis: grace.as_millis().try_into().unwrap_or(u64::MAX) };
        let ended = timeout(grace.saturating_add(PATIENCE), self.until_ended(&entry, request));
        ended.await.map_err(|_| late("the container's processes to end"))?
    }

    async fn remove_container(&self, id: &str) -> Result<(), RuntimeError> {
        let Some(entry) = self.node.store.entry(id) else { return Ok(()) };
        // One that only looks created may have a supervisor that is starting it.
        self.stop_container(id, Duration::ZERO).await?;
        self.on_disk(move |_| {
            if let Some(record) = ContainerRecord::read(&entry.folder)? {
                record.release();
            }
            entry.remove()
        })
        .await
    }

    async fn exec(
        &self,
        id: &str,
        command: &[String],
        limit: Option<Duration>,
    ) -> Result<ExecOutput, RuntimeError> {
        let (entry, request) = (self.container(id)?, Request::Exec { command: command.to_vec() });
        let answer = timeout(limit.unwrap_or(Duration::MAX), control::ask(&entry.folder, &request));
        let mut answer = answer.await.map_err(|_| late("the command"))?.unwrap_or_default();
        let Some(line_end) = answer.iter().position(|byte| *byte == b'\n') else {
            return Err(failed("the container is not running"));
        };
        let output = answer.split_off(line_end + 1);
        match record::decode(&answer).map_err(failed)? {
            ExecResult::Exited(exit_code) => Ok(ExecOutput { exit_code, output }),
            ExecResult::Failed(why) => Err(failed(why)),
        }
    }

    fn stats(&self) -> Option<&dyn Stats> {
        Some(self)
    }
}

#[async_trait]
impl Stats for ProcessRuntime {
    async fn container_usage(
        &self,
        uid: Option<&str>,
    ) -> Result<Vec<ContainerUsage>, RuntimeError> {
        let uid = uid.map(String::from);
        self.on_disk(|node| usage::containers(&node.store, node.config.cgroup_root.as_deref(), uid))
            .await
    }
}
