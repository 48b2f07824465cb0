//! The folders that add-ons mount from a node, and expect to be there before any pod has run.

use std::{fs::DirBuilder, os::unix::fs::DirBuilderExt, path::Path, sync::Arc};

use pod_manager::{Config, runtime::Runtime};
use tracing::warn;

use super::kernel::await_runtime;

/// With the kubelet's modes. `pod-resources` comes with its socket, since the folder alone is taken
/// for the trace of a kubelet.
const IN_ROOT: [(&str, u32); 5] = [
    ("pods", 0o750),
    ("plugins", 0o750),
    ("plugins_registry", 0o750),
    ("device-plugins", 0o755),
    ("checkpoints", 0o700),
];

/// Those outside the root folder follow once the runtime answers.
pub(super) fn create(config: &Config, runtime: Arc<dyn Runtime>) {
    IN_ROOT.iter().for_each(|(name, mode)| create_one(&config.root_dir.join(name), *mode));
    let logs = [config.pod_logs_dir.clone(), config.container_logs_dir.clone()];
    tokio::spawn(async move {
        await_runtime(&*runtime).await;
        logs.iter().for_each(|folder| create_one(folder, 0o755));
    });
}

fn create_one(folder: &Path, mode: u32) {
    if let Err(error) = DirBuilder::new().recursive(true).mode(mode).create(folder) {
        warn!("cannot create {folder:?}, which add-ons may mount: {error}");
    }
}
