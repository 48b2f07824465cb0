//! Serves unary calls and streams of replies.

use std::{convert::Infallible, sync::Arc};

use futures_util::{
    FutureExt, Stream, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::{Message, bytes::Bytes};
use tokio::{
    io,
    net::{UnixListener, UnixStream},
};
use tonic::{
    Request, Response, Status,
    server::{Grpc, ServerStreamingService},
};

use crate::{accept, authority, raw::Raw};

const RELAY_BYTES: usize = 16 << 10;

/// One request, of at most 4 MiB.
pub struct Call {
    uri: http::Uri,
    request: Bytes,
}

/// The encoded answer to a [`Call`].
pub type Replies = BoxStream<'static, Result<Vec<u8>, Status>>;

type Handler = Arc<dyn Fn(Call) -> BoxFuture<'static, Result<Replies, Status>> + Send + Sync>;

impl Call {
    /// `/PACKAGE.SERVICE/METHOD`.
    pub fn path(&self) -> &str {
        self.uri.path()
    }

    /// The answer for a method that the server does not have.
    pub fn unimplemented(&self) -> Status {
        Status::unimplemented(format!("unknown method {}", self.path()))
    }

    fn decode<Q: Message + Default>(&self) -> Result<Q, Status> {
        Q::decode(self.request.clone()).map_err(|error| Status::invalid_argument(error.to_string()))
    }
}

/// Answers a call with one reply.
pub async fn unary<Q: Message + Default, R: Message, F: Future<Output = Result<R, Status>>>(
    call: &Call,
    answer: impl FnOnce(Q) -> F,
) -> Result<Replies, Status> {
    let reply = answer(call.decode()?).await?;
    Ok(stream::iter([Ok(reply.encode_to_vec())]).boxed())
}

/// Answers a call with a stream of replies.
pub fn streaming<Q: Message + Default, R: Message, S: Stream<Item = R> + Send + 'static>(
    call: &Call,
    answer: impl FnOnce(Q) -> S,
) -> Result<Replies, Status> {
    Ok(answer(call.decode()?).map(|reply| Ok(reply.encode_to_vec())).boxed())
}

/// Serves the connections that [`accept`] takes. Dropping the future closes them all.
pub async fn serve<F: Future<Output = Result<Replies, Status>> + Send + 'static>(
    listener: UnixListener,
    handler: impl Fn(Call) -> F + Send + Sync + 'static,
) -> Infallible {
    let handler: Handler = Arc::new(move |call| handler(call).boxed());
    accept(listener, &move |stream| converse(stream, handler.clone()).boxed()).await
}

async fn converse(stream: UnixStream, handler: Handler) {
    let ((from_client, to_client), (relayed, to_relayed)) =
        (stream.into_split(), io::duplex(RELAY_BYTES));
    let service = service_fn(move |request| respond(request, handler.clone()));
    let connection = http2::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(io::join(relayed, to_client)), service);
    tokio::select! {
        _gone = authority::relay(from_client, to_relayed) => {}
        ended = connection => if let Err(error) = ended {
            tracing::debug!(%error, "a gRPC connection broke");
        },
    }
}

async fn respond(
    request: http::Request<Incoming>,
    handler: Handler,
) -> Result<http::Response<tonic::body::Body>, Infallible> {
    let method = Method { uri: request.uri().clone(), handler };
    Ok(Grpc::new(Raw).server_streaming(method, request).await)
}

struct Method {
    uri: http::Uri,
    handler: Handler,
}

impl ServerStreamingService<Bytes> for Method {
    type Response = Vec<u8>;
    type ResponseStream = Replies;
    type Future = BoxFuture<'static, Result<Response<Replies>, Status>>;

    fn call(&mut self, request: Request<Bytes>) -> Self::Future {
        let call = Call { uri: self.uri.clone(), request: request.into_inner() };
        (self.handler)(call).map(|replies| replies.map(Response::new)).boxed()
    }
}
