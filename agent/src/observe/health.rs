//! `/healthz`, `/readyz` and `/metrics`, and the status line for systemd.

use std::{
    io,
    net::{Ipv6Addr, SocketAddr},
};

use anyhow::{Error, anyhow};
use node_observer::Status;
use tokio::net::TcpListener;
use tracing::info;

use crate::{
    plain_http::{self, Reply},
    systemd,
};

/// Ends only if it cannot listen.
pub(super) async fn serve(address: Option<SocketAddr>, status: &Status) -> Error {
    let Some(address) = address else { return std::future::pending().await };
    match listen(address).await {
        Ok(listener) => match plain_http::serve(listener, &|path| route(path, status)).await {},
        Err(error) => anyhow!("cannot listen on {address}: {error}; change --listen"),
    }
}

/// A wildcard address of either family means both, since a pod may have either.
async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let mut choices = vec![address];
    if address.ip().is_unspecified() {
        choices.insert(0, (Ipv6Addr::UNSPECIFIED, address.port()).into());
    }
    let listener = TcpListener::bind(&*choices).await?;
    info!("serving health and metrics on {}", listener.local_addr()?);
    Ok(listener)
}

pub(super) fn describe(node: &str, status: &Status) -> String {
    let pods = systemd::describe(node, &status.pods());
    match &*status.blockers() {
        [] => pods,
        names => format!("Waiting for {}. {pods}", names.join(", ")),
    }
}

fn route(path: &str, status: &Status) -> Option<Reply> {
    Some(match path {
        // One thread does all the work, so an answer shows that nothing has it stuck.
        "/healthz" => Reply::ok("ok\n"),
        "/readyz" => match &*status.blockers() {
            [] => Reply::ok("ok\n"),
            names => Reply::unavailable(format!("waiting for: {}\n", names.join(", "))),
        },
        "/metrics" => Reply::metrics(status.metrics()),
        _ => return None,
    })
}
