//! Joins a client's connection to the runtime's streaming server.

use std::{error::Error, pin::pin, time::Duration};

use futures_util::future::{Either, FutureExt, select};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{StatusCode, Uri, body::Bytes, client::conn::http1, header, upgrade};
use hyper_util::rt::TokioIo;
use pod_manager::runtime::{Runtime, StreamRequest};
use tokio::{
    io::{self, AsyncRead, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::{
    connection::{Answer, Request},
    reply::{self, Problem, Response},
};

const UPGRADE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long one direction may go on after the other has ended.
const LINGER: Duration = Duration::from_secs(30);
const MAX_REFUSAL: usize = 16 << 10;

type Failure = Box<dyn Error + Send + Sync>;

pub(crate) async fn open(
    runtime: &dyn Runtime,
    wanted: &StreamRequest,
    request: Request,
) -> Result<Answer, Problem> {
    if !request.headers().contains_key(header::UPGRADE) {
        return Err(Problem::bad_request("Upgrade request required"));
    }
    let Some(streaming) = runtime.streaming() else {
        let name = runtime.status().await.map_or_else(|_| "container".into(), |it| it.name);
        let why = format!("the {name} runtime does not support exec, attach or port-forward");
        return Err(Problem::internal(why));
    };
    let url = streaming.stream_url(wanted).await;
    let url = url.map_err(|error| Problem::internal(error.to_string()))?;
    let answer = timeout(UPGRADE_TIMEOUT, forward(&url, request)).await;
    // The URL opens the session to anyone who has it, so it stays out of the message.
    answer.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
        let message = format!("cannot reach the runtime's streaming server: {error}");
        Problem(StatusCode::BAD_GATEWAY, message)
    })
}

async fn forward(url: &str, mut request: Request) -> Result<Answer, Failure> {
    let url: Uri = url.parse()?;
    let server = url.authority().filter(|_| url.scheme_str() == Some("http"));
    let server = server.ok_or("it must use plain HTTP; turn the runtime's streaming TLS off")?;
    let host = server.host().trim_matches(['[', ']']);
    let stream = TcpStream::connect((host, server.port_u16().unwrap_or(80))).await?;
    stream.set_nodelay(true)?;

    let client = upgrade::on(&mut request);
    let (mut head, _) = request.into_parts();
    head.uri = url.path_and_query().ok_or("its URL has no path")?.clone().into();
    head.headers.remove(header::AUTHORIZATION);
    head.headers.insert(header::HOST, server.as_str().try_into()?);
    let request = hyper::Request::from_parts(head, Empty::<Bytes>::new());

    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let exchange = pin!(async {
        let mut response = sender.send_request(request).await?;
        let runtime = upgrade::on(&mut response);
        let (head, body) = response.into_parts();
        if head.status != StatusCode::SWITCHING_PROTOCOLS {
            let reason = Limited::new(body, MAX_REFUSAL).collect().await?.to_bytes();
            return Ok((Response::from_parts(head, reply::body(reason)), None));
        }
        let runtime = runtime.await?;
        let tunnel = async {
            if let Ok(client) = client.await {
                relay(TokioIo::new(client), TokioIo::new(runtime)).await;
            }
        };
        Ok((Response::from_parts(head, reply::body("")), Some(tunnel.boxed())))
    });
    let exchange = match select(exchange, connection.with_upgrades()).await {
        Either::Left((answer, _)) => return answer,
        Either::Right((_, exchange)) => exchange,
    };
    exchange.await
}

/// Copies both ways, however long both are quiet, until one side ends.
pub(crate) async fn relay(
    client: impl AsyncRead + AsyncWrite,
    runtime: impl AsyncRead + AsyncWrite,
) {
    let (from_client, to_client) = io::split(client);
    let (from_runtime, to_runtime) = io::split(runtime);
    let (input, output) =
        (pin!(pump(from_client, to_runtime)), pin!(pump(from_runtime, to_client)));
    // Closing at once could reset the connection under the last bytes, which hold the exit code.
    let _cut_off = match select(input, output).await {
        Either::Left(((), output)) => timeout(LINGER, output).await,
        Either::Right(((), input)) => timeout(LINGER, input).await,
    };
}

/// Either side may break off, and the other then sees an ordinary end.
async fn pump(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let _broken = io::copy(&mut from, &mut to).await;
    let _closed = timeout(LINGER, to.shutdown()).await;
}
