//! One request over HTTP/2.

use std::{error::Error, pin::pin};

use bytes::Bytes;
use futures_util::future::{Either, select};
use h2::RecvStream;
use http::{HeaderMap, Request, header, response::Parts};

use crate::{MAX_OUTPUT, answer::Answer, dial::Stream, url::Url};

/// HTTP/2 forbids them.
const CONNECTION_HEADERS: [&str; 5] =
    ["connection", "keep-alive", "proxy-connection", "te", "upgrade"];

pub(super) type Failure = Box<dyn Error + Send + Sync>;

pub(super) async fn get(
    stream: Box<dyn Stream>,
    url: &Url,
    mut headers: HeaderMap,
    answer: &mut Answer,
) -> Result<(), Failure> {
    let host = headers.remove(header::HOST).ok_or("no Host")?;
    let scheme = if url.tls { "https" } else { "http" };
    let mut request = Request::get(format!("{scheme}://{}{}", host.to_str()?, url.path)).body(())?;
    for name in CONNECTION_HEADERS {
        headers.remove(name);
    }
    *request.headers_mut() = headers;
    call(stream, request, Vec::new(), async |head, mut body| {
        let location = head.headers.get(header::LOCATION).map(|value| value.as_bytes());
        let wants_body = answer.begin(url, head.status, location);
        while wants_body
            && answer.body.len() < MAX_OUTPUT
            && let Some(chunk) = body.data().await
        {
            answer.body.extend_from_slice(&chunk?);
        }
        Ok(())
    })
    .await
}

/// Sends a request, and lets `read` have the response.
pub(super) async fn call<T>(
    stream: Box<dyn Stream>,
    request: Request<()>,
    content: Vec<u8>,
    read: impl AsyncFnOnce(Parts, RecvStream) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut builder = h2::client::Builder::new();
    builder.enable_push(false).max_header_list_size(1 << 20);
    let (sender, connection) = builder.handshake::<_, Bytes>(stream).await?;
    let call = pin!(async {
        let mut sender = sender.ready().await?;
        let (response, mut upload) = sender.send_request(request, content.is_empty())?;
        if !content.is_empty() {
            upload.send_data(content.into(), true)?;
        }
        let (head, body) = response.await?.into_parts();
        read(head, body).await
    });
    // The connection is driven here, not by a task, so that it ends with this future.
    let call = match select(call, connection).await {
        Either::Left((result, _)) => return result,
        Either::Right((_, call)) => call,
    };
    call.await
}
