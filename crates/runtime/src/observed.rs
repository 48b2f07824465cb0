//! What a runtime reports. These types grow, so take the fields that you do not set from `Default`.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use k8s_openapi::{
    api::core::v1::{LifecycleHandler, LinuxContainerUser},
    jiff::Timestamp,
};

/// A runtime's name and health.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuntimeStatus {
    /// Such as `containerd`. It is the scheme of container IDs in a pod's status.
    pub name: String,
    /// Such as `2.1.4`.
    pub version: String,
    /// Why it cannot run containers, if it cannot.
    pub fault: Option<String>,
    /// Why it cannot give a pod a network, if it cannot.
    pub network_fault: Option<String>,
    /// The handlers that it names, each with whether it has recursive read-only mounts.
    pub handlers: std::collections::BTreeMap<String, bool>,
    /// Whether it enforces `supplementalGroupsPolicy: Strict`.
    pub has_strict_groups: bool,
}

/// A pod in a runtime's inventory: enough to notice a change, and to stop it without its spec.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FoundPod {
    /// Its UID.
    pub uid: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The name of the source that it came from, if that was recorded.
    pub source: Option<String>,
    /// The IDs of its ready sandboxes and running containers.
    pub live: Vec<String>,
    /// Its termination grace period.
    pub grace: Option<Duration>,
    /// Its preStop hooks, by container name.
    pub pre_stop: Vec<(String, LifecycleHandler)>,
}

/// All that a runtime holds of one pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {
    /// Its sandboxes, in any order.
    pub sandboxes: Vec<Sandbox>,
    /// The runs of its containers, in any order.
    pub runs: Vec<Run>,
}

impl Observed {
    /// The newest sandbox, if it is ready.
    pub fn ready_sandbox(&self) -> Option<&Sandbox> {
        self.newest_sandbox().filter(|sandbox| sandbox.ready)
    }

    /// The newest run of the container of this name.
    pub fn newest_run(&self, container: &str) -> Option<&Run> {
        self.runs.iter().filter(|run| run.name == container).max_by_key(|run| run.attempt)
    }

    /// The sandbox with the highest attempt.
    pub fn newest_sandbox(&self) -> Option<&Sandbox> {
        self.sandboxes.iter().max_by_key(|sandbox| sandbox.attempt)
    }

    /// The run with this ID.
    pub fn run(&self, id: &str) -> Option<&Run> {
        self.runs.iter().find(|run| run.id == id)
    }

    /// The IDs of the ready sandboxes and running containers.
    pub fn live(&self) -> impl Iterator<Item = &String> {
        let sandboxes =
            self.sandboxes.iter().filter(|sandbox| sandbox.ready).map(|sandbox| &sandbox.id);
        sandboxes
            .chain(self.runs.iter().filter(|run| run.state == RunState::Running).map(|run| &run.id))
    }
}

/// The namespaces that a pod's containers share.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sandbox {
    /// The runtime's ID for it.
    pub id: String,
    /// As in its [`SandboxSpec`](super::SandboxSpec).
    pub attempt: u32,
    /// Whether containers can run in it.
    pub ready: bool,
    /// When it was created.
    pub created_at: Timestamp,
    /// Its addresses, the primary one first. Empty on the host's network.
    pub ips: Vec<IpAddr>,
    /// As in its [`SandboxSpec`](super::SandboxSpec).
    pub handler: String,
}

/// One run of a container. A restart is a new run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// The runtime's ID for it, without a scheme.
    pub id: String,
    /// The ID of its sandbox.
    pub sandbox_id: String,
    /// The container's name in the pod.
    pub name: String,
    /// As in its [`ContainerSpec`](super::ContainerSpec).
    pub attempt: u32,
    /// As in its [`ContainerSpec`](super::ContainerSpec), or 0 if another agent created it.
    pub crash_streak: u32,
    /// The `image` of the pod's container when the run was created, if that was recorded.
    pub spec_image: Option<String>,
    /// The runtime's name for the image.
    pub image: String,
    /// The image's digest.
    pub image_id: String,
    /// How far it has come.
    pub state: RunState,
    /// When it started, if it did.
    pub started_at: Option<Timestamp>,
    /// Its log, in CRI format.
    pub log_path: PathBuf,
    /// As in its [`ContainerSpec`](super::ContainerSpec).
    pub termination_log: Option<PathBuf>,
    /// The paths in the container whose mounts are read-only with all below them.
    pub recursive_read_only_mounts: Vec<String>,
    /// Who its first process runs as, if the runtime tells.
    pub user: Option<LinuxContainerUser>,
}

impl Run {
    /// How it ended, if it has.
    pub fn exit(&self) -> Option<&Exit> {
        match &self.state {
            RunState::Exited(exit) => Some(exit),
            _ => None,
        }
    }

    /// Whether it has, or may have, a process.
    pub fn is_alive(&self) -> bool {
        matches!(self.state, RunState::Running | RunState::Unknown)
    }
}

/// How far a [`Run`] has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunState {
    /// It was created but not started.
    Created,
    /// The agent's or the runtime's own end cut its start short before its program could begin,
    /// so it does not count as a run.
    Aborted,
    /// It is running.
    Running,
    /// It ended, or could not start.
    Exited(Exit),
    /// The runtime cannot tell. It may be running.
    #[default]
    Unknown,
}

/// How a [`Run`] ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    /// The exit code, or 128 plus the signal.
    pub code: i32,
    /// Such as `Completed`, `Error` or `OOMKilled`.
    pub reason: String,
    /// The runtime's explanation. May be empty.
    pub message: String,
    /// When it ended.
    pub finished_at: Option<Timestamp>,
}

impl Exit {
    /// The reason of one that [is lost](Self::is_lost).
    pub const LOST: &str = "Unknown";

    /// Whether the kernel killed any of its processes for lack of memory.
    pub fn is_oom_kill(&self) -> bool {
        self.reason == "OOMKilled"
    }

    /// Whether the runtime did not see it end, as when the machine went down.
    pub fn is_lost(&self) -> bool {
        self.reason == Self::LOST
    }
}

/// An image on the node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    /// What the runtime needs to be given to run it.
    pub id: String,
    /// Its size in bytes.
    pub size: u64,
    /// The user that it runs as, by number or name. Empty for root.
    pub user: String,
    /// Its digests, then its tags.
    pub names: Vec<String>,
    /// Whether the runtime wants it kept even if nothing uses it.
    pub is_pinned: bool,
}
