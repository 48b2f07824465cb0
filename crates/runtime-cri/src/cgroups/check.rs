//! What would keep pods from getting their cgroups. It only reads.

use podwright_host::cgroup::{Hierarchy, systemd_problem};
use serde_json::Value;

use super::names;
use crate::{CgroupDriver, Config, client::Client, cri::StatusRequest};

/// One line for each problem, with its cure.
pub(crate) async fn problems(
    config: &Config,
    driver: CgroupDriver,
    containerd_1: Option<&Client>,
) -> Vec<String> {
    let hierarchy = Hierarchy::mounted();
    let mut problems = in_files(&hierarchy, config, driver);
    if driver == CgroupDriver::Systemd {
        problems.extend(systemd_problem().await);
    }
    let Some(client) = containerd_1 else { return problems };
    let status = client.status(StatusRequest { verbose: true }).await;
    let of_runtime = status.ok().and_then(|status| containerd_driver(status.info.get("config")?));
    if let Some(of_runtime) = of_runtime.filter(|it| *it != driver) {
        let [ours, theirs] = [driver, of_runtime].map(|it| format!("{it:?}").to_lowercase());
        problems.push(format!(
            "cgroupDriver is {ours} and containerd's is {theirs}; change cgroupDriver, or \
             SystemdCgroup in containerd's config.toml"
        ));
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

/// Unlike later runtimes, containerd 1 cannot be asked for its driver. It shows its configuration.
fn containerd_driver(config: &str) -> Option<CgroupDriver> {
    let config: Value = serde_json::from_str(config).ok()?;
    let config = &config["containerd"];
    let runtime = &config["runtimes"][config["defaultRuntimeName"].as_str()?];
    runtime["runtimeType"].as_str().filter(|it| it.starts_with("io.containerd.runc."))?;
    let is_systemd = runtime["options"]["SystemdCgroup"] == true;
    Some(if is_systemd { CgroupDriver::Systemd } else { CgroupDriver::Cgroupfs })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_missing_controller_and_a_missing_cgroup_are_named_on_both_versions() {
        let mut config = Config::new("/socket").unwrap();
        config.reserved_cgroups =
            ["/there", "/absent"].map(|it| (it.into(), Default::default())).into();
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
