//! From a process or a cgroup's ID to the cgroup's path. It all blocks, but for `remembered`.

use std::{
    cmp::Reverse,
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use super::{HostPaths, LookupError};
use crate::lock;

/// The unit of a process's start time, which is part of Linux's ABI.
const MILLIS_PER_TICK: u64 = 10;
/// Reading a file of a process that has just gone fails with it.
const ESRCH: i32 = 3;
const MAX_CGROUPS: usize = 1 << 16;
/// An event may be handled after its cgroup has gone.
const REMOVED_CGROUPS: usize = 4096;

/// By ID, a cgroup's path, or that it had gone before it was seen.
type Paths = HashMap<u64, Option<Arc<str>>>;

/// The node's files, and what has been read of its cgroups.
#[derive(Debug, Default)]
pub(crate) struct Host {
    pub(super) paths: HostPaths,
    /// The path of the root of our cgroup namespace, where the node's tree tells it.
    namespace_root: OnceLock<Option<String>>,
    /// By controller, which is empty for cgroup v2.
    by_id: Mutex<Vec<(String, Paths)>>,
    walking: Mutex<()>,
}

impl Host {
    pub(crate) fn new(paths: HostPaths) -> Self {
        Self { paths, ..Self::default() }
    }

    /// The cgroup of the process that has `pid`, unless it began later than `seen` after boot.
    pub(crate) fn cgroup_of(
        &self,
        pid: u32,
        seen: Option<Duration>,
    ) -> Result<Option<String>, LookupError> {
        let Some(lines) = self.read_process(pid, "cgroup")? else { return Ok(None) };
        // Read last: a process that is still there now was there for the first read too.
        if let Some(seen) = seen
            && self.read_process(pid, "stat")?.and_then(|it| start(&it)).is_none_or(|it| it > seen)
        {
            return Ok(None);
        }
        // On v1 a process that is exiting shows `/`, whatever the reader's namespace.
        let place =
            place(&lines).filter(|(controller, path)| controller.is_empty() || *path != "/");
        Ok(place.map(|(_, path)| self.absolute(path)))
    }

    /// The kernel shows cgroups relative to the reader's cgroup namespace.
    pub(super) fn absolute(&self, shown: &str) -> String {
        let Some(mut root) = self.namespace_root.get_or_init(|| self.find_root()).as_deref() else {
            return shown.into();
        };
        let mut path = shown;
        while let Some(rest) = path.strip_prefix("/..")
            && (rest.is_empty() || rest.starts_with('/'))
        {
            // The tree that we see is only a part of the node's.
            let Some((parent, _)) = root.rsplit_once('/') else { return shown.into() };
            (root, path) = (parent, rest);
        }
        format!("{root}{path}")
    }

    /// Our own cgroup's controller and path, as the kernel shows it.
    pub(super) fn own_cgroup(&self) -> Option<(&'static str, String)> {
        let lines = fs::read_to_string(self.paths.proc.join("self/cgroup")).ok()?;
        place(&lines).map(|(controller, path)| (controller, path.trim_end_matches('/').into()))
    }

    /// Compares where the kernel says that we are with where the node's tree has us.
    fn find_root(&self) -> Option<String> {
        let (controller, shown) = self.own_cgroup()?;
        let (tree, us) = (self.tree(controller), std::process::id().to_string());
        let has_us = |path: &str| {
            let members = fs::read_to_string(below(&tree, path).join("cgroup.procs"));
            members.is_ok_and(|members| members.lines().any(|pid| pid == us))
        };
        if has_us(&shown) {
            return None;
        }
        let (_, real) = walk(&tree).ok()?.into_iter().find(|(_, path)| has_us(path))?;
        real.strip_suffix(&*shown).map(String::from)
    }

    fn read_process(&self, pid: u32, file: &str) -> Result<Option<String>, LookupError> {
        let proc = &self.paths.proc;
        let path = proc.join(format!("{pid}/{file}"));
        match fs::read(&path) {
            Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into())),
            Err(error)
                if error.kind() == io::ErrorKind::NotFound
                    || error.raw_os_error() == Some(ESRCH) =>
            {
                // Without a /proc, every process would seem to have gone.
                let own = proc.join("self");
                fs::symlink_metadata(&own).map(|_| None).map_err(LookupError::at(own))
            }
            Err(error) => Err(LookupError::at(path)(error)),
        }
    }

    /// The answer of an earlier [`path_of`](Self::path_of), or of its walk. IDs are not used again.
    pub(super) fn remembered(&self, controller: &str, id: u64) -> Option<Option<Arc<str>>> {
        lock(&self.by_id).iter().find(|(name, _)| name == controller)?.1.get(&id).cloned()
    }

    /// A cgroup's ID is the inode number of its folder.
    pub(super) fn path_of(
        &self,
        controller: &str,
        id: u64,
    ) -> Result<Option<Arc<str>>, LookupError> {
        let _alone = lock(&self.walking);
        if let Some(answer) = self.remembered(controller, id) {
            return Ok(answer);
        }
        let tree = self.tree(controller);
        let present = walk(&tree).map_err(LookupError::at(tree))?;
        let mut paths: Paths = present.into_iter().map(|(id, path)| (id, Some(path))).collect();
        // IDs rise, so one below the newest will never appear.
        if paths.keys().any(|newer| *newer > id) {
            paths.entry(id).or_default();
        }
        let answer = paths.get(&id).cloned().flatten();

        let mut by_id = lock(&self.by_id);
        let earlier = by_id.extract_if(.., |(name, _)| name == controller);
        let mut removed: Vec<_> =
            earlier.flat_map(|(_, it)| it).filter(|(id, _)| !paths.contains_key(id)).collect();
        removed.sort_unstable_by_key(|(id, path)| Reverse((path.is_some(), *id)));
        paths.extend(removed.into_iter().take(REMOVED_CGROUPS));
        by_id.push((controller.into(), paths));
        Ok(answer)
    }

    /// Beside v1's controllers, v2 is mounted at `unified`.
    fn tree(&self, controller: &str) -> PathBuf {
        let root = &self.paths.cgroups;
        match controller {
            "" if root.join("cgroup.controllers").exists() => root.clone(),
            "" => root.join("unified"),
            _ => root.join(controller),
        }
    }
}

/// The line of `/proc/PID/cgroup` to go by: v1's `memory`, which every container has, or else v2's.
fn place(lines: &str) -> Option<(&'static str, &str)> {
    ["memory", ""].into_iter().find_map(|wanted| {
        let mut places = lines.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let (_, path) = places.find(|(names, _)| names.split(',').any(|name| name == wanted))?;
        Some((wanted, path))
    })
}

/// How long after boot a process began: the 22nd field of its `stat`. The second can hold anything.
fn start(stat: &str) -> Option<Duration> {
    let ticks: u64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
    Some(Duration::from_millis(ticks.checked_mul(MILLIS_PER_TICK)?))
}

#[cfg(unix)]
fn inode(folder: &fs::Metadata) -> u64 {
    std::os::unix::fs::MetadataExt::ino(folder)
}

#[cfg(not(unix))]
fn inode(_: &fs::Metadata) -> u64 {
    0
}

fn below(tree: &Path, path: &str) -> PathBuf {
    tree.join(path.trim_start_matches('/'))
}

/// The ID and path of every cgroup in a tree. The root's path is empty.
fn walk(tree: &Path) -> io::Result<Vec<(u64, Arc<str>)>> {
    let (mut all, mut done) = (vec![(inode(&fs::metadata(tree)?), Arc::<str>::from(""))], 0);
    while let Some((_, parent)) = all.get(done).cloned() {
        let entries = match fs::read_dir(below(tree, &parent)) {
            Err(error) if done == 0 => return Err(error),
            // Any other may go while we walk.
            entries => entries.into_iter().flatten().flatten(),
        };
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())) {
            let Ok(folder) = entry.metadata() else { continue };
            all.push((inode(&folder), format!("{parent}/{}", entry.file_name().display()).into()));
            if all.len() > MAX_CGROUPS {
                return Err(io::Error::other(format!("it has more than {MAX_CGROUPS} cgroups")));
            }
        }
        done += 1;
    }
    Ok(all)
}
