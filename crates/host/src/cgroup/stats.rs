//! The counters of a cgroup, on version 1 or 2.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use podwright_core::usage::Memory;

use super::hierarchy::{Hierarchy, children, field, members};

/// Version 1 shows the lack of a limit as a number near 2^63.
const UNLIMITED: u64 = 1 << 62;

/// A cgroup, with all below it. A reading is `None` if the cgroup or its controller is missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroup {
    hierarchy: Hierarchy,
    /// Relative to a hierarchy's root.
    path: PathBuf,
}

impl Cgroup {
    /// The cgroup at a path such as `/kubepods/burstable`. It need not exist.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        let path = path.strip_prefix("/").unwrap_or(path).into();
        Self { hierarchy: Hierarchy::mounted(), path }
    }

    /// The cgroup of this process.
    pub fn own() -> Option<Self> {
        let all = procfs::process::Process::myself().ok()?.cgroups().ok()?;
        let controllers: &[&str] = if Hierarchy::mounted().is_v2 { &[] } else { &["memory"] };
        all.into_iter().find(|it| it.controllers == controllers).map(|it| Self::new(it.pathname))
    }

    /// Whether the machine uses cgroup v2.
    pub fn is_v2(&self) -> bool {
        self.hierarchy.is_v2
    }

    /// The time that its processes have run, on all cores together.
    pub fn cpu_time(&self) -> Option<Duration> {
        if self.is_v2() {
            field(&self.read("cpu.stat")?, "usage_usec").map(Duration::from_micros)
        } else {
            self.number("cpuacct.usage").map(Duration::from_nanos)
        }
    }

    /// Its memory.
    pub fn memory(&self) -> Option<Memory> {
        let stat = self.read("memory.stat")?;
        let ([usage, limit], [inactive, rss, faults, major_faults]) = if self.is_v2() {
            (["memory.current", "memory.max"], ["inactive_file", "anon", "pgfault", "pgmajfault"])
        } else {
            (
                ["memory.usage_in_bytes", "memory.limit_in_bytes"],
                ["total_inactive_file", "total_rss", "total_pgfault", "total_pgmajfault"],
            )
        };
        let rss: u64 = field(&stat, rss)?;
        // The root of version 2 has no total.
        let usage = self.number(usage).or_else(|| rss.checked_add(field(&stat, "file")?))?;
        let working_set = usage.saturating_sub(field(&stat, inactive)?);
        let limit = self.number(limit).filter(|limit| *limit < UNLIMITED);
        Some(Memory {
            working_set,
            usage,
            rss,
            available: limit.map(|limit| limit.saturating_sub(working_set)),
            page_faults: field(&stat, faults).unwrap_or(0),
            major_page_faults: field(&stat, major_faults).unwrap_or(0),
        })
    }

    /// How many process IDs it holds. Each thread takes one.
    pub fn processes(&self) -> Option<u64> {
        self.number("pids.current")
    }

    /// The IDs of the processes in it and in its children, which for a pod are its sandbox and
    /// containers. A child is left out if its name holds the ID `except`.
    pub fn members(&self, except: Option<&str>) -> Vec<u32> {
        let own = self.hierarchy.folder("memory", &self.path);
        let is_excepted = |child: &PathBuf| {
            except.zip(child.file_name()).is_some_and(|(id, it)| it.to_string_lossy().contains(id))
        };
        let folders = children(&own).filter(|child| !is_excepted(child)).chain([own]);
        folders.flat_map(|folder| members(&folder)).collect()
    }

    fn read(&self, file: &str) -> Option<String> {
        fs::read_to_string(self.hierarchy.file(&self.path, file)).ok()
    }

    fn number(&self, file: &str) -> Option<u64> {
        self.read(file)?.trim().parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAT_V2: &str =
        "anon_thp 9\nanon 300\nfile 700\ninactive_file 400\npgfault 5\npgmajfault 1";

    fn read(is_v2: bool, files: &[(&str, &str)]) -> (Option<Duration>, Option<Memory>, Vec<u32>) {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = mount.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let cgroup = Cgroup { hierarchy: Hierarchy::at(mount.path(), is_v2), path: "pod".into() };
        (cgroup.cpu_time(), cgroup.memory(), cgroup.members(Some("5a4d")))
    }

    fn memory(usage: u64, available: Option<u64>) -> Option<Memory> {
        let (working_set, page_faults, major_page_faults) = (usage - 400, 5, 1);
        Some(Memory { working_set, usage, rss: 300, available, page_faults, major_page_faults })
    }

    #[test]
    fn both_versions_give_the_same_readings() {
        let stat =
            "rss 1\ntotal_rss 300\ntotal_inactive_file 400\ntotal_pgfault 5\ntotal_pgmajfault 1";
        let v1 = [
            ("cpuacct/pod/cpuacct.usage", "2000000"),
            ("memory/pod/memory.stat", stat),
            ("memory/pod/memory.usage_in_bytes", "1100"),
            ("memory/pod/memory.limit_in_bytes", "2000"),
            ("memory/pod/container/cgroup.procs", "7\n8"),
        ];
        let v2 = [
            ("pod/cpu.stat", "usage_usec 2000\nuser_usec 1"),
            ("pod/memory.stat", STAT_V2),
            ("pod/memory.current", "1100"),
            ("pod/memory.max", "2000"),
            ("pod/cri-containerd-5a4d.scope/cgroup.procs", "6"),
            ("pod/container/cgroup.procs", "7\n8"),
        ];
        let expected = (Some(Duration::from_millis(2)), memory(1100, Some(1300)), vec![7, 8]);
        assert_eq!(read(false, &v1), expected);
        assert_eq!(read(true, &v2), expected);
    }

    #[test]
    fn what_is_missing_is_not_read_as_zero() {
        assert_eq!(read(true, &[]), (None, None, vec![]));
        let like_the_root = [("pod/memory.stat", STAT_V2), ("pod/memory.max", "max")];
        assert_eq!(read(true, &like_the_root).1, memory(1000, None));
    }
}
