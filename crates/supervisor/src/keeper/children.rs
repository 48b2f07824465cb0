//! The supervisor's children. A PID is signalled only before it is reaped, so it cannot be stale.

use std::{
    cell::{Cell, RefCell},
    io,
    process::Command,
};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, wait};
use tokio::sync::oneshot;

use crate::processes;

/// The exit code, or 128 plus the signal.
pub(super) type Exit = oneshot::Receiver<i32>;

/// A supervisor reaps every child itself, so it starts programs only through this.
#[derive(Default)]
pub struct Children {
    /// Those that were spawned and are not reaped yet.
    known: RefCell<Vec<(Pid, oneshot::Sender<i32>)>>,
    /// How many starts are under way, whose processes may end before their IDs are told.
    starts: Cell<usize>,
    /// The strangers that have ended meanwhile.
    unclaimed: RefCell<Vec<(Pid, i32)>>,
}

/// Runs when it is dropped.
struct Deferred<F: FnMut()>(F);

impl<F: FnMut()> Drop for Deferred<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Children {
    /// Runs a program to its end, and returns its exit code. Dropping the future kills it.
    pub async fn run(&self, mut command: Command) -> io::Result<i32> {
        #[allow(clippy::zombie_processes, reason = "`reap` waits for it")]
        let pid = Pid::from_child(&command.spawn()?);
        drop(command);
        let (report, exit) = oneshot::channel();
        self.known.borrow_mut().push((pid, report));
        let _abandoned = Deferred(|| self.signal(pid, Signal::KILL.as_raw()));
        Ok(exit.await.unwrap_or(255))
    }

    /// Follows the process that `start` tells of.
    pub(super) async fn adopt<T>(
        &self,
        start: impl Future<Output = io::Result<(Pid, T)>>,
    ) -> io::Result<(Pid, Exit, T)> {
        self.starts.update(|count| count + 1);
        let _ended = Deferred(|| {
            self.starts.update(|count| count - 1);
            self.unclaimed.borrow_mut().retain(|_| self.starts.get() > 0);
        });
        let (pid, rest) = start.await?;
        let (report, exit) = oneshot::channel();
        match self.unclaimed.borrow_mut().extract_if(.., |(other, _)| *other == pid).last() {
            Some((_, code)) => drop(report.send(code)),
            None => self.known.borrow_mut().push((pid, report)),
        }
        Ok((pid, exit, rest))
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
            match self.known.borrow_mut().extract_if(.., |(own, _)| *own == pid).next() {
                Some((_, report)) => drop(report.send(code)),
                None if self.starts.get() > 0 => self.unclaimed.borrow_mut().push((pid, code)),
                None => {}
            }
        }
    }

    pub(super) fn has(&self, pid: Pid) -> bool {
        self.known.borrow().iter().any(|(own, _)| *own == pid)
    }

    pub(super) fn signal(&self, pid: Pid, signal: i32) {
        if self.has(pid) {
            #[expect(unsafe_code, reason = "the safe wrappers lack the real-time signals")]
            // SAFETY: it takes two numbers, and signals another process.
            let _ending = unsafe { nix::libc::kill(pid.as_raw_pid(), signal) };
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
