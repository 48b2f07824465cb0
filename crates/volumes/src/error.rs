//! What goes wrong with volumes, in the kubelet's words.

use std::{io, path::PathBuf, sync::Arc};

use podwright_core::{data::DataKind, downward};
use podwright_grpc::Code;

use crate::host::HostError;

/// One of the kubelet's operations, and a step of it: `MountVolume.SetUp`.
pub(crate) type Step = (&'static str, &'static str);

type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// Why a volume cannot be set up, mounted or torn down. Its text includes its causes, and is fit
/// for a pod's events.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields are")]
pub enum Error {
    /// A system call failed: `mkdir /data: read-only file system`.
    #[error("{operation} {}: {}", path.display(), strerror(source))]
    Io { operation: &'static str, path: PathBuf, source: Arc<io::Error> },
    #[error("timed out waiting for the file system")]
    TimedOut,
    #[error(transparent)]
    Panicked(Arc<tokio::task::JoinError>),
    /// A ConfigMap or a Secret could not be read, so what its volume holds may well be right.
    #[error(transparent)]
    Unanswered(Cause),
    #[error("failed to fetch {object}: {source}")]
    Fetch { object: String, source: Cause },
    #[error("{}", kind.not_found(name))]
    NotFound { kind: DataKind, name: String },
    #[error(transparent)]
    Downward(#[from] downward::Error),
    /// What the pod asks for breaks a rule, or is not supported.
    #[error("{0}")]
    Invalid(String),
    #[error("{} is a volume of a kind that is not managed here", .0.display())]
    Foreign(PathBuf),
    /// The cause may tell of the node's files, so it is left out of the text.
    #[error("failed to {step} for {subject}")]
    SubPath { step: &'static str, subject: String, source: Arc<io::Error> },
    #[error("driver name {0} not found in the list of registered CSI drivers")]
    NoDriver(String),
    #[error("driver {name}: {source}")]
    Driver { name: String, source: podwright_grpc::Error },
    /// A driver has answered that it is done, and has left something behind.
    #[error("driver {name}: {source}")]
    LeftBehind { name: String, source: Box<Self> },
    #[error("failed to update the claim's status: {0}")]
    ClaimStatus(#[source] Cause),
    #[error("{operation}.{step} failed for volume {volume:?} : {source}")]
    Mount { operation: &'static str, step: &'static str, volume: String, source: Box<Self> },
    #[error(
        "Unable to attach or mount volumes: unmounted volumes=[{volume}], unattached volumes=[], \
         failed to process volumes=[{volume}]: error processing PVC {claim}: {source}"
    )]
    Claim { volume: String, claim: String, source: Box<Self> },
    #[error("Unable to attach or mount volumes: {0}")]
    PodDir(#[source] Box<Self>),
    /// Several sources of one volume failed.
    #[error("[{}]", join(.0, ", "))]
    Sources(Vec<Self>),
    /// What could not be torn down.
    #[error("{}", join(.0, "; "))]
    TearDown(Vec<Self>),
}

impl Error {
    pub(crate) fn invalid(why: impl Into<String>) -> Self {
        Self::Invalid(why.into())
    }

    pub(crate) fn fetch(object: impl Into<String>) -> impl FnOnce(HostError) -> Self {
        |source| Self::Fetch { object: object.into(), source: source.into() }
    }

    /// Names the step that failed, unless one is named already.
    pub(crate) fn in_step(self, (operation, step): Step, volume: &str) -> Self {
        match self {
            Self::Mount { .. } => self,
            cause => Self::Mount { operation, step, volume: volume.into(), source: cause.into() },
        }
    }

    /// The same for a step of `MountVolume`.
    pub(crate) fn during(self, step: &'static str, volume: &str) -> Self {
        self.in_step(("MountVolume", step), volume)
    }

    pub(crate) fn left_by(self, driver: &str) -> Self {
        Self::LeftBehind { name: driver.into(), source: self.into() }
    }

    /// What a driver has answered.
    pub(crate) fn code(&self) -> Option<Code> {
        if let Self::Driver { source, .. } = self { Some(source.code) } else { None }
    }

    /// Whether a driver has turned a call down for sure, and so is no longer working on it.
    pub(crate) fn is_final(&self) -> bool {
        use Code::{Aborted, Cancelled, DeadlineExceeded, ResourceExhausted, Unavailable};
        let is_open = |code| {
            matches!(code, Aborted | Cancelled | DeadlineExceeded | ResourceExhausted | Unavailable)
        };
        self.code().is_some_and(|code| !is_open(code))
    }
}

fn strerror(error: &io::Error) -> String {
    let mut cause = error.to_string();
    cause.truncate(cause.find(" (os error").unwrap_or(cause.len()));
    if let Some(initial) = cause.get_mut(..1) {
        initial.make_ascii_lowercase();
    }
    cause
}

fn join(errors: &[Error], separator: &str) -> String {
    Vec::from_iter(errors.iter().map(Error::to_string)).join(separator)
}
