//! `podwright run --runtime oci`: the built-in runtime's settings.

use std::path::{self, Path, PathBuf};

use anyhow::Result;
use podwright_config::{Flags, Settings};
use runtime_oci::{Config, Handler, OciRuntime};
use tracing::warn;

/// The defaults, with the runtime's files in a root folder.
pub(crate) fn defaults(root_dir: &Path, is_rootless: bool) -> Config {
    let state_dir = root_dir.join("oci");
    if is_rootless { Config::rootless(state_dir) } else { Config::new(state_dir) }
}

pub(super) fn config(flags: &Flags, settings: &Settings) -> Result<Config> {
    let (mut config, oci) = (defaults(&settings.pods.root_dir, flags.is_rootless), &flags.oci);
    config.linux = settings.runtime.linux.clone();
    config.node_ips = settings.pods.node_ips.clone();
    config.log_limits.size = settings.housekeeping.log_max_size;
    config.log_limits.files = settings.housekeeping.log_max_files;
    config.program = oci.oci_runtime.clone();
    for (name, program, network) in oci.oci_handler.iter().flatten().cloned() {
        config.handlers.insert(name, Handler { program, cni_conf_dir: network });
    }
    config.cni_conf_dir = oci.cni_conf_dir.clone().unwrap_or(config.cni_conf_dir);
    // Plugins are started in `/`.
    let replace = |folders: &mut Vec<PathBuf>, given: &[Option<PathBuf>]| -> Result<()> {
        let given = given.iter().flatten().map(path::absolute).collect::<Result<Vec<_>, _>>()?;
        if !given.is_empty() {
            *folders = given;
        }
        Ok(())
    };
    replace(&mut config.cni_bin_dirs, &oci.cni_bin_dir)?;
    replace(&mut config.images.hosts_dirs, &oci.registry_config_dir)?;
    Ok(config)
}

/// Creates the runtime, and fits the other settings to it.
pub(super) fn runtime(flags: &Flags, settings: &mut Settings) -> Result<OciRuntime> {
    let config = config(flags, settings)?;
    let runtime = OciRuntime::open(config.clone())?;
    runtime_oci::limitations(&config).iter().for_each(|line| warn!("{line}"));
    if flags.is_rootless {
        settings.pods.container_logs_dir = settings.pods.root_dir.join("logs/containers");
    }
    Ok(runtime)
}
