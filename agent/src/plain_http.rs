//! A tiny plain HTTP/1 server for health checks and metrics, which anyone may read.

use std::{
    collections::VecDeque,
    convert::Infallible,
    future::{poll_fn, ready},
    pin::Pin,
    time::Duration,
};

use http_body_util::Full;
use hyper::{
    Method, Response, StatusCode,
    body::Bytes,
    header::{ALLOW, CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tracing::debug;

/// One more ends the oldest, so that idle connections cannot lock a health check out.
const CONNECTIONS: usize = 32;
const CONNECTION_TIME: Duration = Duration::from_secs(10);
/// The least that hyper allows.
const LONGEST_REQUEST: usize = 8192;
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// Answers for a path, or returns `None` for a 404.
pub(crate) type Route<'a> = dyn Fn(&str) -> Option<Reply> + Sync + 'a;

pub(crate) struct Reply {
    status: StatusCode,
    content_type: &'static str,
    body: String,
}

impl Reply {
    pub(crate) fn ok(text: impl Into<String>) -> Self {
        Self::text(StatusCode::OK, text.into())
    }

    pub(crate) fn unavailable(text: impl Into<String>) -> Self {
        Self::text(StatusCode::SERVICE_UNAVAILABLE, text.into())
    }

    pub(crate) fn metrics(page: String) -> Self {
        let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        Self { content_type, ..Self::ok(page) }
    }

    fn text(status: StatusCode, body: String) -> Self {
        Self { status, content_type: PLAIN_TEXT, body }
    }
}

/// Answers one GET or HEAD on each connection.
pub(crate) async fn serve(listener: TcpListener, route: &Route<'_>) -> Infallible {
    let mut open = VecDeque::<Pin<Box<dyn Future<Output = ()> + Send + '_>>>::new();
    loop {
        let accepted = poll_fn(|context| {
            open.retain_mut(|connection| connection.as_mut().poll(context).is_pending());
            listener.poll_accept(context).map(|accepted| accepted.map(|(stream, _)| stream))
        });
        match accepted.await {
            Ok(stream) => {
                if open.len() == CONNECTIONS {
                    open.pop_front();
                }
                open.push_back(Box::pin(answer(stream, route)));
                // Lets the runtime notice its request before a flood of others can push it out.
                tokio::task::yield_now().await;
            }
            Err(error) => {
                // Most likely there is no file descriptor left, and trying again at once would spin.
                debug!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn answer(stream: TcpStream, route: &Route<'_>) {
    let service = service_fn(|request| {
        let reply = match *request.method() {
            Method::GET | Method::HEAD => route(request.uri().path())
                .unwrap_or_else(|| Reply::text(StatusCode::NOT_FOUND, "not found\n".into())),
            _ => Reply::text(StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into()),
        };
        let mut response = Response::new(Full::new(Bytes::from(reply.body)));
        *response.status_mut() = reply.status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(reply.content_type));
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        ready(Ok::<_, Infallible>(response))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(LONGEST_REQUEST)
        .serve_connection(TokioIo::new(stream), service);
    let _the_callers_problem = timeout(CONNECTION_TIME, connection).await;
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    async fn start() -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, &|path| match path {
            "/up" => Some(Reply::ok("fine")),
            "/down" => Some(Reply::unavailable("why")),
            _ => None,
        }));
        address
    }

    async fn ask(address: SocketAddr, line: &str) -> String {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(format!("{line} HTTP/1.1\r\nhost: a\r\n\r\n").as_bytes()).await.unwrap();
        let mut answer = Vec::new();
        // A refused request is left unread, which resets the connection after the answer.
        let _reset = stream.read_to_end(&mut answer).await;
        String::from_utf8(answer).unwrap()
    }

    #[tokio::test]
    async fn each_request_gets_its_status() {
        let address = start().await;
        for (line, status, end) in [
            ("GET /up?verbose", 200, "\r\n\r\nfine"),
            ("HEAD /up", 200, "\r\n\r\n"),
            ("GET /down", 503, "why"),
            ("GET /other", 404, "not found\n"),
            ("POST /up", 405, "use GET\n"),
            ("nonsense", 400, ""),
            (&format!("GET /{}", "a".repeat(2 * LONGEST_REQUEST)), 431, ""),
        ] {
            let answer = ask(address, line).await;
            assert!(answer.starts_with(&format!("HTTP/1.1 {status} ")), "{line:.20}: {answer}");
            assert!(answer.ends_with(end), "{line:.20}: {answer}");
        }
    }

    #[tokio::test]
    async fn idle_connections_give_way_to_a_request() {
        let address = start().await;
        let mut idle = Vec::new();
        for _ in 0..CONNECTIONS {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        assert!(ask(address, "GET /up").await.ends_with("fine"));
        assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
        let newest = idle[CONNECTIONS - 1].try_read(&mut [0]);
        assert_eq!(newest.unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    }
}
