//! The flags of the pods socket, which `run` and `observe` share.

use crate::empty_flag::{self, OptionalPath, OrEmpty};

/// clap would take a plain `Option` apart.
type OptionalMode = Option<u32>;

/// Where the pods are served as JSON, and to whom.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct PodsSocketFlags {
    /// Serve this node's pods and lookups as JSON, on a Unix socket at this path
    #[arg(id = "pods_socket", long = "pods-socket", value_name = "PATH")]
    #[arg(value_parser = empty_flag::path(), or_empty())]
    pub path: OptionalPath,
    /// Its permissions. Whoever may write to it can read every pod's spec [default: 0600]
    #[arg(long = "pods-socket-mode", value_name = "MODE", value_parser = mode)]
    #[arg(or_empty(), value_hint = clap::ValueHint::Other)]
    pub mode: OptionalMode,
}

fn mode(text: &str) -> Result<OptionalMode, &'static str> {
    let mode = u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o777);
    (mode.is_some() || text.is_empty())
        .then_some(mode)
        .ok_or("write permissions in octal, such as 0660")
}
