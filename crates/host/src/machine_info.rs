//! Facts about this machine.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use nix::sys::utsname::uname;

use crate::{
    Disk, boot_id, process_ids,
    pseudo_file::{Meminfo, first_of},
    sysctl::{self, KERNEL_DEFAULTS},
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
    pub huge_pages: i64,
    /// The size in bytes of the file system that holds the root folder.
    pub disk: i64,
    /// How many there can be.
    pub process_ids: Option<i64>,
    /// Whether any swap is on.
    pub swaps: bool,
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
        Ok(Self {
            host_name: system.nodename().to_string_lossy().into(),
            cpus: count_cpus(&online).or_else(usable).ok_or(MachineInfoError::Cpus)?,
            memory: memory().ok_or(MachineInfoError::Memory)?,
            huge_pages: huge_pages(Path::new("/sys/kernel/mm/hugepages")),
            disk: disk.bytes.total,
            process_ids: process_ids().map(|supply| supply.total),
            swaps: first_of(&["/proc/swaps"]).lines().count() > 1,
            cgroup_v2: Path::new("/sys/fs/cgroup/cgroup.controllers").exists(),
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
        })
    }
}

/// In bytes.
fn memory() -> Option<i64> {
    Meminfo::read().bytes("MemTotal")?.try_into().ok()
}

/// In bytes, of the pools of every page size. Each is a folder such as `hugepages-2048kB`.
fn huge_pages(pools: &Path) -> i64 {
    let bytes = |pool: fs::DirEntry| {
        let name = pool.file_name();
        let kib: i64 =
            name.to_str()?.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
        let pages = fs::read_to_string(pool.path().join("nr_hugepages")).ok()?;
        Some(pages.trim().parse::<i64>().ok()? * kib * 1024)
    };
    fs::read_dir(pools).into_iter().flatten().flatten().filter_map(bytes).sum()
}

/// The number of CPUs in a list such as `0-3,8`.
fn count_cpus(list: &str) -> Option<i64> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<i64>().ok()? - first.parse::<i64>().ok()? + 1)
    };
    list.split(',').map(count).sum()
}

fn pretty_name(os_release: &str) -> &str {
    let name = os_release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    name.map_or("Linux", |name| name.trim_matches(['"', '\'']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_are_counted() {
        let counts = ["0", "0-3", "0-3,8,10-11", ""].map(count_cpus);
        assert_eq!(counts, [Some(1), Some(4), Some(7), None]);
    }

    #[test]
    fn huge_pages_of_every_size_are_summed() {
        let pools = tempfile::tempdir().unwrap();
        for (pool, pages) in [("hugepages-2048kB", "512\n"), ("hugepages-1048576kB", "2\n")] {
            fs::create_dir(pools.path().join(pool)).unwrap();
            fs::write(pools.path().join(pool).join("nr_hugepages"), pages).unwrap();
        }
        assert_eq!(huge_pages(pools.path()), 3 << 30);
        assert_eq!(huge_pages(&pools.path().join("none")), 0);
    }
}
