//! The machine's memory, file systems and process IDs.

use std::{fs, os::unix::fs::MetadataExt, path::Path, sync::LazyLock};

use podwright_core::usage::{FsUsage, Memory};
use procfs::{Current, LoadAverage, sys::kernel};

use crate::{Cgroup, cgroup::Swap, pseudo_file::Meminfo};

/// How much there is of something, and how much of it is free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    /// All of it.
    pub total: i64,
    /// What can still be had.
    pub free: i64,
}

/// A file system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Disk {
    /// Its space. The blocks that are reserved for root are not free.
    pub bytes: Capacity,
    /// Its inodes. The total is 0 where they are made on demand, as on btrfs.
    pub inodes: Capacity,
    /// The space that files take.
    pub used_bytes: u64,
    /// Equal for two paths on one file system.
    pub device: u64,
}

impl Disk {
    /// The file system in which `path` is, or would be created. Blocks.
    pub fn holding(path: &Path) -> Option<Self> {
        path.ancestors().find_map(Self::at)
    }

    /// What all its files take.
    pub fn used(self) -> FsUsage {
        let inodes = self.inodes.total.saturating_sub(self.inodes.free);
        FsUsage { bytes: self.used_bytes, inodes: inodes.try_into().unwrap_or(0) }
    }

    /// The file system of a path that exists. Blocks.
    pub fn at(path: &Path) -> Option<Self> {
        let stats = rustix::fs::statvfs(path).ok()?;
        let bytes = |blocks: u64| blocks.saturating_mul(stats.f_frsize);
        let supply = |total: u64, free: u64| Capacity {
            total: total.try_into().unwrap_or(i64::MAX),
            free: free.try_into().unwrap_or(i64::MAX),
        };
        Some(Self {
            bytes: supply(bytes(stats.f_blocks), bytes(stats.f_bavail)),
            inodes: supply(stats.f_files, stats.f_ffree),
            used_bytes: bytes(stats.f_blocks.saturating_sub(stats.f_bfree)),
            device: fs::metadata(path).ok()?.dev(),
        })
    }
}

/// The machine's process IDs, of which each thread takes one.
pub fn process_ids() -> Option<Capacity> {
    let total = i64::from(kernel::pid_max().ok()?).min(kernel::threads_max().ok()?.into());
    Some(Capacity { total, free: total - i64::from(LoadAverage::current().ok()?.max) })
}

/// Differs after each boot. Empty if the kernel does not tell.
pub fn boot_id() -> &'static str {
    static ID: LazyLock<String> = LazyLock::new(|| kernel::random::boot_id().unwrap_or_default());
    ID.trim()
}

/// The machine's memory as the kubelet counts it: that of the root cgroup, with all the machine's
/// memory as its limit.
pub fn node_memory() -> Option<Memory> {
    let meminfo = Meminfo::read();
    let total = meminfo.bytes("MemTotal")?;
    let without_cgroup = || {
        Some(Memory {
            working_set: total.saturating_sub(meminfo.bytes("MemAvailable")?),
            usage: total.saturating_sub(meminfo.bytes("MemFree")?),
            rss: meminfo.bytes("AnonPages")?,
            ..Memory::default()
        })
    };
    let memory = Cgroup::new("/").memory().or_else(without_cgroup)?;
    Some(Memory { available: Some(total.saturating_sub(memory.working_set)), ..memory })
}

/// The machine's swap. Its limit is 0 if it has none.
pub fn node_swap() -> Option<Swap> {
    let meminfo = Meminfo::read();
    let total = meminfo.bytes("SwapTotal")?;
    Some(Swap { used: total.saturating_sub(meminfo.bytes("SwapFree")?), limit: Some(total) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_machine_is_measured_before_the_root_folder_exists() {
        let disk = Disk::holding(&std::env::temp_dir().join("no/such/folder")).unwrap();
        for supply in [process_ids().unwrap(), disk.bytes] {
            assert!((1..=supply.total).contains(&supply.free), "{supply:?}");
        }
        let memory = node_memory().unwrap();
        assert!((1..=memory.usage).contains(&memory.working_set), "{memory:?}");
        assert!(memory.available > Some(0), "{memory:?}");
    }
}
