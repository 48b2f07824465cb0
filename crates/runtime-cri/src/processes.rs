//! The containers' processes, as far as `/proc` shows them.

use std::fs;

/// Every runtime names a container's cgroup after its ID.
pub(crate) fn is_in_container(pid: i32, id: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|cgroups| cgroups.contains(id))
}

pub(crate) struct Process {
    pub(crate) pid: i32,
    pub(crate) parent: i32,
    pub(crate) group: i32,
    pub(crate) session: i32,
    pub(crate) is_zombie: bool,
}

impl Process {
    /// This is slow on a full node.
    pub(crate) fn all() -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|it| Self::read(it.file_name().to_str()?.parse().ok()?)).collect()
    }

    pub(crate) fn is_running(pid: i32) -> bool {
        Self::read(pid).is_some_and(|process| !process.is_zombie)
    }

    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name before these may hold any byte.
        let mut fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?.split(' ');
        let is_zombie = fields.nth(1)? == "Z";
        let mut id = || fields.next()?.parse().ok();
        Some(Self { pid, parent: id()?, group: id()?, session: id()?, is_zombie })
    }
}
