//! What the driver can do.

use std::path::PathBuf;

use clap::Parser;

/// A CSI driver for tests, which runs inside a lab. See docs/reference/csi-testing.md.
#[derive(Parser)]
#[command(args_override_self = true)]
pub(crate) struct Options {
    /// The driver's name
    #[arg(long)]
    pub(crate) name: String,
    /// Where the volumes, the ledger and the file of faults are
    #[arg(long)]
    pub(crate) folder: PathBuf,
    /// The node agent's root folder
    #[arg(long, default_value = "/var/lib/kubelet")]
    pub(crate) root_dir: PathBuf,
    /// Part of the sockets' names, so that two processes can be the same driver
    #[arg(long, default_value = "csi")]
    pub(crate) instance: String,
    /// The version of CSI that it claims
    #[arg(long, default_value = "1.0.0")]
    pub(crate) csi_version: String,
    /// What it calls the node
    #[arg(long, default_value = "node-1")]
    pub(crate) node_id: String,
    /// A segment of the node's topology
    #[arg(long, value_name = "KEY=VALUE", value_parser = segment)]
    pub(crate) topology: Vec<(String, String)>,
    /// How many volumes the node can have; 0 for any number
    #[arg(long, default_value = "0")]
    pub(crate) limit: i64,
    /// How long each call on a volume takes, which gives a second call time to overlap it
    #[arg(long, value_name = "MILLISECONDS", default_value = "0")]
    pub(crate) latency: u64,
    /// Volumes must be attached, and it plays the external attacher
    #[arg(long)]
    pub(crate) attach: bool,
    /// STAGE_UNSTAGE_VOLUME
    #[arg(long)]
    pub(crate) stage: bool,
    /// EXPAND_VOLUME, and it plays the external resizer
    #[arg(long)]
    pub(crate) expand: bool,
    /// GET_VOLUME_STATS and VOLUME_CONDITION
    #[arg(long)]
    pub(crate) stats: bool,
    /// VOLUME_MOUNT_GROUP
    #[arg(long)]
    pub(crate) mount_group: bool,
    /// SINGLE_NODE_MULTI_WRITER
    #[arg(long)]
    pub(crate) multi_writer: bool,
}

fn segment(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
