//! The kubelet's paths, from the root of a hierarchy.

use crate::{CgroupDriver, Config};

pub(super) const QOS_CLASSES: [&str; 3] = ["Guaranteed", "Burstable", "BestEffort"];

impl Config {
    /// The path of a pod's cgroup.
    pub fn pod_cgroup(&self, driver: CgroupDriver, qos_class: &str, uid: &str) -> String {
        pod_path(&self.cgroup_root, driver, qos_class, uid)
    }

    /// The path of the cgroup of the pod with this UID and QoS class or, for `None`, of all pods.
    pub fn cgroup_of(&self, driver: CgroupDriver, pod: Option<(&str, &str)>) -> String {
        match pod {
            Some((uid, qos_class)) => self.pod_cgroup(driver, qos_class, uid),
            None => class_path(&self.cgroup_root, driver, "Guaranteed"),
        }
    }

    /// Where a pod's cgroup may be, if its class is not known.
    pub fn pod_cgroups(&self, driver: CgroupDriver, uid: &str) -> [String; 3] {
        QOS_CLASSES.map(|class| self.pod_cgroup(driver, class, uid))
    }
}

/// The parent of a class's pods. That of the Guaranteed ones is `kubepods` itself.
pub(super) fn class_path(root: &str, driver: CgroupDriver, qos_class: &str) -> String {
    path(driver, &class_names(root, qos_class))
}

pub(super) fn pod_path(root: &str, driver: CgroupDriver, qos_class: &str, uid: &str) -> String {
    path(driver, &format!("{}/pod{uid}", class_names(root, qos_class)))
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
