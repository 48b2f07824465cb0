//! A hook's process, and those that it starts.

use std::{fs, io, os::fd::AsRawFd, path::PathBuf, sync::Mutex};

use podwright_host::process::{Process, with_descendants};
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::process::{Child, Command};

use crate::lock;

/// The hooks whose exits tokio waits for.
static RUNNING: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// Killed when dropped, unless it has been waited for.
pub(super) struct Tree {
    pub(super) child: Child,
    /// Also the ID of its process group.
    pid: Pid,
    /// The pipes of its output, as `/proc` names them.
    pipes: Vec<PathBuf>,
}

impl Tree {
    pub(super) fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut running = lock(&RUNNING);
        let child = command.process_group(0).spawn()?;
        let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let pid = pid.ok_or_else(|| io::Error::other("it has no process ID"))?;
        running.push(pid);
        let stdout = child.stdout.as_ref().map(AsRawFd::as_raw_fd);
        let ends = stdout.into_iter().chain(child.stderr.as_ref().map(AsRawFd::as_raw_fd));
        let pipes = ends.flat_map(|end| fs::read_link(format!("/proc/self/fd/{end}"))).collect();
        Ok(Self { child, pid, pipes })
    }

    /// Kills the process group, and the descendants that have left it, as `timeout` does.
    /// One that has lost its parent too is known by the output that it holds open.
    pub(super) fn kill(&self) {
        // Once it has been waited for, its ID may be another's.
        if self.child.id().is_none() {
            return;
        }
        // Stopped, it neither forks nor exits, so the tree holds still while it is read.
        let _ = process::kill_process_group(self.pid, Signal::STOP);
        let leader = self.pid.as_raw_pid();
        let is_ours =
            |it: &Process| it.pid == leader || it.group == leader || writes_to(it.pid, &self.pipes);
        for Process { pid, .. } in with_descendants(Process::all(), is_ours) {
            let _ = Pid::from_raw(pid).map(|pid| process::kill_process(pid, Signal::KILL));
        }
        let _ = process::kill_process_group(self.pid, Signal::KILL);
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.kill();
        let mut running = lock(&RUNNING);
        running.retain(|pid| *pid != self.pid);
        if process::getpid().is_init() {
            reap_orphans(&running);
        }
    }
}

/// The first process of a container inherits what hooks leave behind. Children in our own group
/// were started by another part of the program, which waits for them itself.
fn reap_orphans(running: &[Pid]) {
    let own_group = Process::read(1).map(|own| own.group);
    let orphans = Process::all().filter(|it| it.parent == 1 && Some(it.group) != own_group);
    for pid in orphans.filter_map(|it| Pid::from_raw(it.pid)).filter(|it| !running.contains(it)) {
        let _ = process::waitpid(Some(pid), WaitOptions::NOHANG);
    }
}

fn writes_to(pid: i32, pipes: &[PathBuf]) -> bool {
    let target = |fd| fs::read_link(format!("/proc/{pid}/fd/{fd}"));
    [1, 2].into_iter().flat_map(target).any(|file| pipes.contains(&file))
}
