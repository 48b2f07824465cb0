//! The cgroup of a container that no OCI runtime makes. It all blocks.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use podwright_core::file::at;
use serde::{Deserialize, Serialize};

use super::{
    hierarchy::{Hierarchy, make_folder, members, oom_kills},
    limits::Limits,
};

/// A cgroup that holds processes: one folder on version 2, one for each controller on version 1.
/// It is stored as that list. The default is no cgroup at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Leaf(Vec<PathBuf>);

impl Leaf {
    /// Makes the cgroup `name` in `parent`, with limits on CPU and memory. Since `parent` may be
    /// delegated, nothing above it is changed. A limit that the kernel lacks is an error.
    pub fn create(
        hierarchy: &Hierarchy,
        parent: &Path,
        name: &str,
        limits: Limits,
    ) -> io::Result<Self> {
        let path = parent.join(name);
        let mut leaf = Self(["memory", "cpu"].map(|it| hierarchy.folder(it, &path)).into());
        leaf.0.dedup();
        let set = |file: PathBuf, value: &str| fs::write(&file, value).map_err(at(&file));
        let make = || {
            leaf.0.iter().try_for_each(|folder| make_folder(folder))?;
            if hierarchy.is_v2 {
                set(hierarchy.file(parent, "cgroup.subtree_control"), "+cpu +memory")?;
            }
            limits.files(hierarchy.is_v2).iter().try_for_each(|(name, value)| {
                // A new cgroup has the default period, so its quota needs none after it.
                set(hierarchy.file(&path, name), value.split(' ').next().unwrap_or(value))
            })
        };
        make().inspect_err(|_| leaf.remove())?;
        Ok(leaf)
    }

    /// The files to each of which a process writes `0` to join it.
    pub fn open_to_join(&self) -> io::Result<Vec<File>> {
        let files = self.0.iter().map(|folder| folder.join("cgroup.procs"));
        files.map(|file| File::options().write(true).open(&file).map_err(at(&file))).collect()
    }

    /// The IDs of its processes.
    pub fn members(&self) -> Vec<i32> {
        self.0.iter().flat_map(|folder| members(folder)).collect()
    }

    /// Whether the kernel has killed one of them for want of memory.
    pub fn was_out_of_memory(&self) -> bool {
        self.0.iter().any(|folder| oom_kills(folder) > Some(0))
    }

    /// An empty cgroup that stays does no harm, so a failure is no error.
    pub fn remove(&self) {
        self.0.iter().for_each(|folder| drop(fs::remove_dir(folder)));
    }
}

#[cfg(test)]
mod tests {
    use podwright_core::compute::Compute;
    use serde_json::json;

    use super::*;

    #[test]
    fn limits_become_the_files_of_cgroup_v2() {
        let hierarchy = tempfile::tempdir().unwrap();
        let resources =
            json!({"limits": {"cpu": "500m", "memory": "1Mi"}, "requests": {"cpu": "1"}});
        let container = serde_json::from_value(json!({"name": "a", "resources": resources}));
        let limits = Limits::of(Compute::of_container(&container.unwrap()));
        let v2 = Hierarchy::at(hierarchy.path(), true);
        let Leaf(folders) = Leaf::create(&v2, "/pods".as_ref(), "a", limits).unwrap();
        assert_eq!(folders, [hierarchy.path().join("pods/a")]);
        let values = ["memory.max", "cpu.max", "cpu.weight", "../cgroup.subtree_control"]
            .map(|file| fs::read_to_string(folders[0].join(file)).unwrap());
        assert_eq!(values, ["1048576", "50000", "39", "+cpu +memory"]);
    }
}
