//! Facts about this machine.

use std::{
    io,
    path::{Path, PathBuf},
};

use nix::sys::utsname::uname;
use podwright_core::{huge_pages::HugePages, id_set};

use crate::{
    Disk, boot_id,
    cgroup::Hierarchy,
    process_ids,
    pseudo_file::{Meminfo, first_of},
    sysctl::{self, KERNEL_DEFAULTS},
    topology,
};

/// What the machine is and has, as of the agent's start.
#[derive(Debug, Default)]
pub struct MachineInfo {
    /// As the kernel has it.
    pub host_name: String,
    /// Those that are online.
    pub cpus: i64,
    /// In bytes.
    pub memory: i64,
    /// The part of it that is set aside as huge pages.
    pub huge_pages: HugePages,
    /// The size in bytes of the file system that holds the root folder.
    pub disk: i64,
    /// How many there can be.
    pub process_ids: Option<i64>,
    /// Whether any swap is on.
    pub swaps: bool,
    /// How much, in bytes.
    pub swap: i64,
    /// Whether the unified hierarchy is the only one.
    pub cgroup_v2: bool,
    /// The value of each of [`KERNEL_DEFAULTS`], or nothing if it cannot be read.
    pub sysctls: [String; KERNEL_DEFAULTS.len()],
    /// As `uname -r` prints it.
    pub kernel_version: String,
    /// The distribution's `PRETTY_NAME`.
    pub os_image: String,
    /// Names the installation.
    pub machine_id: String,
    /// Names the hardware.
    pub system_uuid: String,
    /// Names this boot.
    pub boot_id: String,
    /// In place of the one in `/sys`, which is read only if something is pinned.
    pub topology: Option<topology::Topology>,
}

/// A fact that no node can do without is missing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum MachineInfoError {
    #[error("cannot read the kernel's name")]
    Kernel(#[source] io::Error),
    #[error("cannot measure the file system of {0}; check --root-dir")]
    Disk(PathBuf),
    #[error("cannot count the CPUs")]
    Cpus,
    #[error("cannot read /proc/meminfo; mount /proc")]
    Memory,
}

impl MachineInfo {
    /// Blocks. `root_dir` need not exist yet.
    pub fn read(root_dir: &Path) -> Result<Self, MachineInfoError> {
        let system = uname().map_err(|errno| MachineInfoError::Kernel(errno.into()))?;
        let online = first_of(&["/sys/devices/system/cpu/online"]);
        let usable = || std::thread::available_parallelism().ok()?.get().try_into().ok();
        let disk =
            Disk::holding(root_dir).ok_or_else(|| MachineInfoError::Disk(root_dir.into()))?;
        let meminfo = Meminfo::read();
        let bytes = |field| i64::try_from(meminfo.bytes(field)?).ok();
        Ok(Self {
            host_name: system.nodename().to_string_lossy().into(),
            cpus: count_cpus(&online).or_else(usable).ok_or(MachineInfoError::Cpus)?,
            memory: bytes("MemTotal").ok_or(MachineInfoError::Memory)?,
            huge_pages: huge_pages(),
            disk: disk.bytes.total,
            process_ids: process_ids().map(|supply| supply.total),
            swaps: first_of(&["/proc/swaps"]).lines().count() > 1,
            swap: bytes("SwapTotal").unwrap_or(0),
            cgroup_v2: Hierarchy::mounted().is_v2(),
            sysctls: KERNEL_DEFAULTS.map(|(name, _)| sysctl::get(name)),
            kernel_version: system.release().to_string_lossy().into(),
            os_image: pretty_name(&first_of(&["/etc/os-release", "/usr/lib/os-release"])).into(),
            machine_id: first_of(&["/etc/machine-id", "/var/lib/dbus/machine-id"]),
            system_uuid: first_of(&[
                "/sys/class/dmi/id/product_uuid",
                "/proc/device-tree/system-id",
                "/etc/machine-id",
            ]),
            boot_id: boot_id().into(),
            topology: None,
        })
    }
}

/// Blocks. The pool of every size that the kernel has, even if it is empty.
pub fn huge_pages() -> HugePages {
    huge_pages_in(Path::new("/sys/kernel/mm/hugepages"))
}

fn huge_pages_in(pools: &Path) -> HugePages {
    let bytes = |(size, pages): (u64, u64)| (size.cast_signed(), (size * pages).cast_signed());
    topology::huge_pages(pools).into_iter().map(bytes).collect()
}

/// The number of CPUs in a list such as `0-3,8`.
fn count_cpus(list: &str) -> Option<i64> {
    id_set::parse(list).ok()?.len().try_into().ok().filter(|count| *count > 0)
}

fn pretty_name(os_release: &str) -> &str {
    let name = os_release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    name.map_or("Linux", |name| name.trim_matches(['"', '\'']))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn cpu_lists_are_counted() {
        let counts = ["0", "0-3", "0-3,8,10-11", ""].map(count_cpus);
        assert_eq!(counts, [Some(1), Some(4), Some(7), None]);
    }

    #[test]
    fn huge_pages_of_every_size_are_read() {
        let pools = tempfile::tempdir().unwrap();
        for (pool, pages) in [("hugepages-2048kB", "512\n"), ("hugepages-1048576kB", "2\n")] {
            fs::create_dir(pools.path().join(pool)).unwrap();
            fs::write(pools.path().join(pool).join("nr_hugepages"), pages).unwrap();
        }
        assert_eq!(huge_pages_in(pools.path()), [(2 << 20, 1 << 30), (1 << 30, 2 << 30)].into());
        assert!(huge_pages_in(&pools.path().join("none")).is_empty());
    }
}
