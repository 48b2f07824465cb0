//! The work of an allocator that takes time: calls to plugins, and writes to disk.

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

/// A point in a pod's life at which allocators may hold it up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step<'a> {
    /// Before it is checked for admission.
    Admit,
    /// After admission or adoption, and before its sandbox or any container is started.
    Prepare,
    /// Before the container of this name is configured and created.
    Create(&'a str),
    /// Once all of it has stopped. Only the pod's UID is sure to be known.
    Release,
}

/// Runs outside the allocators' lock. It may be dropped at any point, and is asked for again, with
/// a back-off, if it fails.
pub type Task = BoxFuture<'static, Result<(), Warning>>;

/// What holds a pod up. It becomes an event and a line in the log.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Warning {
    /// The event's reason.
    pub reason: &'static str,
    /// Its text is the event's message, and must hold no secret.
    pub cause: Box<dyn std::error::Error + Send + Sync>,
}

impl Warning {
    /// A warning with this reason and cause.
    pub fn new(
        reason: &'static str,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self { reason, cause: cause.into() }
    }
}

/// Lets a [`Task`] say what it waits for, and go on waiting.
#[derive(Clone, Debug)]
pub struct Warnings(mpsc::Sender<Warning>);

impl Warnings {
    /// The sender, and what it sends.
    pub fn channel() -> (Self, mpsc::Receiver<Warning>) {
        let (sender, receiver) = mpsc::channel(16);
        (Self(sender), receiver)
    }

    /// Sends a warning, unless too many are on their way already.
    pub fn send(&self, warning: Warning) {
        let _dropped = self.0.try_send(warning);
    }
}
