//! The counters of a cgroup, on version 1 or 2. It all blocks, if only briefly.

mod block_io;
mod figures;
mod files;
mod pressure;
#[cfg(test)]
mod tests;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use podwright_core::usage::Memory;

pub use self::{
    block_io::BlockIo,
    figures::{Figure, Figures},
    pressure::{Pressure, Stall},
};
use super::hierarchy::{Hierarchy, children, members, oom_kills};

/// A container's cgroup, its children and theirs.
const SEARCHED_LEVELS: usize = 3;

/// A cgroup, with all below it. A reading is `None` if the cgroup or its controller is missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroup {
    hierarchy: Hierarchy,
    /// Relative to a hierarchy's root.
    path: PathBuf,
}

/// Swap, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Swap {
    /// What is in use.
    pub used: u64,
    /// The most that can be, if there is a limit.
    pub limit: Option<u64>,
}

impl Cgroup {
    /// The cgroup at a path such as `/kubepods/burstable`. It need not exist.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self::within(Hierarchy::mounted(), path)
    }

    /// The same in any hierarchy.
    pub fn within(hierarchy: Hierarchy, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        Self { hierarchy, path: path.strip_prefix("/").unwrap_or(path).into() }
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

    /// Its path from the root, without the first slash.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The last part of its path.
    pub fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// The cgroups right below it.
    pub fn children(&self) -> Vec<Self> {
        let child = |folder: PathBuf| {
            let path = self.path.join(folder.file_name()?);
            Some(Self { hierarchy: self.hierarchy.clone(), path })
        };
        children(&self.folder()).filter_map(child).collect()
    }

    /// Whether it is that of the container or sandbox with this ID: `ID`, `crio-ID`,
    /// `cri-containerd-ID.scope` and so on, but not that of CRI-O's monitor of it.
    pub fn is_of_container(&self, id: &str) -> bool {
        let prefix = self.name().trim_end_matches(".scope").strip_suffix(id);
        prefix.is_some_and(|it| it.is_empty() || (it.ends_with('-') && !it.ends_with("conmon-")))
    }

    /// The one that has a container's limits. Under systemd, crun sets them on a child of the scope.
    pub fn with_limits(&self) -> Self {
        let child = Self { hierarchy: self.hierarchy.clone(), path: self.path.join("container") };
        if self.name().ends_with(".scope") && child.folder().is_dir() {
            child
        } else {
            self.clone()
        }
    }

    /// The time that its processes have run, on all cores together.
    pub fn cpu_time(&self) -> Option<Duration> {
        self.figure(Figure::CpuTime).map(Duration::from_nanos)
    }

    /// Its memory.
    pub fn memory(&self) -> Option<Memory> {
        self.figures(|it| matches!(it, Figure::MemoryUsage | Figure::Rss | Figure::MemoryLimit))
            .memory()
    }

    /// Its swap, if the kernel accounts for it.
    pub fn swap(&self) -> Option<Swap> {
        let figures = self.figures(|it| match it {
            Figure::MemoryLimit => !self.is_v2(),
            _ => matches!(it, Figure::Swap | Figure::SwapLimit),
        });
        let memory = figures.get(Figure::MemoryLimit).unwrap_or(0);
        let limit = figures.get(Figure::SwapLimit).map(|limit| limit.saturating_sub(memory));
        Some(Swap { used: figures.get(Figure::Swap)?, limit })
    }

    /// How many of its processes the kernel has killed for want of memory.
    pub fn oom_kills(&self) -> Option<u64> {
        oom_kills(&self.folder())
    }

    /// How many process IDs it holds. Each thread takes one.
    pub fn processes(&self) -> Option<u64> {
        self.figure(Figure::Threads)
    }

    /// The IDs of a container's processes, at the highest level that has any. crun puts them in a
    /// child named `container`, and a systemd in the container moves them on to a child of that.
    pub fn nearest_members(&self) -> Vec<u32> {
        let mut level = vec![self.folder()];
        for _ in 0..SEARCHED_LEVELS {
            let found = Vec::from_iter(level.iter().flat_map(|it| members::<u32>(it)));
            if !found.is_empty() {
                return found;
            }
            level = Vec::from_iter(level.iter().flat_map(|it| children(it)));
        }
        Vec::new()
    }

    /// The IDs of the processes in it and in its children, which for a pod are its sandbox and
    /// containers. A child is left out if its name holds the ID `except`, and so are CRI-O's monitors.
    pub fn members(&self, except: Option<&str>) -> Vec<u32> {
        let is_counted = |child: &Self| {
            !except.into_iter().chain(["conmon-"]).any(|it| child.name().contains(it))
        };
        let below = self.children().into_iter().filter(is_counted);
        below.flat_map(|child| child.nearest_members()).chain(members(&self.folder())).collect()
    }

    fn folder(&self) -> PathBuf {
        self.hierarchy.folder("memory", &self.path)
    }

    fn figure(&self, figure: Figure) -> Option<u64> {
        self.figures(|it| it == figure).get(figure)
    }
}
