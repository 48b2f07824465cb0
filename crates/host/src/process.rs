//! The machine's processes, as `/proc` shows them. It all blocks.

use std::{fs, io, os::fd::OwnedFd, time::Duration};

use procfs::process::{Process as Handle, all_processes};
use tokio::io::{Interest, unix::AsyncFd};

/// A process at one moment.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Process {
    /// Its ID.
    pub pid: i32,
    /// Its parent's, or 0 if that is in another PID namespace.
    pub parent: i32,
    /// Its process group's.
    pub group: i32,
    /// Its session's.
    pub session: i32,
    /// Whether it has ended, and waits to be reaped.
    pub is_zombie: bool,
    /// When it started, in ticks since the boot. A later process with its ID has another.
    pub start_ticks: u64,
    /// Its CPU time.
    pub cpu_time: Duration,
    /// That of the children that it has reaped.
    pub children_cpu_time: Duration,
    /// Its resident memory, in bytes.
    pub rss: u64,
}

impl Process {
    /// The process with this ID, if there is one.
    pub fn read(pid: i32) -> Option<Self> {
        Self::of(Handle::new(pid).ok()?)
    }

    /// All that can be seen. This is slow on a full node.
    pub fn all() -> impl Iterator<Item = Self> {
        all_processes().into_iter().flatten().flatten().filter_map(Self::of)
    }

    /// Whether there is a process with this ID that has not ended.
    pub fn is_running(pid: i32) -> bool {
        Self::read(pid).is_some_and(|process| !process.is_zombie)
    }

    fn of(handle: Handle) -> Option<Self> {
        let stat = handle.stat().ok()?;
        let time = |ticks: u64| Duration::from_millis(ticks * 1000 / procfs::ticks_per_second());
        Some(Self {
            pid: handle.pid,
            parent: stat.ppid,
            group: stat.pgrp,
            session: stat.session,
            is_zombie: stat.state == 'Z',
            start_ticks: stat.starttime,
            cpu_time: time(stat.utime + stat.stime),
            children_cpu_time: time((stat.cutime + stat.cstime).unsigned_abs()),
            rss: stat.rss * procfs::page_size(),
        })
    }
}

/// Those of `all` that are roots, and their descendants, each once: a table that was not read in
/// one instant is not trusted to be a tree.
pub fn with_descendants(
    all: impl Iterator<Item = Process>,
    is_root: impl Fn(&Process) -> bool,
) -> Vec<Process> {
    let (mut pending, mut others): (Vec<_>, Vec<_>) = all.partition(is_root);
    let next = || {
        pending
            .pop()
            .inspect(|it| pending.extend(others.extract_if(.., |other| other.parent == it.pid)))
    };
    std::iter::from_fn(next).collect()
}

/// Has tokio watch a pidfd, which is readable once its process has ended.
pub fn watch_exit(pidfd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    #[expect(unsafe_code, reason = "tokio cannot know that the descriptor stays open")]
    // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as the `AsyncFd` owns it.
    Ok(unsafe { AsyncFd::register_with_interest(pidfd, Interest::READABLE) }?)
}

/// Every runtime names a container's cgroup after its ID.
pub fn is_in_container(pid: i32, id: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|cgroups| cgroups.contains(id))
}

/// Whether a process was started with this variable.
pub fn has_variable(pid: i32, name: &str, value: &str) -> bool {
    // This is asked of every process of the machine, so the environment is not parsed.
    let wanted = format!("{name}={value}");
    fs::read(format!("/proc/{pid}/environ"))
        .is_ok_and(|all| all.split(|byte| *byte == 0).any(|it| it == wanted.as_bytes()))
}

/// The time that a process's first thread has run, which is finer than a tick.
pub fn scheduled_time(pid: i32) -> Option<Duration> {
    Some(Duration::from_nanos(Handle::new(pid).ok()?.schedstat().ok()?.sum_exec_runtime))
}
