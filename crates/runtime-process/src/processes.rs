//! The host's processes, as `/proc` shows them. It all blocks.

use std::{fs, io, path::PathBuf, sync::LazyLock, thread, time::Duration};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

/// Holds the container's ID in the environment of its processes.
pub(crate) const ID_VARIABLE: &str = "PODWRIGHT_CONTAINER_ID";

const SWEEPS: usize = 250;
const SWEEP_PAUSE: Duration = Duration::from_millis(20);

/// Differs after each boot.
pub(crate) fn boot_id() -> &'static str {
    static ID: LazyLock<String> =
        LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default());
    ID.trim()
}

/// One process within a boot. A later one with the same PID has another start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Process {
    pub(crate) pid: i32,
    start_ticks: u64,
}

pub(crate) struct Stat {
    pub(crate) process: Process,
    pub(crate) parent: i32,
    /// Its CPU time.
    pub(crate) ticks: u64,
    /// That of the children that it has reaped.
    pub(crate) children_ticks: u64,
    pub(crate) resident_pages: u64,
    is_zombie: bool,
}

impl Stat {
    fn read(pid: i32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        // The name before it may hold any character.
        let mut fields = text.rsplit_once(')')?.1.split_whitespace();
        let (is_zombie, parent) = (fields.next()? == "Z", fields.next()?.parse().ok()?);
        let mut after = |skipped| fields.nth(skipped)?.parse::<u64>().ok();
        let (ticks, children_ticks) = (after(9)? + after(0)?, after(0)? + after(0)?);
        let process = Process { pid, start_ticks: after(4)? };
        Some(Self { process, parent, ticks, children_ticks, resident_pages: after(1)?, is_zombie })
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::read(entry.file_name().to_str()?.parse().ok()?))
    }
}

impl Process {
    pub(crate) fn of(pid: Pid) -> Option<Self> {
        Some(Stat::read(pid.as_raw_nonzero().get())?.process)
    }

    /// The handle is taken before the check, so the signal cannot reach a successor.
    fn kill(self) {
        if let Some(pid) = Pid::from_raw(self.pid)
            && let Ok(handle) = pidfd_open(pid, PidfdFlags::empty())
            && Self::of(pid) == Some(self)
        {
            let _gone = pidfd_send_signal(handle, Signal::KILL);
        }
    }

    fn has_variable(self, assignment: &str) -> bool {
        let environment = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|entry| entry == assignment.as_bytes())
    }
}

/// The children of this process. Their PIDs are safe to signal until it reaps them.
pub(crate) fn own_children() -> impl Iterator<Item = Pid> {
    let own = rustix::process::getpid().as_raw_nonzero().get();
    Stat::all().filter(move |it| it.parent == own).filter_map(|it| Pid::from_raw(it.process.pid))
}

/// Kills what is left of a container whose supervisor has died: its first process, those that
/// carry its ID or are in its cgroups, and all their descendants.
pub(crate) fn sweep(id: &str, first: Option<Process>, cgroups: &[PathBuf]) -> io::Result<()> {
    let mark = format!("{ID_VARIABLE}={id}");
    for _ in 0..SWEEPS {
        let all: Vec<_> = Stat::all().filter(|stat| !stat.is_zombie).collect();
        let members = crate::cgroup::members(cgroups);
        let (mut ours, mut others): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|Stat { process, .. }| {
                first == Some(*process)
                    || members.contains(&process.pid)
                    || process.has_variable(&mark)
            });
        if ours.is_empty() {
            return Ok(());
        }
        while let Some(Stat { process, .. }) = ours.pop() {
            ours.extend(others.extract_if(.., |other| other.parent == process.pid));
            process.kill();
        }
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
        sweep("unused", Some(predecessor), &[]).unwrap();
        let survived = child.try_wait().unwrap().is_none();
        sweep("unused", Some(process), &[]).unwrap();
        assert_eq!((survived, child.wait().unwrap().signal()), (true, Some(9)));
    }
}
