//! What would keep pods from getting their cgroups. It only reads.

use podwright_host::cgroup::{Hierarchy, systemd_problem};

use super::names;
use crate::{CgroupDriver, Config};

/// One line for each problem, with its cure.
pub async fn cgroup_problems(config: &Config, driver: CgroupDriver) -> Vec<String> {
    let hierarchy = Hierarchy::mounted();
    let mut problems = in_files(&hierarchy, config, driver);
    if driver == CgroupDriver::Systemd {
        problems.extend(systemd_problem().await);
    }
    problems
}

fn in_files(hierarchy: &Hierarchy, config: &Config, driver: CgroupDriver) -> Vec<String> {
    let missing = hierarchy.missing_controllers().map(|name| {
        format!(
            "{} has no {name} controller; mount it, or boot with cgroup_enable={name}",
            hierarchy.mount().display()
        )
    });
    let mut problems: Vec<_> = missing.collect();

    if driver == CgroupDriver::Cgroupfs
        && let Err(error) =
            hierarchy.check_writable(&names::given_path(&config.cgroup_root, driver))
    {
        let cure = "run as root, with it mounted for writing";
        problems.push(format!("cannot create cgroups in {error}; {cure}"));
    }
    for (name, _) in &config.reserved_cgroups {
        if !hierarchy.has(&names::given_path(name, driver)) {
            problems.push(format!(
                "the cgroup {name} does not exist; create it, or change enforceNodeAllocatable"
            ));
        }
    }
    problems
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_missing_controller_and_a_missing_cgroup_are_named_on_both_versions() {
        let mut config = Config::default();
        for name in ["/there", "/absent"] {
            config.reserved_cgroups.push((name.into(), Default::default()));
        }
        for is_v2 in [false, true] {
            let mount = tempfile::tempdir().unwrap();
            fs::write(mount.path().join("cgroup.controllers"), "cpuset cpu pids\n").unwrap();
            for folder in ["cpu/there", "pids", "there"] {
                fs::create_dir_all(mount.path().join(folder)).unwrap();
            }
            let hierarchy = Hierarchy::at(mount.path(), is_v2);
            let found = in_files(&hierarchy, &config, CgroupDriver::Cgroupfs);
            let [controller, cgroup] = &found[..] else { panic!("{found:?}") };
            assert!(controller.contains("no memory controller") && cgroup.contains("/absent"));
        }
    }
}
