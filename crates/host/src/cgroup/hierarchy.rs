//! The cgroup file system: one tree on version 2, one for each controller on version 1. It blocks,
//! though only a removal and a lowered memory limit do so for long.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    str::FromStr,
    sync::LazyLock,
    thread,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::{AccessFlags, Pid, access},
};
use podwright_core::file::at;

use super::limits::Limits;

const MOUNT: &str = "/sys/fs/cgroup";
/// How many milliseconds killed processes get to go, round by round.
const KILL_PAUSES: [u64; 4] = [2, 20, 200, 1000];
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];

/// The CPU shares of cgroups, by path.
pub type Shares = BTreeMap<String, i64>;

/// The cgroup file system.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hierarchy {
    mount: PathBuf,
    pub(super) is_v2: bool,
}

impl Hierarchy {
    /// The machine's own.
    pub fn mounted() -> Self {
        static IS_V2: LazyLock<bool> =
            LazyLock::new(|| Path::new(MOUNT).join("cgroup.controllers").exists());
        Self::at(MOUNT, *IS_V2)
    }

    /// One that is mounted elsewhere.
    pub fn at(mount: impl Into<PathBuf>, is_v2: bool) -> Self {
        Self { mount: mount.into(), is_v2 }
    }

    /// Where it is mounted.
    pub fn mount(&self) -> &Path {
        &self.mount
    }

    /// A cgroup2 mount beside version 1 controllers does not count.
    pub fn is_v2(&self) -> bool {
        self.is_v2
    }

    /// The controllers that limits need, and that it lacks.
    pub fn missing_controllers(&self) -> impl Iterator<Item = &'static str> {
        CONTROLLERS.into_iter().filter(|name| !self.has_controller(name))
    }

    pub(super) fn has_controller(&self, name: &str) -> bool {
        match self.is_v2 {
            true => lists(&read(&self.mount.join("cgroup.controllers")), name),
            false => self.mount.join(name).is_dir(),
        }
    }

    /// Fails, naming the folder, if this process may not create cgroups at `path`.
    pub fn check_writable(&self, path: &str) -> io::Result<()> {
        let (tree, folder) = (self.folder("cpu", ""), self.folder("cpu", path));
        let nearest = folder.ancestors().find(|it| it.is_dir()).filter(|it| it.starts_with(&tree));
        nearest.map_or(Ok(()), |it| access(it, AccessFlags::W_OK).map_err(|why| at(it)(why.into())))
    }

    /// Whether swap can be limited. On version 2 the answer is sure only once a cgroup exists.
    pub fn accounts_for_swap(&self) -> bool {
        if !self.is_v2 {
            return self.file("", "memory.memsw.limit_in_bytes").exists();
        }
        // The root cgroup has no limits, so only its children show the file.
        children(&self.mount).any(|child| child.join("memory.swap.max").exists())
    }

    pub(super) fn folder(&self, controller: &str, path: impl AsRef<Path>) -> PathBuf {
        let tree = if self.is_v2 { self.mount.clone() } else { self.mount.join(controller) };
        tree.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    /// A file's name starts with its controller's.
    pub(super) fn file(&self, path: impl AsRef<Path>, name: &str) -> PathBuf {
        self.folder(name.split('.').next().unwrap_or_default(), path).join(name)
    }

    /// Whether the cgroup exists.
    pub fn has(&self, path: &str) -> bool {
        self.folder("cpu", path).is_dir() || self.has_unit(path)
    }

    /// Whether it is in the tree by which systemd keeps track of processes.
    pub(super) fn has_unit(&self, path: &str) -> bool {
        self.folder("systemd", path).is_dir()
    }

    /// Only with the controllers that take limits. The runtime adds the others with the sandbox.
    pub(super) fn create(&self, path: &str) -> io::Result<()> {
        self.create_with(&CONTROLLERS, path)
    }

    pub(super) fn create_with(&self, controllers: &[&str], path: &str) -> io::Result<()> {
        if !self.is_v2 {
            let mut mounted = controllers.iter().filter(|it| self.has_controller(it));
            return mounted.try_for_each(|it| make_folder(&self.folder(it, path)));
        }
        let mut folder = self.mount.clone();
        for name in path.split('/').filter(|name| !name.is_empty()) {
            hand_down(controllers, &folder)?;
            folder.push(name);
            make_folder(&folder)?;
        }
        Ok(())
    }

    pub(super) fn limit(&self, path: &str, limits: Limits) -> io::Result<()> {
        for (name, value) in limits.files(self.is_v2) {
            match write(&self.file(path, name), &value) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    tracing::warn!("a limit is not enforced, since the kernel lacks {error}")
                }
                result => result?,
            }
        }
        Ok(())
    }

    /// Version 2 meets a memory limit that is too low by killing; systemd would not tell of the
    /// refusal that version 1 gives.
    pub(super) fn check_room(&self, path: &str, limits: Limits) -> io::Result<()> {
        let stat = read(&self.file(path, "memory.stat"));
        let fields = if self.is_v2 { ["anon", "shmem"] } else { ["total_rss", "total_shmem"] };
        let held: i64 = fields.iter().filter_map(|name| field::<i64>(&stat, name)).sum();
        match limits.memory {
            Some(limit) if held > limit => Err(io::Error::other(format!(
                "the cgroup {path} holds {held} bytes of memory, and cannot be limited to {limit}"
            ))),
            _ => Ok(()),
        }
    }

    /// Those of the limits on CPU time and memory that are above the cgroup's present ones.
    pub(super) fn increases(&self, path: &str, limits: Limits) -> Limits {
        let exceeds = |wanted: i64, [v1, v2]: [&str; 2]| {
            let text = read(&self.file(path, if self.is_v2 { v2 } else { v1 }));
            // The lack of a limit shows as `max`, as -1, or as a very large number.
            let present = text.split_whitespace().next().and_then(|it| it.parse::<i64>().ok());
            present.is_some_and(|present| (0..wanted).contains(&present))
        };
        Limits {
            cpu_quota: limits.cpu_quota.filter(|it| exceeds(*it, ["cpu.cfs_quota_us", "cpu.max"])),
            cpu_period: limits.cpu_period,
            memory: limits
                .memory
                .filter(|it| exceeds(*it, ["memory.limit_in_bytes", "memory.max"])),
            ..Limits::default()
        }
    }

    pub(super) fn shares_of_children(&self, parent: &str) -> Shares {
        let shares = |child: PathBuf| {
            let number = |file| read(&child.join(file)).trim().parse::<i64>().ok();
            let shares = if self.is_v2 {
                // The least that gives this weight.
                2 + ((number("cpu.weight")? - 1) * 262_142 + 9998) / 9999
            } else {
                number("cpu.shares")?
            };
            Some((format!("{parent}/{}", child.file_name()?.to_str()?), shares))
        };
        children(&self.folder("cpu", parent)).filter_map(shares).collect()
    }

    /// Kills what is left in them, such as a `runc init` that its runtime has forgotten.
    pub(super) fn remove(&self, paths: &[String]) -> io::Result<()> {
        let trees = if self.is_v2 {
            vec![self.mount.clone()]
        } else {
            let entries = fs::read_dir(&self.mount).map_err(at(&self.mount))?;
            entries.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?
        };
        let in_trees = |path: &String| {
            let path = path.trim_start_matches('/').to_owned();
            trees.iter().map(move |tree| tree.join(&path))
        };
        let cgroups = Vec::from_iter(paths.iter().flat_map(in_trees));
        let remove = || cgroups.iter().try_for_each(|it| remove_tree(it).map_err(at(it)));
        for pause in KILL_PAUSES {
            match remove() {
                Err(error) if error.kind() == ErrorKind::ResourceBusy => {}
                outcome => return outcome,
            }
            cgroups.iter().for_each(|cgroup| kill_tree(cgroup));
            thread::sleep(Duration::from_millis(pause));
        }
        remove()
    }
}

pub(super) fn oom_kills(folder: &Path) -> Option<u64> {
    let mut files = ["memory.events", "memory.oom_control"].into_iter();
    files.find_map(|name| field(&read(&folder.join(name)), "oom_kill"))
}

fn hand_down(controllers: &[&str], parent: &Path) -> io::Result<()> {
    let control = parent.join("cgroup.subtree_control");
    let (available, enabled) = (read(&parent.join("cgroup.controllers")), read(&control));
    let missing = controllers.iter().filter(|it| lists(&available, it) && !lists(&enabled, it));
    let change = Vec::from_iter(missing.map(|name| format!("+{name}"))).join(" ");
    if change.is_empty() { Ok(()) } else { write(&control, &change) }
}

fn remove_tree(cgroup: &Path) -> io::Result<()> {
    let result = fs::remove_dir(cgroup).or_else(|error| {
        if error.kind() != ErrorKind::ResourceBusy {
            return Err(error);
        }
        for entry in fs::read_dir(cgroup)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                remove_tree(&entry.path())?;
            }
        }
        fs::remove_dir(cgroup)
    });
    // systemd may be removing it too, and a read-only tree says so even of a path that it lacks.
    result.or_else(|error| if cgroup.exists() { Err(error) } else { Ok(()) })
}

/// What it misses keeps the cgroup busy, and so shows.
fn kill_tree(cgroup: &Path) {
    // On version 1, a frozen process does not die.
    let _not_a_freezer = write(&cgroup.join("freezer.state"), "THAWED");
    if write(&cgroup.join("cgroup.kill"), "1").is_ok() {
        return;
    }
    // A process of another PID namespace is listed as 0, which to `kill` means our own group.
    for pid in members(cgroup).into_iter().filter(|pid| *pid > 0) {
        let _gone = kill(Pid::from_raw(pid), Signal::SIGKILL);
    }
    children(cgroup).for_each(|child| kill_tree(&child));
}

pub(super) fn children(cgroup: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path())
}

pub(super) fn members<T: FromStr>(cgroup: &Path) -> Vec<T> {
    read(&cgroup.join("cgroup.procs")).lines().flat_map(str::parse).collect()
}

pub(super) fn field<T: FromStr>(stat: &str, name: &str) -> Option<T> {
    stat.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?.parse().ok()
}

fn lists(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|it| it == name)
}

pub(super) fn make_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder).map_err(at(folder))
}

pub(super) fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_default()
}

pub(super) fn write(file: &Path, value: &str) -> io::Result<()> {
    let opened = File::options().write(true).truncate(true).open(file);
    opened.and_then(|mut file| file.write_all(value.as_bytes())).map_err(at(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cgroup_v2_may_lack_swap_accounting() {
        let mount = tempfile::tempdir().unwrap();
        let pods = mount.path().join("kubepods");
        fs::create_dir(&pods).unwrap();
        fs::write(pods.join("memory.max"), "max").unwrap();
        assert!(!Hierarchy::at(mount.path(), true).accounts_for_swap());
        fs::write(pods.join("memory.swap.max"), "max").unwrap();
        assert!(Hierarchy::at(mount.path(), true).accounts_for_swap());
    }
}
