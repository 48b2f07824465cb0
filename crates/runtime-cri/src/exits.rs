//! Notices an exit at once and at no cost, through a pidfd on the first process.
//!
//! CRI's own event stream will not do: containerd 1.6 lacks it, and early versions that have it
//! share its events out among subscribers.

use std::{collections::HashSet, os::fd::OwnedFd, time::Duration};

use podwright_host::process::is_in_container;
use podwright_runtime::Part;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::Deserialize;
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::Mutex,
    time::{Instant, sleep},
};

use crate::{
    client::{CallError, Client},
    cri::{ContainerState, PodSandboxState},
    observe,
};

/// Where no pidfd can be had, all such waits share one list this often.
const POLL_PERIOD: Duration = Duration::from_secs(1);

/// The runtime reports an exit some tens of milliseconds after the kernel does.
const FIRST_RECHECK: Duration = Duration::from_millis(15);

#[derive(Default)]
pub(crate) struct Exits {
    last_list: Mutex<Option<(Instant, HashSet<String>)>>,
}

enum Sighting {
    Gone,
    Live { pid: Option<Pid> },
}

impl Exits {
    pub(crate) async fn wait(&self, client: &Client, part: Part<'_>) {
        let (Part::Sandbox(id) | Part::Container(id)) = part;
        let pid = loop {
            match Box::pin(look(client, part, true)).await {
                Ok(Sighting::Gone) => return,
                Ok(Sighting::Live { pid }) => break pid,
                Err(_) => sleep(POLL_PERIOD).await,
            }
        };
        let has_exited = match pid.and_then(|pid| open(pid, id)) {
            Some(pidfd) => pidfd.readable().await.is_ok(),
            None => false,
        };
        // Without a pidfd, the likeliest cause is a process that has just ended.
        let patience = if has_exited { Duration::MAX } else { POLL_PERIOD };
        if tokio::time::timeout(patience, Box::pin(confirm(client, part))).await.is_err() {
            tracing::debug!(id, "the process is not visible from here; polling for its exit");
            Box::pin(self.poll(client, part, id)).await;
        }
    }

    async fn poll(&self, client: &Client, part: Part<'_>, id: &str) {
        loop {
            sleep(POLL_PERIOD).await;
            if !self.may_be_live(client, id).await
                && matches!(look(client, part, false).await, Ok(Sighting::Gone))
            {
                return;
            }
        }
    }

    async fn may_be_live(&self, client: &Client, id: &str) -> bool {
        let mut last_list = self.last_list.lock().await;
        if last_list.as_ref().is_none_or(|(time, _)| time.elapsed() >= POLL_PERIOD) {
            let Ok(pods) = observe::inventory(client).await else { return true };
            *last_list =
                Some((Instant::now(), pods.into_iter().flat_map(|pod| pod.live).collect()));
        }
        last_list.as_ref().is_some_and(|(_, live)| live.contains(id))
    }
}

/// Waits for the runtime to learn of an exit, and is late by no more than a tenth.
async fn confirm(client: &Client, part: Part<'_>) {
    let began = Instant::now();
    sleep(FIRST_RECHECK).await;
    while !matches!(look(client, part, false).await, Ok(Sighting::Gone)) {
        sleep((began.elapsed() / 10).min(POLL_PERIOD)).await;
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
    #[expect(unsafe_code, reason = "tokio cannot know that the descriptor stays open")]
    // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as the `AsyncFd` owns it.
    unsafe { AsyncFd::register_with_interest(pidfd, Interest::READABLE) }.ok()
}
