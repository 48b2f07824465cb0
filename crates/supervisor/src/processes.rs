//! Finds and kills a container's processes. It all blocks.

use std::{io, os::fd::OwnedFd, thread, time::Duration};

use podwright_host::process::{Process as Stat, has_variable, with_descendants};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

/// Holds a container's ID in the environment of the processes that its supervisor starts.
pub const ID_VARIABLE: &str = "PODWRIGHT_CONTAINER_ID";

const SWEEPS: usize = 250;
const SWEEP_PAUSE: Duration = Duration::from_millis(20);

/// One process within a boot. A later one with the same PID has another start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub(crate) pid: i32,
    start_ticks: u64,
}

impl From<&Stat> for Process {
    fn from(&Stat { pid, start_ticks, .. }: &Stat) -> Self {
        Self { pid, start_ticks }
    }
}

impl Process {
    /// Its ID.
    pub fn pid(self) -> i32 {
        self.pid
    }

    /// The process that has this ID now.
    pub fn of(pid: Pid) -> Option<Self> {
        Stat::read(pid.as_raw_pid()).as_ref().map(Self::from)
    }

    pub(crate) fn parent(self) -> Option<Self> {
        let stat = Stat::read(self.pid).filter(|stat| Self::from(stat) == self)?;
        Self::of(Pid::from_raw(stat.parent)?)
    }

    /// A pidfd, if it still runs. It is taken before the check, so it cannot be a successor's.
    pub fn open(self) -> Option<OwnedFd> {
        let handle = pidfd_open(Pid::from_raw(self.pid)?, PidfdFlags::NONBLOCK).ok()?;
        let stat = Stat::read(self.pid).filter(|stat| !stat.is_zombie)?;
        (Self::from(&stat) == self).then_some(handle)
    }

    /// Sends it SIGKILL, if it still runs.
    pub fn kill(self) {
        let _gone = self.open().map(|handle| pidfd_send_signal(handle, Signal::KILL));
    }
}

/// The children of this process. Their PIDs are safe to signal until it reaps them.
pub(crate) fn own_children() -> impl Iterator<Item = Pid> {
    let own = rustix::process::getpid().as_raw_nonzero().get();
    Stat::all().filter(move |it| it.parent == own).filter_map(|it| Pid::from_raw(it.pid))
}

/// How many of a process's children have ended and wait to be reaped.
pub(crate) fn zombies_of(parent: Pid) -> usize {
    Stat::all().filter(|it| it.is_zombie && it.parent == parent.as_raw_pid()).count()
}

/// Kills what is left of a container whose supervisor has died: its first process, those that carry
/// its ID or whose PIDs pass `is_member`, and all their descendants.
pub fn sweep(id: &str, first: Option<Process>, is_member: impl Fn(i32) -> bool) -> io::Result<()> {
    for _ in 0..SWEEPS {
        let all = Stat::all().filter(|stat| !stat.is_zombie);
        let ours = with_descendants(all, |it| {
            first == Some(it.into()) || is_member(it.pid) || has_variable(it.pid, ID_VARIABLE, id)
        });
        if ours.is_empty() {
            return Ok(());
        }
        ours.iter().for_each(|process| Process::from(process).kill());
        thread::sleep(SWEEP_PAUSE);
    }
    Err(io::Error::other(format!("some processes of container {id} cannot be killed")))
}

#[cfg(test)]
mod tests {
    use std::{os::unix::process::ExitStatusExt, process::Command};

    use super::*;

    #[test]
    fn a_recycled_pid_is_not_killed() {
        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        let process = Process::of(Pid::from_child(&child)).unwrap();
        let predecessor = Process { start_ticks: process.start_ticks - 1, ..process };
        sweep("unused", Some(predecessor), |_| false).unwrap();
        let survived = child.try_wait().unwrap().is_none();
        sweep("unused", Some(process), |_| false).unwrap();
        assert_eq!((survived, child.wait().unwrap().signal()), (true, Some(9)));
    }
}
