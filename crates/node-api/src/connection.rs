//! HTTP on one connection, and its limits.

use std::{
    convert::Infallible,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use futures_util::future::BoxFuture;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use podwright_core::sync::lock;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::reply::Response;

/// The longest wait for a request's head. It does not apply while one is being answered.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// An exec's command is in the URL, which may have up to 64 KiB.
const MAX_HEAD: usize = 80 << 10;

pub(crate) type Request = hyper::Request<Incoming>;

/// A response, and what the connection carries afterwards if that switches protocols.
pub(crate) type Answer = (Response, Option<BoxFuture<'static, ()>>);

/// Resolves when the connection has ended, whichever protocol it spoke last.
pub(crate) async fn serve<F: Future<Output = Answer>>(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    answer: impl Fn(Request) -> F,
) {
    let tunnel = Mutex::new(None);
    let service = service_fn(|request| {
        let (answer, tunnel) = (answer(request), &tunnel);
        async move {
            let (response, next) = answer.await;
            *lock(tunnel) = next;
            Ok::<_, Infallible>(response)
        }
    });
    let http = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_header_size(MAX_HEAD)
        .max_buf_size(MAX_HEAD)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    if let Err(error) = http.await {
        tracing::debug!("a connection to the node API ended: {error}");
    } else if let Some(tunnel) = tunnel.into_inner().unwrap_or_else(PoisonError::into_inner) {
        tunnel.await;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, StreamExt, stream};
    use hyper::StatusCode;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex},
        time::{Instant, sleep},
    };

    use super::*;
    use crate::{reply, session::relay};

    const HOUR: Duration = Duration::from_secs(3600);

    /// `/session` leads to an echo server, and `/log` has one line after an hour.
    async fn answer(request: Request) -> Answer {
        let mut response = reply::whole(reply::TEXT, "");
        match request.uri().path() {
            "/session" => {
                *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
                let tunnel = async {
                    let client = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
                    let (near, far) = duplex(64);
                    let (mut input, mut output) = tokio::io::split(far);
                    tokio::spawn(async move { tokio::io::copy(&mut input, &mut output).await });
                    relay(client, near).await;
                };
                (response, Some(tunnel.boxed()))
            }
            "/log" => {
                let late = stream::once(sleep(HOUR)).map(|()| Ok(b"late line".to_vec()));
                (reply::streamed(reply::TEXT, late), None)
            }
            _ => (response, None),
        }
    }

    async fn send(text: &str) -> DuplexStream {
        let (mut client, server) = duplex(1 << 20);
        tokio::spawn(serve(server, answer));
        client.write_all(text.as_bytes()).await.unwrap();
        client
    }

    async fn rest(mut client: DuplexStream) -> String {
        let mut text = String::new();
        client.read_to_string(&mut text).await.unwrap();
        text
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_or_dawdling_client_is_dropped() {
        for text in ["", "GET / HTTP/1.1\r\nHost", "GET / HTTP/1.1\r\n\r\n"] {
            let start = Instant::now();
            rest(send(text).await).await;
            assert_eq!(start.elapsed().as_secs(), IDLE_TIMEOUT.as_secs(), "{text:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_huge_head_is_refused() {
        let request = format!("GET / HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(MAX_HEAD));
        assert!(rest(send(&request).await).await.starts_with("HTTP/1.1 431"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_quiet_session_or_log_stays_open() {
        assert!(rest(send("GET /log HTTP/1.1\r\n\r\n").await).await.contains("late line"));

        let mut client = send("GET /session HTTP/1.1\r\nUpgrade: echo\r\n\r\n").await;
        sleep(HOUR).await;
        client.write_all(b"still here").await.unwrap();
        client.shutdown().await.unwrap();
        assert!(rest(client).await.ends_with("\r\n\r\nstill here"));
    }
}
