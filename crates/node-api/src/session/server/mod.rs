//! The node as the streaming server of a runtime that hands over plain streams.

mod client;
mod command;
mod handshake;
mod port_forward;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use futures_util::FutureExt;
use handshake::Protocol;
use hyper_util::rt::TokioIo;
use pod_manager::runtime::{Runtime, Sessions, StreamRequest, Streams};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{
    connection::{Answer, Request},
    reply::Problem,
};

pub(super) fn open(
    runtime: Arc<dyn Runtime>,
    wanted: StreamRequest,
    asked: Streams,
    request: Request,
) -> Result<Answer, Problem> {
    let (protocol, response) = handshake::accept(request.headers(), &wanted)?;
    let client = hyper::upgrade::on(request);
    let session = async move {
        if let (Ok(client), Some(sessions)) = (client.await, runtime.sessions()) {
            serve(sessions, &wanted, asked, protocol, TokioIo::new(client)).await;
        }
    };
    Ok((response, Some(session.boxed())))
}

async fn serve(
    sessions: &dyn Sessions,
    wanted: &StreamRequest,
    asked: Streams,
    protocol: Protocol,
    connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) {
    let (client, writing) = client::open(connection, protocol).await;
    let session = async {
        let start = match wanted {
            StreamRequest::Exec { container, command, streams, .. } => {
                async { sessions.exec_session(container, command, *streams).await }.boxed()
            }
            StreamRequest::Attach { container, streams, .. } => {
                async { sessions.attach(container, *streams).await }.boxed()
            }
            StreamRequest::PortForward { sandbox, ports, .. } => {
                return port_forward::serve(client, sessions, sandbox, ports).await;
            }
            _ => return,
        };
        command::serve(client, asked, start).await;
    };
    tokio::select! {
        () = session => {}
        never = writing => match never {},
    }
}
