//! Device plugins, and the pod-resources socket.

use std::{convert::Infallible, future::pending, path::Path, sync::Arc};

use node_api::PodResourcesServer;
use pod_manager::{
    PodManager,
    resources::{Capacity, devices::Devices},
};
use podwright_plugins::{
    Registry,
    device::{self, Connections, Folder},
};
use tracing::warn;

use crate::socket;

/// The devices of a node that takes device plugins.
pub(super) struct DevicePlugins {
    folder: Folder,
    devices: Devices,
}

/// Must come before the Node is written, which would offer a plugin's devices as merely counted.
pub(super) async fn open(root_dir: &Path, capacity: &Capacity) -> Option<DevicePlugins> {
    let path = Path::new(device::FOLDER);
    let refuse = |error: &_| warn!("this node will run no device plugins: {error}");
    let folder = Folder::open(path).await.inspect_err(refuse).ok()?;
    let _reported_by_its_users = socket::create_private_dir(root_dir);
    let devices = Devices::open(path, &podwright_config::private_dir(root_dir), capacity.clone());
    if folder.had_plugins() {
        devices.expect_plugins();
    }
    Some(DevicePlugins { folder, devices })
}

/// Adds the devices to the manager and the registry, and returns the future that serves them.
pub(super) fn wire(
    plugins: Option<DevicePlugins>,
    mut manager: PodManager,
    mut registry: Registry,
) -> (PodManager, Registry, impl Future<Output = Infallible>) {
    let mut parts = None;
    if let Some(DevicePlugins { folder, devices }) = plugins {
        let connections = Connections::new(Arc::new(devices.clone()));
        manager = manager.with_allocator(devices.clone());
        registry = registry.with(device::KIND, Arc::new(connections.clone()));
        parts = Some((folder, connections, devices));
    }
    let serve = async {
        let Some((folder, connections, devices)) = parts else { return pending().await };
        tokio::select! {
            never = folder.serve(connections) => never,
            never = devices.run() => never,
        }
    };
    (manager, registry, serve)
}

/// Opens the socket in the root folder, if one is given, and returns the future that serves.
pub(super) fn pod_resources(
    root_dir: Option<&Path>,
    manager: &PodManager,
) -> impl Future<Output = Infallible> + use<> {
    let listener = root_dir.and_then(|root_dir| {
        let listener = PodResourcesServer::listen(root_dir);
        listener.inspect_err(|error| warn!("cannot open the pod-resources socket: {error}")).ok()
    });
    let server = PodResourcesServer::new(manager.pods(), manager.allocators());
    async {
        match listener {
            Some(listener) => server.serve(listener).await,
            None => pending().await,
        }
    }
}
