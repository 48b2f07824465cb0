#![doc = include_str!("../README.md")]

#[cfg(feature = "contract")]
pub mod contract;
mod cpusets;
mod feature;
mod observed;
mod resize;
mod session;
mod spec;
mod stream;
mod usage;

use std::{path::PathBuf, time::Duration};

pub use async_trait::async_trait;
pub use cpusets::{Cpuset, Cpusets, LiveContainer};
pub use feature::{Feature, bind_mount_options, stop_signal};
use k8s_openapi::api::core::v1::Pod;
pub use observed::{
    Exit, FoundContainer, FoundPod, Image, Observed, Run, RunState, RuntimeStatus, Sandbox,
};
pub use podwright_core::{
    Source,
    usage::{FsUsage, Memory},
};
pub use resize::{Resized, Resizing};
pub use session::{Session, SessionInput, SessionOutput, Sessions};
pub use spec::{
    Allocation, ContainerSpec, Credentials, Device, Dns, IdRange, ImageMount, Mount, Propagation,
    SandboxSpec,
};
pub use stream::{StreamRequest, Streams};
pub use usage::{ContainerUsage, ImageStore, Operation, Operations};

/// Runs sandboxes and containers, and is the record of what it runs.
///
/// - Whatever it starts outlives the agent, and is reported again after a restart.
/// - Every call but [`exited`](Self::exited) and an `exec` with no time-out ends within a time
///   limit of the implementation's choosing. Calls about one pod never wait for another pod.
/// - Stopping or removing what is already stopped or gone succeeds.
/// - The futures of reads, pulls, `exec` and `stop_container` may be dropped at any point.
///
/// The `contract` feature adds a test suite for these rules, in the module of that name.
#[async_trait]
pub trait Runtime: Send + Sync + 'static {
    /// The runtime's name and health.
    async fn status(&self) -> Result<RuntimeStatus, RuntimeError>;

    /// What in `pod` this runtime cannot honour, if anything. Such a pod is not started.
    ///
    /// Unlike the pod's annotations, `source` is not for its author to choose.
    fn refusal(&self, _pod: &Pod, _source: Source) -> Option<Refusal> {
        None
    }

    /// Whether it has a feature under this handler or, for `None`, under any. A pod that needs one
    /// that it lacks is refused. While it cannot tell, it may say yes and fail the start later.
    fn supports(&self, _feature: Feature, _handler: Option<&str>) -> bool {
        false
    }

    /// Whether mounts can be made on this node. If not, the volumes of files that would get a
    /// tmpfs are kept on disk.
    fn can_mount(&self) -> bool {
        true
    }

    /// Tells the runtime the node's pod address ranges.
    async fn set_pod_cidrs(&self, _cidrs: &[String]) -> Result<(), RuntimeError> {
        Ok(())
    }

    /// Sets the limits that hold for all pods together. It is called once the node is this agent's
    /// to change, and again until it succeeds. Pods start meanwhile.
    async fn prepare_node(&self) -> Result<(), RuntimeError> {
        Ok(())
    }

    /// Tells it how many bytes of memory the node's Guaranteed and Burstable pods request, for it to
    /// protect from lower classes. A manager does so only if it is configured to.
    async fn protect_memory(&self, _guaranteed: i64, _burstable: i64) -> Result<(), RuntimeError> {
        Ok(())
    }

    /// Every pod of which the runtime holds anything.
    async fn inventory(&self) -> Result<Vec<FoundPod>, RuntimeError>;

    /// All that the runtime holds of one pod. `known` is the last answer, whose unchanged parts
    /// need not be read again.
    async fn observe(&self, uid: &str, known: &Observed) -> Result<Observed, RuntimeError>;

    /// Resolves once [`observe`](Self::observe) no longer shows this sandbox as ready or this
    /// container as running. It should cost nothing while it waits.
    async fn exited(&self, part: Part<'_>);

    /// Creates and starts a sandbox.
    async fn start_sandbox(&self, sandbox: &SandboxSpec) -> Result<(), RuntimeError>;

    /// Kills all that runs in a sandbox and frees its addresses.
    async fn stop_sandbox(&self, id: &str) -> Result<(), RuntimeError>;

    /// Forgets a stopped sandbox and its containers.
    async fn remove_sandbox(&self, id: &str) -> Result<(), RuntimeError>;

    /// Frees what is left of a pod once all its sandboxes have stopped, such as its cgroup.
    async fn release_pod(&self, _uid: &str) -> Result<(), RuntimeError> {
        Ok(())
    }

    /// The image of this name, if it is on the node.
    async fn image(&self, name: &str) -> Result<Option<Image>, RuntimeError>;

    /// The same for a sandbox's handler, in a runtime whose handlers have images of their own.
    async fn image_for(&self, name: &str, _handler: &str) -> Result<Option<Image>, RuntimeError> {
        self.image(name).await
    }

    /// Brings an image to the node.
    async fn pull_image(
        &self,
        name: &str,
        credentials: Option<&Credentials>,
        sandbox: &SandboxSpec,
    ) -> Result<Image, RuntimeError>;

    /// Creates a container and returns its ID.
    async fn create_container(
        &self,
        sandbox: &SandboxSpec,
        container: &ContainerSpec,
    ) -> Result<String, RuntimeError>;

    /// Starts a created container.
    async fn start_container(&self, id: &str) -> Result<(), RuntimeError>;

    /// Asks a container to stop, kills it after `grace`, and returns when it has exited.
    async fn stop_container(&self, id: &str, grace: Duration) -> Result<(), RuntimeError>;

    /// Forgets a container that is not running.
    async fn remove_container(&self, id: &str) -> Result<(), RuntimeError>;

    /// Runs a command in a container. Past `timeout`, the command is killed and the error is
    /// [`RuntimeError::TimedOut`]. If it is the runtime that was late, the error is another.
    async fn exec(
        &self,
        id: &str,
        command: &[String],
        timeout: Option<Duration>,
    ) -> Result<ExecOutput, RuntimeError>;

    /// The variables that a container was created with, if the runtime can tell.
    async fn environment(&self, _id: &str) -> Result<Option<Variables>, RuntimeError> {
        Ok(None)
    }

    /// Its images, if it keeps what it pulls. The manager then removes unused ones, records which
    /// login pulled each, and holds pods to that.
    fn image_collection(&self) -> Option<&dyn ImageCollection> {
        None
    }

    /// Its measurements, if it takes any.
    fn stats(&self) -> Option<&dyn Stats> {
        None
    }

    /// Its containers' cpusets, if it can move them. Pods cannot be pinned without.
    fn cpusets(&self) -> Option<&dyn Cpusets> {
        None
    }

    /// Its way to resize running containers. Without one, the API server refuses a resize.
    fn resizing(&self) -> Option<&dyn Resizing> {
        None
    }

    /// Its server for interactive sessions, if it has one.
    fn streaming(&self) -> Option<&dyn Streaming> {
        None
    }

    /// The streams of its sessions, if it has those and no server.
    fn sessions(&self) -> Option<&dyn Sessions> {
        None
    }

    /// Its part in the manager's rotation of logs. Without one, it must rotate them by itself.
    fn log_rotation(&self) -> Option<&dyn LogRotation> {
        None
    }
}

impl dyn Runtime {
    /// [`ImageCollection::image_store`], or `None` for a runtime that keeps no images.
    pub async fn image_store(&self) -> Result<Option<ImageStore>, RuntimeError> {
        let Some(images) = self.image_collection() else { return Ok(None) };
        images.image_store().await
    }

    /// [`Stats::cgroup_of`], or `None` for a runtime that measures nothing.
    pub async fn cgroup_of(&self, pod: Option<(&str, &str)>) -> Option<PathBuf> {
        self.stats()?.cgroup_of(pod).await
    }
}

/// A runtime that keeps the images that it pulls.
#[async_trait]
pub trait ImageCollection: Sync {
    /// Where they are kept, if it can tell.
    async fn image_store(&self) -> Result<Option<ImageStore>, RuntimeError>;

    /// All the images on the node.
    async fn images(&self) -> Result<Vec<Image>, RuntimeError>;

    /// The IDs or names of the images that containers use, dead ones too, and that sandboxes need.
    async fn images_in_use(&self) -> Result<Vec<String>, RuntimeError>;

    /// Removes one of [`images`](Self::images), under all its names.
    async fn remove_image(&self, id: &str) -> Result<(), RuntimeError>;
}

/// A runtime that measures its containers.
#[async_trait]
pub trait Stats: Sync {
    /// What the containers use: all of them, or at least those of the pod with this UID.
    async fn container_usage(&self, uid: Option<&str>)
    -> Result<Vec<ContainerUsage>, RuntimeError>;

    /// The path of the cgroup of the pod with this UID and QoS class or, for `None`, of all pods.
    async fn cgroup_of(&self, _pod: Option<(&str, &str)>) -> Option<PathBuf> {
        None
    }

    /// The calls that it has made, for the node's metrics.
    fn operations(&self) -> Vec<Operation> {
        Vec::new()
    }

    /// Its other metrics, such as how long its work on cgroups takes.
    fn metrics(&self) -> Vec<&podwright_core::metric::Metric> {
        Vec::new()
    }
}

/// A runtime that leaves the rotation of logs to the manager.
#[async_trait]
pub trait LogRotation: Sync {
    /// Has a running container's output go to a new file at its log's path.
    async fn reopen_log(&self, id: &str) -> Result<(), RuntimeError>;
}

/// A runtime that serves exec, attach and port-forward.
#[async_trait]
pub trait Streaming: Sync {
    /// Prepares a session, and returns the URL to which its client's connection should be passed on.
    async fn stream_url(&self, request: &StreamRequest) -> Result<String, RuntimeError>;
}

/// Why a call failed, classed by what the caller should do. The text holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuntimeError {
    /// The runtime cannot be reached. Wait for it.
    #[error("{0}")]
    Unavailable(String),
    /// Time ran out. The call may still have taken effect, so look before trying again.
    #[error("{0}")]
    TimedOut(String),
    /// The runtime tried and failed. Tell the user, and back off.
    #[error("{0}")]
    Failed(String),
}

/// A pod field that cannot be honoured.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {why}")]
pub struct Refusal {
    field: String,
    why: String,
}

impl Refusal {
    /// The reason in a refused pod's status and event.
    pub const REASON: &str = "Unsupported";

    /// Refuses the field at a path such as `spec.volumes[0].csi`.
    pub fn new(field: impl Into<String>, why: impl Into<String>) -> Self {
        Self { field: field.into(), why: why.into() }
    }
}

/// A sandbox or a container, by its ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part<'a> {
    /// A sandbox.
    Sandbox(&'a str),
    /// A container.
    Container(&'a str),
}

/// A container's environment variables, by name. They may hold secrets.
pub type Variables = std::collections::BTreeMap<String, String>;

/// The result of [`Runtime::exec`].
#[derive(Clone, Debug, Default)]
pub struct ExecOutput {
    /// The command's exit code.
    pub exit_code: i32,
    /// Its standard output, then its standard error.
    pub output: Vec<u8>,
}
