//! Calls, each with a deadline.

use std::{error::Error as _, fmt, marker::PhantomData, path::PathBuf, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt};
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use podwright_core::{error::root_cause, text::printable};
use prost::{Message, bytes::Bytes};
use tokio::{net::UnixStream, time::timeout};
use tonic::{
    Code, Request, Status,
    client::Grpc,
    transport::{Channel, Endpoint},
};

use crate::raw::Raw;

/// gRPC's own default, and so the most that a kubelet takes from a plugin.
const MAX_REPLY_BYTES: usize = 4 << 20;
/// How much of a server's message is kept. An event holds no more.
const MAX_MESSAGE_CHARS: usize = 1024;

/// A method that takes a `Q` and answers with `R`.
pub struct Method<Q, R> {
    /// `/PACKAGE.SERVICE/METHOD`.
    pub path: &'static str,
    types: PhantomData<fn(Q) -> R>,
}

impl<Q, R> Method<Q, R> {
    /// The method at this path.
    pub const fn new(path: &'static str) -> Self {
        Self { path, types: PhantomData }
    }
}

/// A failed call, in the words that tools know from the kubelet.
#[derive(Clone, Debug, thiserror::Error)]
#[error("rpc error: code = {code:?} desc = {message}")]
#[non_exhaustive]
pub struct Error {
    /// `Unavailable` if the connection failed, and `DeadlineExceeded` if time ran out.
    pub code: Code,
    /// Printable, and at most 1,024 characters of the server's.
    pub message: String,
}

impl From<Status> for Error {
    /// A status with a source was made on this side, by a connection that failed or broke.
    fn from(status: Status) -> Self {
        match status.source().map(root_cause) {
            Some(cause) => Self { code: Code::Unavailable, message: cause.to_string() },
            None => {
                let start = String::from_iter(status.message().chars().take(MAX_MESSAGE_CHARS));
                Self { code: status.code(), message: printable(&start) }
            }
        }
    }
}

fn decode<R: Message + Default>(reply: Bytes) -> Result<R, Error> {
    R::decode(reply).map_err(|error| Error { code: Code::Internal, message: error.to_string() })
}

/// A server on a Unix socket. Clones share one connection, which is made whenever it has to be.
#[derive(Clone)]
pub struct Client {
    socket: Arc<PathBuf>,
    channel: Channel,
}

impl Client {
    /// Needs a tokio runtime, but does not connect yet.
    pub fn new(socket: PathBuf) -> Self {
        Self { channel: channel(socket.clone(), None), socket: socket.into() }
    }

    /// Makes a unary call. One that fails or is dropped may still take effect.
    pub async fn call<Q: Message, R: Message + Default>(
        &self,
        method: Method<Q, R>,
        request: &Q,
        limit: Duration,
    ) -> Result<R, Error> {
        decode(Box::pin(self.call_encoded(method.path, request.encode_to_vec(), limit)).await?)
    }

    async fn call_encoded(
        &self,
        path: &'static str,
        request: Vec<u8>,
        limit: Duration,
    ) -> Result<Bytes, Error> {
        let reply = timeout(limit, exchange(self.channel.clone(), path, request, MAX_REPLY_BYTES));
        let late = |_| Status::deadline_exceeded(format!("no answer within {limit:?}"));
        Ok(reply.await.map_err(late)??)
    }

    /// Opens a stream of replies, with no deadline.
    pub async fn stream<Q: Message, R: Message + Default>(
        &self,
        method: Method<Q, R>,
        request: &Q,
    ) -> Result<impl Stream<Item = Result<R, Error>> + Unpin + use<Q, R>, Error> {
        let mut grpc = ready(self.channel.clone(), MAX_REPLY_BYTES).await?;
        let (request, path) = (request.encode_to_vec(), PathAndQuery::from_static(method.path));
        let replies = Box::pin(grpc.server_streaming(Request::new(request), path, Raw)).await?;
        Ok(replies.into_inner().map(|reply| decode(reply?)))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.socket).finish()
    }
}

/// A channel that connects whenever it has to, after it has used up `first`.
pub fn channel(socket: PathBuf, mut first: Option<UnixStream>) -> Channel {
    let connect = move |_| {
        let (socket, first) = (socket.clone(), first.take());
        async move {
            match first {
                Some(stream) => Ok(TokioIo::new(stream)),
                None => UnixStream::connect(socket).await.map(TokioIo::new),
            }
        }
    };
    Endpoint::from_static("http://localhost")
        .connect_with_connector_lazy(tower::service_fn(connect))
}

/// One unary call with no deadline, for a caller that has rules of its own.
pub async fn exchange(
    channel: Channel,
    path: &'static str,
    request: Vec<u8>,
    max_reply_bytes: usize,
) -> Result<Bytes, Status> {
    let mut grpc = ready(channel, max_reply_bytes).await?;
    let reply = grpc.unary(Request::new(request), PathAndQuery::from_static(path), Raw).await?;
    Ok(reply.into_inner())
}

async fn ready(channel: Channel, max_reply_bytes: usize) -> Result<Grpc<Channel>, Status> {
    let mut grpc = Grpc::new(channel).max_decoding_message_size(max_reply_bytes);
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    Ok(grpc)
}
