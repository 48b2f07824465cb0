//! The flags of the built-in runtime.

use std::path::PathBuf;

use crate::empty_flag::{self, OptionalPath, OrEmpty};

/// Its name, its program, and the folder with its own pod network.
type Handler = (String, PathBuf, Option<PathBuf>);

/// What `--runtime oci` uses.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct OciFlags {
    /// The program that runs containers [default: crun, or else runc]
    #[arg(long, value_name = "PROGRAM", value_parser = empty_flag::path(), or_empty())]
    pub oci_runtime: OptionalPath,
    /// A handler for a RuntimeClass, besides crun and runc; may be repeated
    #[arg(long, value_name = "NAME=PROGRAM[,CNI_CONF_DIR]", value_parser = handler)]
    pub oci_handler: Vec<Option<Handler>>,
    /// Its first file is the pod network [default: /etc/cni/net.d]
    #[arg(long, value_name = "DIR", value_parser = empty_flag::path(), or_empty())]
    pub cni_conf_dir: OptionalPath,
    /// Where CNI plugins are [default: /opt/cni/bin, /usr/lib/cni, /usr/libexec/cni]
    #[arg(long, value_name = "DIR,...", value_delimiter = ',', value_parser = empty_flag::path())]
    pub cni_bin_dir: Vec<OptionalPath>,
    /// A folder of containerd's hosts.toml files; may be repeated [default: /etc/containerd/certs.d]
    #[arg(long, value_name = "DIR", value_parser = empty_flag::path())]
    pub registry_config_dir: Vec<OptionalPath>,
}

impl OciFlags {
    /// The names of those that are given.
    pub(crate) fn given(&self) -> impl Iterator<Item = &'static str> {
        let all = [
            ("--oci-runtime", self.oci_runtime.is_some()),
            ("--oci-handler", self.oci_handler.iter().any(Option::is_some)),
            ("--cni-conf-dir", self.cni_conf_dir.is_some()),
            ("--cni-bin-dir", self.cni_bin_dir.iter().any(Option::is_some)),
            ("--registry-config-dir", self.registry_config_dir.iter().any(Option::is_some)),
        ];
        all.into_iter().filter_map(|(name, is_given)| is_given.then_some(name))
    }
}

fn handler(text: &str) -> Result<Option<Handler>, &'static str> {
    if text.is_empty() {
        return Ok(None);
    }
    let (name, rest) = text.split_once('=').unwrap_or_default();
    let (program, network) = rest.split_once(',').unwrap_or((rest, ""));
    if name.is_empty() || program.is_empty() {
        return Err("write a name and a program, such as gvisor=/usr/local/bin/runsc");
    }
    Ok(Some((name.into(), program.into(), (!network.is_empty()).then(|| network.into()))))
}
