//! Whether containerd 1 names cgroups as the node does.

use runtime_linux::CgroupDriver;
use serde_json::Value;

use crate::client::Client;

/// The problem, with its cure.
pub(crate) async fn mismatch(client: &Client, driver: CgroupDriver) -> Option<String> {
    let settings = client.settings().await.ok()?;
    let of_runtime = containerd_driver(&settings["containerd"]).filter(|it| *it != driver)?;
    let [ours, theirs] = [driver, of_runtime].map(|it| format!("{it:?}").to_lowercase());
    Some(format!(
        "cgroupDriver is {ours} and containerd's is {theirs}; change cgroupDriver, or \
         SystemdCgroup in containerd's config.toml"
    ))
}

/// Unlike later runtimes, containerd 1 cannot be asked for its driver. It shows its configuration.
fn containerd_driver(config: &Value) -> Option<CgroupDriver> {
    let runtime = &config["runtimes"][config["defaultRuntimeName"].as_str()?];
    runtime["runtimeType"].as_str().filter(|it| it.starts_with("io.containerd.runc."))?;
    let is_systemd = runtime["options"]["SystemdCgroup"] == true;
    Some(if is_systemd { CgroupDriver::Systemd } else { CgroupDriver::Cgroupfs })
}
