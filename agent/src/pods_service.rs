//! Opens the sockets on which `run` and `observe` serve the node's pods.

use std::{convert::Infallible, future::pending, io::ErrorKind, path::PathBuf};

use anyhow::{Context, Result};
use pod_source::Handle;
use tracing::info;

use crate::socket::{self, OWNER_ONLY};

/// Returns the future that serves the kubelet's pods API, if there is a path and it is free.
pub(crate) async fn api(
    path: Option<PathBuf>,
    pods: impl Fn() -> Handle + Send + Sync + 'static,
) -> Result<impl Future<Output = Infallible>> {
    let mut listener = None;
    if let Some(path) = path {
        match socket::claim(&path, OWNER_ONLY).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                info!("leaving the pods API at {} to the program that serves it", path.display());
            }
            claimed => listener = Some(claimed.with_context(|| cannot_open(&path))?),
        }
    }
    Ok(or_never(listener.map(|listener| node_observer::serve_pods_api(listener, pods))))
}

fn cannot_open(path: &std::path::Path) -> String {
    format!("cannot open a socket at {}", path.display())
}

pub(crate) async fn or_never(serving: Option<impl Future<Output = Infallible>>) -> Infallible {
    match serving {
        Some(serving) => serving.await,
        None => pending().await,
    }
}
