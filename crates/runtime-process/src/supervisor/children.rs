//! The supervisor's children. A PID is signalled only before it is reaped, so it cannot be stale.

use std::{
    cell::RefCell,
    io,
    os::fd::{AsFd, OwnedFd},
};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, wait};
use tokio::{net::unix::pipe::Receiver, sync::oneshot};

use super::spawn::Spawner;
use crate::processes;

/// The most that a pipe holds, unless root has enlarged it.
const MAX_PIPE_SIZE: usize = 1 << 20;

pub(super) struct Child {
    pub(super) pid: Pid,
    /// The exit code, or 128 plus the signal.
    pub(super) exit: oneshot::Receiver<i32>,
    pub(super) stdout: Receiver,
    pub(super) stderr: Receiver,
}

/// Those that were spawned and are not reaped yet.
#[derive(Default)]
pub(super) struct Children(RefCell<Vec<(Pid, oneshot::Sender<i32>)>>);

impl Children {
    pub(super) fn spawn(&self, spawner: &Spawner, command: &[String]) -> io::Result<Child> {
        let pipe = || -> io::Result<(Receiver, OwnedFd)> {
            let (reader, writer) = io::pipe()?;
            Ok((Receiver::from_owned_fd(reader.into())?, writer.into()))
        };
        let ((stdout, to_stdout), (stderr, to_stderr)) = (pipe()?, pipe()?);
        let pid = spawner.spawn(command, to_stdout, to_stderr)?;
        let (report, exit) = oneshot::channel();
        self.0.borrow_mut().push((pid, report));
        Ok(Child { pid, exit, stdout, stderr })
    }

    /// Collects those that have ended, adopted ones too. Returns whether any is left.
    pub(super) fn reap(&self) -> bool {
        loop {
            let (pid, status) = match wait(WaitOptions::NOHANG) {
                Ok(Some(ended)) => ended,
                Ok(None) => return true,
                Err(_) => return false,
            };
            let by_signal = status.terminating_signal().map(|signal| 128 + signal);
            let code = status.exit_status().or(by_signal).unwrap_or(255);
            for (_, report) in self.0.borrow_mut().extract_if(.., |(own, _)| *own == pid) {
                let _unheard = report.send(code);
            }
        }
    }

    fn has(&self, pid: Pid) -> bool {
        self.0.borrow().iter().any(|(own, _)| *own == pid)
    }

    pub(super) fn signal(&self, pid: Pid, signal: Signal) {
        if self.has(pid) {
            let _ending = kill_process(pid, signal);
        }
    }

    pub(super) fn kill_group(&self, leader: Pid) {
        if self.has(leader) {
            kill_with_group(leader);
        }
    }

    /// Their own children are adopted in turn, so repeat it until none is left.
    ///
    /// Returns those that were left, or `None` if there is none.
    pub(super) fn kill_all(&self) -> Option<Vec<Pid>> {
        let left = self.reap().then(|| Vec::from_iter(processes::own_children()))?;
        left.iter().copied().for_each(kill_with_group);
        Some(left)
    }
}

fn kill_with_group(pid: Pid) {
    let _leads_none = kill_process_group(pid, Signal::KILL);
    let _ending = kill_process(pid, Signal::KILL);
}

/// Takes what is in a pipe now. Waiting for its end could be for ever, if it was passed on.
pub(super) fn drain(pipe: &Receiver, mut take: impl FnMut(&[u8])) {
    let mut buffer = [0; 4096];
    for _ in 0..MAX_PIPE_SIZE / buffer.len() {
        match rustix::io::read(pipe.as_fd(), &mut buffer) {
            Ok(count @ 1..) => take(&buffer[..count]),
            _ => return,
        }
    }
}
