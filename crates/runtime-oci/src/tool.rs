//! crun, runc, or another program with their command line. It all blocks.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use podwright_core::file::found;
use runtime_linux::CgroupDriver;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Config, program};

const KNOWN: [&str; 2] = ["crun", "runc"];

/// How to call it. Each container has this on record, and so keeps its runtime.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tool {
    program: PathBuf,
    /// Where it keeps the state of containers.
    root: PathBuf,
    flags: Vec<String>,
}

/// One that is on this machine.
#[derive(Clone)]
pub(crate) struct Installed {
    pub(crate) tool: Tool,
    /// Such as `crun-1.27`.
    pub(crate) version: String,
    pub(crate) has_recursive_read_only: bool,
}

impl Tool {
    pub(crate) fn command(&self) -> Command {
        let mut command = program::command(&self.program);
        command.arg("--root").arg(&self.root).args(&self.flags);
        command
    }

    /// Kills what is left of a container, and removes its cgroup.
    pub(crate) fn delete(&self, id: &str) -> io::Result<()> {
        if !self.has(id) {
            return Ok(());
        }
        // What it cannot remove, as when it has been uninstalled, goes with the pod's cgroup.
        let deleted = program::run(self.command().args(["delete", "--force", id]), &[]);
        deleted
            .map(drop)
            .or_else(|error| found(fs::remove_dir_all(self.root.join(id))).map(drop).or(Err(error)))
    }

    /// Whether it has started this container, and not yet deleted it.
    pub(crate) fn has(&self, id: &str) -> bool {
        self.root.join(id).exists()
    }

    /// Sets those of a running container's `linux.resources` that are given.
    pub(crate) fn update(&self, id: &str, resources: &Value) -> io::Result<()> {
        let mut command = self.command();
        command.args(["update", "--resources", "/dev/stdin", id]);
        program::run(&mut command, resources.to_string().as_bytes()).map(drop)
    }
}

impl Installed {
    /// By handler. The default one's is under the empty name.
    pub(crate) fn all(config: &Config) -> io::Result<BTreeMap<String, Self>> {
        let named = |name: &str| Self::find(config, name.as_ref());
        let mut all = BTreeMap::new();
        let mut obstacles = Vec::new();
        for name in KNOWN {
            match named(name) {
                Ok(found) => drop(all.insert(name.to_owned(), found)),
                Err(why) => obstacles.push(why.to_string()),
            }
        }
        let default = match &config.program {
            Some(program) => Self::find(config, program)?,
            None => all.values().next().cloned().ok_or_else(|| {
                let why = obstacles.join("; ");
                io::Error::other(format!("{why}; install crun or runc, or set --oci-runtime"))
            })?,
        };
        all.insert(String::new(), default);
        for (name, handler) in &config.handlers {
            all.insert(name.clone(), Self::find(config, &handler.program)?);
        }
        Ok(all)
    }

    fn find(config: &Config, name: &Path) -> io::Result<Self> {
        let refuse = |why: &str| io::Error::other(format!("{} {why}", name.display()));
        let program = program::find(name).ok_or_else(|| refuse("is not installed"))?;
        let ask = |word| program::run(program::command(&program).arg(word), &[]);
        // The first line is such as "crun version 1.27".
        let about = ask("--version")?;
        let words = Vec::from_iter(about.lines().take(1).flat_map(str::split_whitespace));
        let (kind, number) =
            words.first().zip(words.last()).ok_or_else(|| refuse("has no version"))?;
        let is_systemd = config.linux.cgroup_driver == CgroupDriver::Systemd;
        let flag = match (*kind == "crun", config.is_rootless()) {
            (true, _) if is_hybrid() => {
                return Err(refuse("cannot use cgroup v1 while v2 has controllers too"));
            }
            (true, true) => Some("--cgroup-manager=disabled"),
            (false, true) => Some("--rootless=true"),
            (true, _) if is_systemd && !about.contains("+SYSTEMD") => {
                return Err(refuse("was built without systemd, which is the cgroupDriver"));
            }
            _ => is_systemd.then_some("--systemd-cgroup"),
        };
        // Old releases do not have this command.
        let features = ask("features").ok().and_then(|text| serde_json::from_str(&text).ok());
        let features: Value = features.unwrap_or_default();
        let options = features["mountOptions"].as_array();
        let root = config.run_dir.join("state").join(program.file_name().unwrap_or_default());
        Ok(Self {
            version: format!("{kind}-{number}"),
            has_recursive_read_only: options.is_some_and(|all| all.iter().any(|it| it == "rro")),
            tool: Tool { program, root, flags: Vec::from_iter(flag.map(String::from)) },
        })
    }
}

fn is_hybrid() -> bool {
    let controllers = fs::read_to_string("/sys/fs/cgroup/unified/cgroup.controllers");
    controllers.is_ok_and(|names| !names.trim().is_empty())
}
