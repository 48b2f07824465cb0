//! The calls of a runtime that come down to its records and its supervisors.

use std::{fs::File, io, os::fd::OwnedFd, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use podwright_core::file::at;
use podwright_runtime::{FoundPod, Observed, Part, RunState, RuntimeError};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{
    control::{self, Request},
    observe::{self, PodRecords, SUPERVISOR_LOG},
    record::{ContainerRecord, End, Record, SandboxRecord},
    store::{Backend, Entry, Store},
};

/// How long the disk or a supervisor may take. A stop gets its grace period on top.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// Keeps a supervisor that cannot be reached, or that hangs up early, from causing a busy loop.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A runtime's pods. A method with the name of one of [`Runtime`]'s keeps that one's rules.
///
/// [`Runtime`]: podwright_runtime::Runtime
pub struct Pods<B> {
    shared: Arc<(B, Store)>,
    sandbox_stopped: Notify,
}

/// What a new supervisor is given.
pub struct Handover<'a> {
    /// Its container.
    pub entry: &'a Entry,
    /// The socket to serve.
    pub listener: OwnedFd,
    /// The file for its own complaints.
    pub stderr: File,
}

/// A call has failed.
pub fn failed(why: impl ToString) -> RuntimeError {
    RuntimeError::Failed(why.to_string())
}

pub(crate) fn late(what: &str) -> RuntimeError {
    RuntimeError::TimedOut(format!("timed out waiting for {what}"))
}

impl<B: Backend> Pods<B> {
    /// It adopts whatever the store has on record.
    pub fn new(store: Store, backend: B) -> Self {
        Self { shared: Arc::new((backend, store)), sandbox_stopped: Notify::new() }
    }

    /// The runtime's own part.
    pub fn backend(&self) -> &B {
        &self.shared.0
    }

    /// The sandbox or container with this ID, which need not exist.
    pub fn entry(&self, id: &str) -> Option<Entry> {
        self.shared.1.entry(id)
    }

    /// Runs blocking work, within a time limit.
    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&B, &Store) -> io::Result<T> + Send + 'static,
    ) -> Result<T, RuntimeError> {
        let shared = self.shared.clone();
        let task = tokio::task::spawn_blocking(move || work(&shared.0, &shared.1));
        let done = timeout(PATIENCE, task).await.map_err(|_| late("the runtime's folder"))?;
        done.map_err(failed)?.map_err(failed)
    }

    pub(crate) async fn records(&self, uid: &str) -> Result<PodRecords, RuntimeError> {
        let uid = uid.to_owned();
        self.on_disk(move |backend, store| PodRecords::read(backend, store, &uid)).await
    }

    async fn state(&self, entry: &Entry) -> Result<Option<RunState>, RuntimeError> {
        let entry = entry.clone();
        self.on_disk(move |backend, _| state(backend, &entry)).await
    }

    /// The same as [`entry`](Self::entry), with an error for an ID that cannot be one of ours.
    pub fn container(&self, id: &str) -> Result<Entry, RuntimeError> {
        self.entry(id).ok_or_else(|| failed(format!("there is no container {id:?}")))
    }

    /// Asks the supervisor, if there is one, until the container no longer runs.
    async fn until_ended(&self, entry: &Entry, request: Request) -> Result<(), RuntimeError> {
        loop {
            let _the_record_tells = control::ask(&entry.folder, &request).await;
            if self.state(entry).await? != Some(RunState::Running) {
                return Ok(());
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn is_ready(&self, entry: Entry) -> Result<bool, RuntimeError> {
        let record = self.on_disk(move |backend, _| observe::sandbox(backend, &entry)).await?;
        Ok(record.is_some_and(|record| !record.stopped))
    }

    async fn containers_in(&self, sandbox: &Entry) -> Result<Vec<String>, RuntimeError> {
        let runs = self.records(&sandbox.uid).await?.runs.into_iter().map(|(run, _)| run);
        Ok(runs.filter(|run| run.sandbox_id == sandbox.id).map(|run| run.id).collect())
    }

    /// Every pod that has a sandbox.
    pub async fn inventory(&self) -> Result<Vec<FoundPod>, RuntimeError> {
        self.each_pod(|uid, records| records.found(uid)).await
    }

    /// What `pick` makes of each pod, given its UID.
    pub async fn observe_all<T: Send + 'static, I: IntoIterator<Item = T>>(
        &self,
        pick: impl Fn(&str, Observed) -> I + Send + 'static,
    ) -> Result<Vec<T>, RuntimeError> {
        self.each_pod(move |uid, records| pick(&uid, records.observed())).await
    }

    async fn each_pod<T: Send + 'static, I: IntoIterator<Item = T>>(
        &self,
        pick: impl Fn(String, PodRecords) -> I + Send + 'static,
    ) -> Result<Vec<T>, RuntimeError> {
        self.on_disk(move |backend, store| {
            // A pod that cannot be read holds up no other. Nothing of it is removed, since
            // `observe` fails too.
            let read = |uid: String| match PodRecords::read(backend, store, &uid) {
                Ok(records) => Some(pick(uid, records)),
                Err(error) => {
                    tracing::warn!(?uid, "cannot read a pod's records: {error}");
                    None
                }
            };
            Ok(store.uids()?.into_iter().filter_map(read).flatten().collect())
        })
        .await
    }

    /// All that is on record of a pod.
    pub async fn observe(&self, uid: &str) -> Result<Observed, RuntimeError> {
        Ok(self.records(uid).await?.observed())
    }

    /// For a sandbox, it looks again only when one is stopped through this value.
    pub async fn exited(&self, part: Part<'_>) {
        let (Part::Sandbox(id) | Part::Container(id)) = part;
        let Some(entry) = self.entry(id) else { return };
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
                Err(_) => sleep(Duration::from_secs(1)).await,
            }
        }
    }

    /// Kills a sandbox's containers, and records that it has stopped.
    pub async fn stop_sandbox(&self, id: &str) -> Result<(), RuntimeError> {
        let Some(entry) = self.entry(id) else { return Ok(()) };
        let containers = self.containers_in(&entry).await?;
        try_join_all(containers.iter().map(|id| self.stop_container(id, Duration::ZERO))).await?;
        self.on_disk(move |_, _| match SandboxRecord::read(&entry.folder)? {
            Some(record) if !record.stopped => {
                SandboxRecord { stopped: true, ips: Vec::new(), ..record }.write_last(&entry.folder)
            }
            _ => Ok(()),
        })
        .await?;
        self.sandbox_stopped.notify_waiters();
        Ok(())
    }

    /// Removes the records of a sandbox and its containers.
    pub async fn remove_sandbox(&self, id: &str) -> Result<(), RuntimeError> {
        let Some(entry) = self.entry(id) else { return Ok(()) };
        for container in self.containers_in(&entry).await? {
            self.remove_container(&container).await?;
        }
        self.on_disk(move |backend, store| {
            entry.remove()?;
            let rest = PodRecords::read(backend, store, &entry.uid)?;
            let is_last = rest.sandboxes.is_empty() && rest.runs.is_empty();
            if is_last { store.remove_pod(&entry.uid) } else { Ok(()) }
        })
        .await?;
        self.sandbox_stopped.notify_waiters();
        Ok(())
    }

    /// Has `spawn` start the container's supervisor, and waits for that to start the container.
    pub async fn start_container(
        &self,
        id: &str,
        spawn: impl FnOnce(&B, Handover<'_>) -> io::Result<()> + Send + 'static,
    ) -> Result<(), RuntimeError> {
        let (entry, own) = (self.container(id)?, self.container(id)?);
        self.on_disk(move |backend, _| {
            // An earlier agent may have started it just before its end.
            if control::is_supervised(&own.folder)?
                || state(backend, &own)? != Some(RunState::Created)
            {
                return Ok(());
            }
            let log = own.folder.join(SUPERVISOR_LOG);
            let stderr = File::create(&log).map_err(at(&log))?;
            let listener = control::listen(&own.folder)?.into();
            spawn(backend, Handover { entry: &own, listener, stderr })
        })
        .await?;
        let started = timeout(PATIENCE, control::ask(&entry.folder, &Request::AwaitStart)).await;
        let _the_record_tells = started.map_err(|_| late("the container to start"))?;
        match self.state(&entry).await? {
            Some(RunState::Exited(exit)) if exit.reason == End::START_ERROR => {
                Err(failed(exit.message))
            }
            Some(RunState::Created) => {
                let why = self.on_disk(move |_, _| Ok(observe::last_words(&entry))).await?;
                Err(failed(format!("the supervisor did not start the container. {why}")))
            }
            Some(_) => Ok(()),
            None => Err(failed(format!("there is no container {id:?}"))),
        }
    }

    /// The stop goes on if the agent ends meanwhile.
    pub async fn stop_container(&self, id: &str, grace: Duration) -> Result<(), RuntimeError> {
        let Some(entry) = self.entry(id) else { return Ok(()) };
        let request =
            Request::Stop { grace_millis: grace.as_millis().try_into().unwrap_or(u64::MAX) };
        let ended = timeout(grace.saturating_add(PATIENCE), self.until_ended(&entry, request));
        ended.await.map_err(|_| late("the container's processes to end"))?
    }

    /// Removes a container's records, and what it had on the host.
    pub async fn remove_container(&self, id: &str) -> Result<(), RuntimeError> {
        let Some(entry) = self.entry(id) else { return Ok(()) };
        // One that only looks created may have a supervisor that is starting it.
        self.stop_container(id, Duration::ZERO).await?;
        self.on_disk(move |backend, _| {
            if let Some(record) = ContainerRecord::read(&entry.folder)? {
                backend.release(&entry.id, &record)?;
            }
            entry.remove()
        })
        .await
    }
}

fn state(backend: &impl Backend, entry: &Entry) -> io::Result<Option<RunState>> {
    Ok(observe::run(backend, entry)?.map(|(run, _)| run.state))
}
