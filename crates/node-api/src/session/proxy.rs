//! Joins a client's connection to the runtime's streaming server.

use std::{error::Error, pin::pin, time::Duration};

use futures_util::future::{Either, FutureExt, select};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Method, StatusCode, Uri, body::Bytes, client::conn::http1, header, upgrade};
use hyper_util::rt::TokioIo;
use pod_manager::runtime::{StreamRequest, Streaming};
use tokio::{net::TcpStream, time::timeout};

use super::{
    bridge::{Bridge, relay},
    spdy, websocket,
};
use crate::{
    connection::{Answer, Request},
    reply::{self, Problem, Response},
};

const UPGRADE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REFUSAL: usize = 16 << 10;

type Failure = Box<dyn Error + Send + Sync>;

pub(super) async fn open(
    streaming: &dyn Streaming,
    wanted: &StreamRequest,
    request: Request,
) -> Result<Answer, Problem> {
    // Any other protocol is between the client and the runtime.
    let bridge = Bridge::of(wanted);
    let (protocol, _) = bridge.protocols();
    let bridged = match websocket::offers(request.headers(), protocol) {
        true => Some((bridge, websocket::accept(request.headers(), protocol)?)),
        false => None,
    };
    let url = streaming.stream_url(wanted).await;
    let url = url.map_err(|error| Problem::internal(error.to_string()))?;
    let answer = timeout(UPGRADE_TIMEOUT, forward(&url, request, bridged)).await;
    // The URL opens the session to anyone who has it, so it stays out of the message.
    answer.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
        let message = format!("cannot reach the runtime's streaming server: {error}");
        Problem(StatusCode::BAD_GATEWAY, message)
    })
}

/// A bridge comes with the response that the client gets if the runtime agrees.
async fn forward(
    url: &str,
    mut request: Request,
    bridged: Option<(Bridge, Response)>,
) -> Result<Answer, Failure> {
    let url: Uri = url.parse()?;
    let server = url.authority().filter(|_| url.scheme_str() == Some("http"));
    let server = server.ok_or("it must use plain HTTP; turn the runtime's streaming TLS off")?;
    let host = server.host().trim_matches(['[', ']']);
    let stream = TcpStream::connect((host, server.port_u16().unwrap_or(80))).await?;
    stream.set_nodelay(true)?;

    let client = upgrade::on(&mut request);
    let (mut head, _) = request.into_parts();
    head.uri = url.path_and_query().ok_or("its URL has no path")?.clone().into();
    let (bridge, acceptance) = bridged.unzip();
    if let Some((_, protocol)) = bridge.map(Bridge::protocols) {
        head.method = Method::POST;
        head.headers = super::upgrade::headers(spdy::PROTOCOL, spdy::STREAM_PROTOCOL, protocol);
    }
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
        let tunnel = async move {
            let Ok(client) = client.await else { return };
            let (client, runtime) = (TokioIo::new(client), TokioIo::new(runtime));
            match bridge {
                Some(bridge) => Box::pin(bridge.run(client, runtime)).await,
                None => relay(client, runtime).await,
            }
        };
        let response = acceptance.unwrap_or_else(|| Response::from_parts(head, reply::body("")));
        Ok((response, Some(tunnel.boxed())))
    });
    let exchange = match select(exchange, connection.with_upgrades()).await {
        Either::Left((answer, _)) => return answer,
        Either::Right((_, exchange)) => exchange,
    };
    exchange.await
}
