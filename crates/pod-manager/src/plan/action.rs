//! What the planner can ask for, and how it can turn out.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Probe};
use podwright_core::backoff::Backoff;
use tokio::time::Instant;

use super::{Reason, Verdict};
use crate::runtime::Refusal;

/// Something that should be under way. Equal actions are the same piece of work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Admit,
    /// Has the allocators make the pod's devices ready.
    Prepare,
    SyncVolumes,
    /// Ends when the pod has outgrown a limit of disk space.
    WatchStorage,
    StartSandbox,
    StartContainer(Start),
    PostStart(String),
    Resize(ResizeStep),
    /// Ends when the probe's result has changed.
    Probe(ProbeWatch),
    AwaitSandboxExit(String),
    AwaitContainerExit(String),
    PreStop(String),
    StopContainer {
        id: String,
        deadline: Instant,
    },
    StopSandbox(String),
    /// Frees the volumes and the cgroup of a stopped pod.
    Release,
    RemoveContainer(String),
    RemoveFolders,
    RemoveSandbox(String),
}

impl Action {
    /// Whether it may bring a process into being.
    pub(crate) fn is_start(&self) -> bool {
        matches!(self, Self::StartSandbox | Self::StartContainer(_))
    }

    /// Whether the runtime's record alone shows that it is done. A runtime whose record disagrees
    /// with its answer must not be asked again in a hot loop.
    pub(crate) fn shows_in_runtime(&self) -> bool {
        use Action::*;
        matches!(
            self,
            AwaitSandboxExit(_)
                | AwaitContainerExit(_)
                | StopContainer { .. }
                | RemoveContainer(_)
                | RemoveSandbox(_)
        )
    }

    /// What to call it, unless it may take as long as the pod lives or its grace period lasts.
    pub(crate) fn should_end_soon(&self) -> Option<&'static str> {
        use Action::*;
        Some(match self {
            Admit => "admission",
            Prepare => "preparing the devices",
            SyncVolumes => "setting up the volumes",
            StartSandbox => "starting the sandbox",
            StartContainer(_) => "starting a container",
            PostStart(_) => "a postStart hook",
            Resize(_) => "resizing",
            StopSandbox(_) => "stopping the sandbox",
            Release | RemoveContainer(_) | RemoveFolders | RemoveSandbox(_) => "cleaning up",
            WatchStorage
            | Probe(_)
            | AwaitSandboxExit(_)
            | AwaitContainerExit(_)
            | PreStop(_)
            | StopContainer { .. } => return None,
        })
    }

    /// Whether the runtime must be read again once it has ended.
    pub(crate) fn concerns_runtime(&self) -> bool {
        use Action::*;
        !matches!(
            self,
            Admit
                | Prepare
                | SyncVolumes
                | WatchStorage
                | Probe(_)
                | PostStart(_)
                | Resize(_)
                | PreStop(_)
                | Release
                | RemoveFolders
        )
    }
}

/// Pull, create and start a container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Start {
    pub(crate) name: String,
    /// Here so that a changed image abandons the old one's pull and back-off.
    pub(crate) image: String,
    pub(crate) attempt: u32,
    pub(crate) crash_streak: u32,
    pub(crate) round: u32,
}

/// A step toward the pod's allocated size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ResizeStep {
    /// Raises the limits that the containers share, and lowers none.
    GrowPod,
    Container {
        id: String,
        name: String,
        may_lower_memory: bool,
    },
    /// Sets the limits that the containers share, and records that the resize is complete.
    FitPod,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ProbeWatch {
    pub(crate) id: String,
    pub(crate) kind: ProbeKind,
    /// The result so far. A startup probe has none.
    pub(crate) passing: Option<bool>,
    pub(crate) run_started: Instant,
    pub(crate) last_changed: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProbeKind {
    Startup,
    Liveness,
    Readiness,
}

impl ProbeKind {
    pub(crate) const ALL: [Self; 3] = [Self::Startup, Self::Liveness, Self::Readiness];

    pub(crate) fn of(self, container: &Container) -> Option<&Probe> {
        match self {
            Self::Startup => container.startup_probe.as_ref(),
            Self::Liveness => container.liveness_probe.as_ref(),
            Self::Readiness => container.readiness_probe.as_ref(),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Startup => "Startup",
            Self::Liveness => "Liveness",
            Self::Readiness => "Readiness",
        }
    }
}

#[derive(Debug)]
pub(crate) enum Outcome {
    Done,
    /// It was no longer wanted.
    Abandoned,
    /// It failed, and is tried again later.
    Failed(Failure),
    /// The pod must wait, for something that this node cannot give.
    Refused(Refusal),
    /// The pod must fail.
    PodFailed(Verdict),
    VolumesSynced {
        refresh_in: Option<Duration>,
    },
    Probed {
        passing: bool,
    },
    PostStartFailed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    /// What the container's status shows meanwhile.
    pub(crate) waiting: Option<Reason>,
    pub(crate) backoff: Backoff,
}

impl Failure {
    pub(crate) const PULL_REASON: &str = "ErrImagePull";

    pub(crate) fn quiet(backoff: Backoff) -> Self {
        Self { waiting: None, backoff }
    }
}
