//! What a runtime tells its supervisors.

use std::{io, os::fd::OwnedFd, path::Path};

use rustix::process::Pid;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::children::Children;
use crate::record::{ContainerRecord, Record};

/// How a supervisor starts processes in its container.
#[expect(async_fn_in_trait, reason = "a supervisor has one thread")]
pub trait Container {
    /// The runtime's part of the container's record.
    type Run: Serialize + DeserializeOwned;
    /// Its record [`LAUNCH_FILE`](crate::LAUNCH_FILE).
    type Launch: Record;

    /// The container whose records are in `folder`.
    fn new(
        folder: &Path,
        record: ContainerRecord<Self::Run>,
        launch: Self::Launch,
    ) -> (Self, Options)
    where
        Self: Sized;

    /// Starts a command or, without one, the first process. The process must lead its group, and
    /// be or become a child of this one.
    async fn spawn(
        &self,
        command: Option<&[String]>,
        stdio: Stdio,
        children: &Children,
    ) -> io::Result<Spawned>;

    /// Whether the kernel has killed one of its processes for want of memory.
    fn was_out_of_memory(&self) -> bool;

    /// Frees what it had on the host, once its processes have ended or it has failed to start.
    /// It may block, and wait for programs that it starts.
    fn release(&self);
}

/// How the first process is treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    /// Whether it has an input, to which attached clients write.
    pub stdin: bool,
    /// Whether that is closed after the first such client.
    pub stdin_once: bool,
    /// Whether it has a terminal.
    pub tty: bool,
    /// The number of the signal that asks it to stop.
    pub stop_signal: i32,
}

impl Default for Options {
    fn default() -> Self {
        Self { stdin: false, stdin_once: false, tty: false, stop_signal: nix::libc::SIGTERM }
    }
}

/// The standard streams for a new process.
pub struct Stdio {
    /// A pipe, or `/dev/null`.
    pub stdin: OwnedFd,
    /// A pipe.
    pub stdout: OwnedFd,
    /// A pipe.
    pub stderr: OwnedFd,
    /// Whether it gets a new terminal in their place.
    pub tty: bool,
}

/// A process that has started.
pub struct Spawned {
    /// Its ID.
    pub pid: Pid,
    /// The master of its terminal.
    pub terminal: Option<OwnedFd>,
}
