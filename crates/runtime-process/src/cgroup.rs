//! A container's cgroup: one folder on cgroup v2, one for each controller on v1. It all blocks.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::Container;
use podwright_core::compute::{self, Compute};

use crate::record::about;

pub(crate) const HIERARCHY: &str = "/sys/fs/cgroup";

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    memory: Option<i64>,
    cpu_quota_micros: Option<i64>,
    cpu_shares: i64,
}

impl Limits {
    pub(crate) fn of(container: &Container) -> Self {
        let asked = Compute::of_container(container);
        Self {
            memory: Some(asked.memory_limit).filter(|bytes| *bytes > 0),
            cpu_quota_micros: compute::cpu_quota(asked.cpu_limit),
            cpu_shares: compute::cpu_shares(asked.cpu_request),
        }
    }

    pub(crate) fn has_ceiling(self) -> bool {
        self.memory.is_some() || self.cpu_quota_micros.is_some()
    }
}

/// Makes the cgroup `name` in `root`, and returns its folders.
pub(crate) fn create(
    hierarchy: &Path,
    root: &Path,
    name: &str,
    limits: Limits,
) -> io::Result<Vec<PathBuf>> {
    let root = root.strip_prefix("/").unwrap_or(root);
    let Limits { memory, cpu_quota_micros: quota, cpu_shares: shares } = limits;
    let is_v2 = hierarchy.join("cgroup.controllers").exists();
    let groups = if is_v2 {
        let weight = compute::cpu_weight(shares);
        let settings =
            vec![("memory.max", memory), ("cpu.max", quota), ("cpu.weight", Some(weight))];
        vec![(hierarchy.join(root), settings)]
    } else {
        let cpu = vec![("cpu.cfs_quota_us", quota), ("cpu.shares", Some(shares))];
        vec![
            (hierarchy.join("memory").join(root), vec![("memory.limit_in_bytes", memory)]),
            (hierarchy.join("cpu").join(root), cpu),
        ]
    };
    let folders: Vec<_> = groups.iter().map(|(parent, _)| parent.join(name)).collect();
    let set = |path: PathBuf, value: &str| fs::write(&path, value).map_err(about(path.display()));
    let made = groups.iter().zip(&folders).try_for_each(|((parent, settings), folder)| {
        fs::create_dir_all(folder).map_err(about(folder.display()))?;
        if is_v2 {
            set(parent.join("cgroup.subtree_control"), "+cpu +memory")?;
        }
        settings.iter().try_for_each(|(file, value)| {
            value.map_or(Ok(()), |value| set(folder.join(file), &value.to_string()))
        })
    });
    made.inspect_err(|_| remove(&folders))?;
    Ok(folders)
}

pub(crate) fn members(folders: &[PathBuf]) -> Vec<i32> {
    let lists = folders.iter().filter_map(|it| fs::read_to_string(it.join("cgroup.procs")).ok());
    lists.flat_map(|list| Vec::from_iter(list.lines().flat_map(str::parse::<i32>))).collect()
}

pub(crate) fn was_out_of_memory(folders: &[PathBuf]) -> bool {
    let files = folders
        .iter()
        .flat_map(|it| ["memory.events", "memory.oom_control"].map(|file| it.join(file)));
    files.filter_map(|file| fs::read_to_string(file).ok()).any(|events| {
        events.lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
    })
}

/// An empty cgroup that stays does no harm, so a failure is no error.
pub(crate) fn remove(folders: &[PathBuf]) {
    folders.iter().for_each(|folder| drop(fs::remove_dir(folder)));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn limits_become_the_files_of_cgroup_v2() {
        let hierarchy = tempfile::tempdir().unwrap();
        fs::write(hierarchy.path().join("cgroup.controllers"), "cpu memory").unwrap();
        let resources =
            json!({"limits": {"cpu": "500m", "memory": "1Mi"}, "requests": {"cpu": "1"}});
        let container = serde_json::from_value(json!({"name": "a", "resources": resources}));
        let limits = Limits::of(&container.unwrap());
        let folders = create(hierarchy.path(), "/pods".as_ref(), "a", limits).unwrap();
        assert_eq!(folders, [hierarchy.path().join("pods/a")]);
        let values = ["memory.max", "cpu.max", "cpu.weight", "../cgroup.subtree_control"]
            .map(|file| fs::read_to_string(folders[0].join(file)).unwrap());
        assert_eq!(values, ["1048576", "50000", "39", "+cpu +memory"]);
    }
}
