//! A pod's cgroup, at the kubelet's path. The runtime creates it with the pod's sandbox.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use crate::{CgroupDriver, cri::LinuxContainerResources, features::Features};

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

/// Blocks. A container's CPU request counts only against its siblings, so without this every pod
/// would weigh the same.
pub(crate) fn limit_pod(
    path: &str,
    cgroup_v2: bool,
    limits: &LinuxContainerResources,
    is_best_effort: bool,
) -> io::Result<()> {
    let pod = Path::new(path.trim_start_matches('/'));
    let class = pod.parent().filter(|_| is_best_effort);
    let class_weight = class.map(|class| (class, cpu_weight(cgroup_v2, limits.cpu_shares)));
    for (cgroup, (name, value)) in
        settings(cgroup_v2, limits).into_iter().map(|setting| (pod, setting)).chain(class_weight)
    {
        let controller = if cgroup_v2 { "" } else { name.split('.').next().unwrap_or_default() };
        let file = Path::new(MOUNT).join(controller).join(cgroup).join(name);
        match File::options()
            .write(true)
            .open(&file)
            .and_then(|mut file| file.write_all(value.as_bytes()))
        {
            // The kernel lacks the controller, or the runtime keeps its cgroups elsewhere.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                tracing::debug!(?file, "no such cgroup setting")
            }
            result => {
                result.map_err(|error| io::Error::other(format!("{}: {error}", file.display())))?
            }
        }
    }
    Ok(())
}

fn settings(cgroup_v2: bool, limits: &LinuxContainerResources) -> Vec<(&'static str, String)> {
    let (quota, period, memory) =
        (limits.cpu_quota, limits.cpu_period, limits.memory_limit_in_bytes);
    let mut settings = vec![cpu_weight(cgroup_v2, limits.cpu_shares)];
    if quota > 0 {
        settings.push(if cgroup_v2 {
            ("cpu.max", format!("{quota} {period}"))
        } else {
            ("cpu.cfs_quota_us", quota.to_string())
        });
    }
    if memory > 0 {
        settings.push((
            if cgroup_v2 { "memory.max" } else { "memory.limit_in_bytes" },
            memory.to_string(),
        ));
    }
    settings
}

/// Version 2 maps the shares' range of 2 to 262,144 onto 1 to 10,000.
fn cpu_weight(cgroup_v2: bool, shares: i64) -> (&'static str, String) {
    if cgroup_v2 {
        ("cpu.weight", (1 + (shares - 2) * 9999 / 262_142).to_string())
    } else {
        ("cpu.shares", shares.to_string())
    }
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
    fn limits_are_written_in_each_versions_terms() {
        let limits = LinuxContainerResources {
            cpu_shares: 1024,
            cpu_quota: 50_000,
            cpu_period: 100_000,
            memory_limit_in_bytes: 4096,
            ..Default::default()
        };
        let printed = |cgroup_v2| {
            settings(cgroup_v2, &limits)
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect::<Vec<_>>()
        };
        assert_eq!(
            printed(false),
            ["cpu.shares=1024", "cpu.cfs_quota_us=50000", "memory.limit_in_bytes=4096"]
        );
        assert_eq!(printed(true), ["cpu.weight=39", "cpu.max=50000 100000", "memory.max=4096"]);
    }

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
