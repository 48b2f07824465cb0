//! What would keep pods from getting their cgroups. It only reads.

use std::{collections::BTreeMap, fs, path::Path, time::Duration};

use rustix::fs::{Access, access};
use serde_json::Value;

use super::{files::Hierarchy, names};
use crate::{CgroupDriver, Config, client::Client};

const BUS_WAIT: Duration = Duration::from_secs(5);

/// One line for each problem, with its cure.
pub(crate) async fn problems(
    config: &Config,
    driver: CgroupDriver,
    containerd_1: Option<&Client>,
) -> Vec<String> {
    let hierarchy = Hierarchy::mounted(Path::new("/sys/fs/cgroup/cgroup.controllers").exists());
    let mut problems = in_files(&hierarchy, config, driver);
    if driver == CgroupDriver::Systemd {
        problems.extend(without_systemd().await);
    }
    let Some(client) = containerd_1 else { return problems };
    let status = client.call::<VerboseStatus>("Status", StatusRequest { verbose: true }).await;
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
    let mount = &hierarchy.mount;
    let listed = fs::read_to_string(mount.join("cgroup.controllers")).unwrap_or_default();
    let is_missing = |name: &&str| match hierarchy.is_v2 {
        true => !listed.split_whitespace().any(|it| it == *name),
        false => !mount.join(name).is_dir(),
    };
    let missing = ["cpu", "memory", "pids"].into_iter().filter(is_missing).map(|name| {
        format!(
            "{} has no {name} controller; mount it, or boot with cgroup_enable={name}",
            mount.display()
        )
    });
    let mut problems: Vec<_> = missing.collect();

    let tree = if hierarchy.is_v2 { mount.clone() } else { mount.join("cpu") };
    let root = tree.join(names::given_path(&config.cgroup_root, driver).trim_start_matches('/'));
    let nearest = root.ancestors().find(|it| it.is_dir()).filter(|it| it.starts_with(&tree));
    if driver == CgroupDriver::Cgroupfs
        && let Some(folder) = nearest
        && let Err(error) = access(folder, Access::WRITE_OK)
    {
        problems.push(format!(
            "cannot create cgroups in {}: {error}; run as root, with it mounted for writing",
            folder.display()
        ));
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

async fn without_systemd() -> Option<String> {
    if !Path::new("/run/systemd/system").is_dir() {
        let why = "the driver is systemd, which does not run this machine; choose cgroupfs, in \
                   cgroupDriver and for the runtime";
        return Some(why.into());
    }
    let why = match tokio::time::timeout(BUS_WAIT, zbus::Connection::system()).await {
        Ok(connection) => connection.err()?.to_string(),
        Err(_) => "timed out".into(),
    };
    Some(format!("the systemd driver needs D-Bus's system bus: {why}; install and start dbus"))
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

#[derive(prost::Message)]
struct StatusRequest {
    #[prost(bool, tag = "1")]
    verbose: bool,
}

#[derive(prost::Message)]
struct VerboseStatus {
    #[prost(btree_map = "string, string", tag = "2")]
    info: BTreeMap<String, String>,
}

#[cfg(test)]
mod tests {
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
            let hierarchy = Hierarchy { mount: mount.path().into(), is_v2 };
            let found = in_files(&hierarchy, &config, CgroupDriver::Cgroupfs);
            let [controller, cgroup] = &found[..] else { panic!("{found:?}") };
            assert!(controller.contains("no memory controller") && cgroup.contains("/absent"));
        }
    }
}
