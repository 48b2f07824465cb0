//! The cgroup file system: one tree on version 2, one for each controller on version 1. It blocks,
//! though only a removal and a lowered memory limit do so for long.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use podwright_core::file::at;
use rustix::process::{Pid, Signal, kill_process};

use super::{Shares, limits::Limits};

/// How many milliseconds killed processes get to go, round by round.
const KILL_PAUSES: [u64; 4] = [2, 20, 200, 1000];
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];

#[derive(Clone)]
pub(super) struct Hierarchy {
    pub(super) mount: PathBuf,
    pub(super) is_v2: bool,
}

impl Hierarchy {
    pub(super) fn mounted(is_v2: bool) -> Self {
        Self { mount: "/sys/fs/cgroup".into(), is_v2 }
    }

    fn folder(&self, controller: &str, path: &str) -> PathBuf {
        let tree = if self.is_v2 { self.mount.clone() } else { self.mount.join(controller) };
        tree.join(path.trim_start_matches('/'))
    }

    pub(super) fn has(&self, path: &str) -> bool {
        self.folder("cpu", path).is_dir() || self.has_unit(path)
    }

    /// Whether it is in the tree by which systemd keeps track of processes.
    pub(super) fn has_unit(&self, path: &str) -> bool {
        self.folder("systemd", path).is_dir()
    }

    /// Only with the controllers that take limits. The runtime adds the others with the sandbox.
    pub(super) fn create(&self, path: &str) -> io::Result<()> {
        if !self.is_v2 {
            let mut mounted = CONTROLLERS.iter().filter(|it| self.mount.join(it).is_dir());
            return mounted.try_for_each(|it| make_folder(&self.folder(it, path)));
        }
        let mut folder = self.mount.clone();
        for name in path.split('/').filter(|name| !name.is_empty()) {
            hand_down_controllers(&folder)?;
            folder.push(name);
            make_folder(&folder)?;
        }
        Ok(())
    }

    pub(super) fn limit(&self, path: &str, limits: Limits) -> io::Result<()> {
        for (name, value) in limits.files(self.is_v2) {
            let controller = name.split('.').next().unwrap_or_default();
            match write(&self.folder(controller, path).join(name), &value) {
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
        let stat = read(&self.folder("memory", path).join("memory.stat"));
        let fields = if self.is_v2 { ["anon", "shmem"] } else { ["total_rss", "total_shmem"] };
        let lines = stat.lines().filter_map(|line| line.split_once(' '));
        let held = lines.filter(|(name, _)| fields.contains(name));
        let held: i64 = held.filter_map(|(_, bytes)| bytes.parse::<i64>().ok()).sum();
        match limits.memory {
            Some(limit) if held > limit => Err(io::Error::other(format!(
                "the cgroup {path} holds {held} bytes of memory, and cannot be limited to {limit}"
            ))),
            _ => Ok(()),
        }
    }

    /// The shares of the pods that an earlier agent left in a class.
    pub(super) fn shares_of_pods(&self, class: &str) -> Shares {
        let pods = fs::read_dir(self.folder("cpu", class)).into_iter().flatten().flatten();
        let shares = |pod: fs::DirEntry| {
            let number = |file| read(&pod.path().join(file)).trim().parse::<i64>().ok();
            let shares = if self.is_v2 {
                // The least that gives this weight.
                2 + ((number("cpu.weight")? - 1) * 262_142 + 9998) / 9999
            } else {
                number("cpu.shares")?
            };
            Some((format!("{class}/{}", pod.file_name().to_str()?), shares))
        };
        pods.filter_map(shares).collect()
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

fn hand_down_controllers(parent: &Path) -> io::Result<()> {
    let control = parent.join("cgroup.subtree_control");
    let (available, enabled) = (read(&parent.join("cgroup.controllers")), read(&control));
    let lists = |list: &str, name: &str| list.split_whitespace().any(|it| it == name);
    let missing = CONTROLLERS.iter().filter(|it| lists(&available, it) && !lists(&enabled, it));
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
    // A process of another PID namespace is listed as 0, which is no `Pid`.
    let members = read(&cgroup.join("cgroup.procs"));
    for pid in members.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)) {
        let _gone = kill_process(pid, Signal::KILL);
    }
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.for_each(|child| kill_tree(&child.path()));
}

fn make_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder).map_err(at(folder))
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_default()
}

fn write(file: &Path, value: &str) -> io::Result<()> {
    let opened = File::options().write(true).truncate(true).open(file);
    opened.and_then(|mut file| file.write_all(value.as_bytes())).map_err(at(file))
}
