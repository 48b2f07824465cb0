//! Dynamic resource allocation.

use std::{path::Path, sync::Arc};

use node_sync::DraClient;
use pod_manager::{PodManager, resources::claims::Claims};
use podwright_plugins::{
    Registry,
    dra::{DraHandler, Drivers, KIND},
};

/// Without a client, the manager refuses pods that have claims.
pub(super) fn wire(
    manager: PodManager,
    plugins: Registry,
    client: Option<kube::Client>,
    node: &str,
    root_dir: &Path,
) -> (PodManager, Registry) {
    let Some(client) = client else { return (manager, plugins) };
    let drivers = Drivers::default();
    let claims = Claims::open(root_dir, DraClient::new(client, node), drivers.clone());
    tokio::spawn(claims.wipe_stale_slices());
    (manager.with_allocator(claims), plugins.with(KIND, Arc::new(DraHandler::new(drivers))))
}
