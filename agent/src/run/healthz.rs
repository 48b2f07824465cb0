//! The plain HTTP port that kubeadm waits on.

use std::{convert::Infallible, future::pending, net::SocketAddr, time::Duration};

use tokio::{net::TcpListener, time::sleep};
use tracing::warn;

use crate::plain_http::{self, Reply};

const RETRY: Duration = Duration::from_secs(5);

/// As for the kubelet, a port in use is waited for, and any answer means that the process is alive.
pub(super) async fn serve(address: Option<SocketAddr>) -> Infallible {
    let Some(address) = address else { return pending().await };
    let mut bound = TcpListener::bind(address).await;
    if let Err(error) = &bound {
        warn!("cannot listen on {address}, and will keep trying: {error}; see healthzPort");
    }
    loop {
        if let Ok(listener) = bound {
            let route =
                |path: &str| matches!(path, "/healthz" | "/healthz/ping").then(|| Reply::ok("ok"));
            return plain_http::serve(listener, &route).await;
        }
        sleep(RETRY).await;
        bound = TcpListener::bind(address).await;
    }
}
