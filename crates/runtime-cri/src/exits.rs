//! Notices an exit at once and at no cost, through a pidfd on the first process.
//!
//! That works on every runtime. Only where the process cannot be seen, as in a virtual machine,
//! does it take the runtime's events or lists.

use std::{os::fd::OwnedFd, sync::Arc, time::Duration};

use podwright_host::process::{is_in_container, watch_exit};
use podwright_runtime::Part;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::Deserialize;
use tokio::{
    io::unix::AsyncFd,
    sync::broadcast,
    time::{Instant, sleep},
};

use crate::{
    client::{CallError, Client},
    cri::{ContainerState, PodSandboxState},
    features::Features,
    observe,
    relist::{POLL_PERIOD, Relist},
};

/// The runtime reports an exit some tens of milliseconds after the kernel does.
const FIRST_RECHECK: Duration = Duration::from_millis(15);

pub(crate) struct Exits {
    relist: Relist,
    /// The sandboxes that the agent itself has stopped.
    stops: broadcast::Sender<Arc<str>>,
}

impl Default for Exits {
    fn default() -> Self {
        Self { relist: Relist::default(), stops: broadcast::Sender::new(64) }
    }
}

enum Sighting {
    Gone,
    Live { pid: Option<Pid> },
}

impl Exits {
    pub(crate) async fn wait(&self, client: &Client, features: &Features, part: Part<'_>) {
        let (Part::Sandbox(id) | Part::Container(id)) = part;
        let may_lack_process = matches!(part, Part::Sandbox(_)) && features.is_cri_o();
        let stops = may_lack_process.then(|| self.stops.subscribe());
        let Sighting::Live { pid } = insist(client, part, true).await else { return };
        // CRI-O keeps the namespaces in files, so nothing can die. If another tool stops such a
        // sandbox, its containers' exits show it.
        if let Some(mut stops) = stops.filter(|_| pid.is_none()) {
            next_stop(&mut stops, id).await;
            while !is_gone(client, part).await {
                next_stop(&mut stops, id).await;
            }
            return;
        }
        let has_exited = match pid.and_then(|pid| open(pid, id)) {
            Some(pidfd) => pidfd.readable().await.is_ok(),
            None => false,
        };
        // Without a pidfd, the likeliest cause is a process that has just ended.
        let patience = if has_exited { Duration::MAX } else { POLL_PERIOD };
        if tokio::time::timeout(patience, Box::pin(confirm(client, part))).await.is_err() {
            tracing::debug!(id, "the process is not visible from here; asking the runtime instead");
            let mut lists = self.relist.subscribe(client, features.may_have_events());
            while !is_gone(client, part).await {
                lists.next_without(id).await;
            }
        }
    }

    /// The agent has asked the runtime to stop or remove a sandbox.
    pub(crate) fn sandbox_may_have_ended(&self, id: &str) {
        let _nobody_waits = self.stops.send(id.into());
    }
}

/// A wait that has missed some of the agent's stops may have missed its own.
async fn next_stop(stops: &mut broadcast::Receiver<Arc<str>>, id: &str) {
    while stops.recv().await.is_ok_and(|stopped| *stopped != *id) {}
}

/// Waits for the runtime to learn of an exit, and is late by no more than a tenth.
async fn confirm(client: &Client, part: Part<'_>) {
    let began = Instant::now();
    sleep(FIRST_RECHECK).await;
    while !is_gone(client, part).await {
        sleep((began.elapsed() / 10).min(POLL_PERIOD)).await;
    }
}

async fn is_gone(client: &Client, part: Part<'_>) -> bool {
    matches!(insist(client, part, false).await, Sighting::Gone)
}

/// Outlasts a runtime that is away.
async fn insist(client: &Client, part: Part<'_>, verbose: bool) -> Sighting {
    loop {
        match Box::pin(look(client, part, verbose)).await {
            Ok(sighting) => return sighting,
            Err(_) => sleep(POLL_PERIOD).await,
        }
    }
}

async fn look(client: &Client, part: Part<'_>, verbose: bool) -> Result<Sighting, CallError> {
    #[derive(Deserialize)]
    struct Info {
        pid: i32,
    }
    let info = match part {
        Part::Sandbox(id) => observe::sandbox_status(client, id, verbose)
            .await?
            .filter(|reply| {
                reply.status.as_ref().is_some_and(|it| it.state() == PodSandboxState::SandboxReady)
            })
            .map(|reply| reply.info),
        Part::Container(id) => observe::container_status(client, id, verbose)
            .await?
            .filter(|reply| {
                reply
                    .status
                    .as_ref()
                    .is_some_and(|it| it.state() == ContainerState::ContainerRunning)
            })
            .map(|reply| reply.info),
    };
    let Some(info) = info else { return Ok(Sighting::Gone) };
    let info = info.get("info").and_then(|json| serde_json::from_str::<Info>(json).ok());
    Ok(Sighting::Live {
        pid: info.filter(|info| info.pid > 0).and_then(|info| Pid::from_raw(info.pid)),
    })
}

/// The number may be from another PID namespace, recycled, or a hypervisor's. The process is the
/// right one only if, once it is held, its cgroup carries the container's ID.
fn open(pid: Pid, id: &str) -> Option<AsyncFd<OwnedFd>> {
    let pidfd = pidfd_open(pid, PidfdFlags::empty()).ok()?;
    if !is_in_container(pid.as_raw_nonzero().get(), id) {
        return None;
    }
    watch_exit(pidfd).ok()
}
