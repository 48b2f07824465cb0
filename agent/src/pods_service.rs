//! Opens the sockets on which `run` and `observe` serve the node's pods.

use std::{
    convert::Infallible,
    future::pending,
    io::ErrorKind,
    path::{Path, PathBuf},
    pin::Pin,
    time::Duration,
};

use anyhow::{Context, Result};
use node_observer::PodsSocket;
use pod_source::Handle;
use podwright_config::PodsSocketFlags;
use tracing::info;

use crate::socket::{self, OWNER_ONLY};

pub(crate) type Serving = Pin<Box<dyn Future<Output = Infallible>>>;

/// For how many removed pods, and how long, lookups still answer: logs are read late.
pub(crate) const RETAINED_PODS: usize = 256;
pub(crate) const RETENTION: Duration = Duration::from_secs(300);

/// Returns the future that serves the pods socket, if the flags ask for one.
pub(crate) async fn socket(
    flags: &PodsSocketFlags,
    server: impl FnOnce() -> PodsSocket,
) -> Result<Serving> {
    let Some(path) = &flags.path else { return Ok(Box::pin(pending())) };
    let listener = socket::claim(path, flags.mode.unwrap_or(OWNER_ONLY)).await;
    let listener = listener.with_context(|| cannot_open(path)).context("--pods-socket")?;
    info!("serving pods and lookups on {}", path.display());
    Ok(Box::pin(server().serve(listener)))
}

/// Returns the future that serves the kubelet's pods API, if there is a path and it is free.
pub(crate) async fn api(
    path: Option<PathBuf>,
    pods: impl Fn() -> Handle + Send + Sync + 'static,
) -> Result<Serving> {
    let Some(path) = path else { return Ok(Box::pin(pending())) };
    match socket::claim(&path, OWNER_ONLY).await {
        Ok(listener) => Ok(Box::pin(node_observer::serve_pods_api(listener, pods))),
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            info!("leaving the pods API at {} to the program that serves it", path.display());
            Ok(Box::pin(pending()))
        }
        Err(error) => Err(error).context(cannot_open(&path)),
    }
}

fn cannot_open(path: &Path) -> String {
    format!("cannot open a socket at {}", path.display())
}
