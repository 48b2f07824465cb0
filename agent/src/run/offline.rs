//! `--offline-restore`.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use node_sync::OfflineCopy;
use pod_manager::{Cluster, Config, PodManager, runtime::Runtime};
use pod_source::PodUpdate;
use podwright_config::Flags;
use tokio::sync::mpsc;
use tracing::{info, warn};

type Updates = mpsc::Receiver<PodUpdate>;

/// A pod manager and its updates, behind the offline copy. Without the flag, the copy is deleted.
pub(super) fn manager(
    flags: &Flags,
    config: &Config,
    runtime: Arc<dyn Runtime>,
    cluster: Arc<dyn Cluster>,
    updates: Updates,
) -> Result<(PodManager, Updates)> {
    if !flags.offline_restore {
        discard(&config.root_dir, "--offline-restore is off");
        return Ok((PodManager::new(config.clone(), runtime, cluster), updates));
    }
    let folder = folder(&config.root_dir);
    let copy = OfflineCopy::open(&folder, &config.node_name, cluster)?;
    info!("keeping this node's pods in {folder:?}, with their Secrets and tokens unencrypted");
    let manager = PodManager::new(config.clone(), runtime, copy.cluster());
    // The source merges what the manager is late for, which it cannot do for what waits here.
    let (pass_on, passed_on) = mpsc::channel(1);
    tokio::spawn(copy.with_shutdown(manager.shutdown().state()).run(updates, pass_on));
    Ok((manager, passed_on))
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
    podwright_config::private_dir(root_dir).join("offline")
}
