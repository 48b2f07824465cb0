//! The kubelet's paths, from the root of a hierarchy.

use crate::CgroupDriver;

pub(super) const QOS_CLASSES: [&str; 3] = ["Guaranteed", "Burstable", "BestEffort"];

/// The parent of a class's pods. That of the Guaranteed ones is `kubepods` itself.
pub(super) fn class_path(root: &str, driver: CgroupDriver, qos_class: &str) -> String {
    path(driver, &class_names(root, qos_class))
}

pub(crate) fn pod_path(root: &str, driver: CgroupDriver, qos_class: &str, uid: &str) -> String {
    path(driver, &format!("{}/pod{uid}", class_names(root, qos_class)))
}

/// Where CRI-O may have put a container: in its pod's cgroup, in any of the classes.
pub(crate) fn cri_o_paths(root: &str, driver: CgroupDriver, uid: &str, id: &str) -> [String; 3] {
    let suffix = if driver == CgroupDriver::Systemd { ".scope" } else { "" };
    QOS_CLASSES.map(|class| format!("{}/crio-{id}{suffix}", pod_path(root, driver, class, uid)))
}

/// A cgroup that the configuration names. For systemd only the last name counts: it is a slice's.
pub(super) fn given_path(name: &str, driver: CgroupDriver) -> String {
    match driver {
        CgroupDriver::Cgroupfs => path(driver, name),
        CgroupDriver::Systemd => {
            let unit = name.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            path(driver, &unit.trim_end_matches(".slice").replace('-', "/"))
        }
    }
}

fn class_names(root: &str, qos_class: &str) -> String {
    match qos_class {
        "Guaranteed" => format!("{root}/kubepods"),
        lower => format!("{root}/kubepods/{}", lower.to_lowercase()),
    }
}

fn path(driver: CgroupDriver, names: &str) -> String {
    let (mut path, mut ancestors) = (String::new(), String::new());
    for name in names.split('/').filter(|name| !name.is_empty()) {
        match driver {
            CgroupDriver::Cgroupfs => path += &format!("/{name}"),
            // A slice's name spells out its ancestors, joined by dashes.
            CgroupDriver::Systemd => {
                ancestors += &name.replace('-', "_");
                path += &format!("/{ancestors}.slice");
                ancestors.push('-');
            }
        }
    }
    path
}
