//! A pod's cgroup, at the kubelet's path. The runtime creates it with the pod's first container.

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use crate::{CgroupDriver, features::Features};

const MOUNT: &str = "/sys/fs/cgroup";
const QOS_CLASSES: [&str; 3] = ["Guaranteed", "Burstable", "BestEffort"];

pub(crate) fn pod_path(root: &str, driver: CgroupDriver, qos_class: &str, uid: &str) -> String {
    let (class, pod) = (qos_class.to_lowercase(), format!("pod{uid}"));
    let names = root.split('/').filter(|name| !name.is_empty()).chain(["kubepods"]);
    let names =
        names.chain((qos_class != "Guaranteed").then_some(class.as_str())).chain([pod.as_str()]);
    let (mut path, mut slice) = (String::new(), String::new());
    for name in names {
        match driver {
            CgroupDriver::Cgroupfs => path += &format!("/{name}"),
            // A slice's name spells out its ancestors, joined by dashes.
            CgroupDriver::Systemd => {
                slice += &format!(
                    "{}{}",
                    if slice.is_empty() { "" } else { "-" },
                    name.replace('-', "_")
                );
                path += &format!("/{slice}.slice");
            }
        }
    }
    path
}

/// Blocks. The kernel refuses to remove a cgroup that still holds a process.
pub(crate) fn remove_pod(root: &str, features: &Features, uid: &str) -> io::Result<()> {
    let hierarchies: Vec<PathBuf> = if features.cgroup_v2 {
        vec![MOUNT.into()]
    } else {
        fs::read_dir(MOUNT)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?
    };
    for path in QOS_CLASSES.map(|class| pod_path(root, features.cgroup_driver, class, uid)) {
        for hierarchy in &hierarchies {
            let cgroup = hierarchy.join(path.trim_start_matches('/'));
            remove_tree(&cgroup)
                .map_err(|error| io::Error::other(format!("{}: {error}", cgroup.display())))?;
        }
    }
    Ok(())
}

fn remove_tree(cgroup: &Path) -> io::Result<()> {
    match fs::remove_dir(cgroup) {
        Err(error) if error.kind() == ErrorKind::ResourceBusy => {
            for entry in fs::read_dir(cgroup)? {
                let entry = entry?;
                if entry.file_type()?.is_dir() {
                    remove_tree(&entry.path())?;
                }
            }
            fs::remove_dir(cgroup)
        }
        // A read-only hierarchy says so even of a path that it does not have.
        Err(_) if !cgroup.exists() => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_the_kubelets() {
        assert_eq!(pod_path("/", CgroupDriver::Cgroupfs, "Guaranteed", "a-b"), "/kubepods/poda-b");
        assert_eq!(
            pod_path("/lab/", CgroupDriver::Cgroupfs, "BestEffort", "a-b"),
            "/lab/kubepods/besteffort/poda-b"
        );
        assert_eq!(
            pod_path("/", CgroupDriver::Systemd, "Burstable", "a-b"),
            "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda_b.slice"
        );
    }
}
