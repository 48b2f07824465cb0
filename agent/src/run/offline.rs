//! `--offline-restore`.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use node_sync::OfflineCopy;
use pod_manager::{Cluster, Config};
use pod_source::PodUpdate;
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::Flags;
use crate::socket;

/// What a pod manager is fed with.
type Inputs = (Arc<dyn Cluster>, mpsc::Receiver<PodUpdate>);

/// Puts the offline copy in front of the manager or, without the flag, deletes it.
pub(super) fn interpose(
    flags: &Flags,
    config: &Config,
    (cluster, updates): Inputs,
) -> Result<Inputs> {
    if !flags.offline_restore {
        discard(&config.root_dir, "--offline-restore is off");
        return Ok((cluster, updates));
    }
    let folder = folder(&config.root_dir);
    let copy = OfflineCopy::open(&folder, &config.node_name, cluster)?;
    info!("keeping this node's pods in {folder:?}, with their Secrets and tokens unencrypted");
    // The source merges what the manager is late for, which it cannot do for what waits here.
    let (manager, passed_on) = mpsc::channel(1);
    let cluster = copy.cluster();
    tokio::spawn(copy.run(updates, manager));
    Ok((cluster, passed_on))
}

pub(super) fn discard(root_dir: &Path, reason: &str) {
    let folder = folder(root_dir);
    match OfflineCopy::discard(&folder) {
        Ok(false) => {}
        Ok(true) => info!("deleted the offline copy, since {reason}"),
        Err(error) => warn!("cannot delete {folder:?}, which may hold secrets: {error}"),
    }
}

fn folder(root_dir: &Path) -> PathBuf {
    socket::private_dir(root_dir).join("offline")
}
