//! The `protocol` of an HTTP probe, and the `mode` of a gRPC one.

use bytes::Bytes;
use futures_util::FutureExt;

use super::*;

/// Answers each request as a healthy gRPC server would, which suits an HTTP probe too.
async fn answer_h2(stream: Connection, requests: Requests) -> Option<()> {
    let mut connection = h2::server::handshake(stream).await.ok()?;
    loop {
        let (request, mut respond) = connection.accept().await?.ok()?;
        let uri = request.uri();
        requests.lock().unwrap().push(format!("{} {}", uri.scheme()?, uri.path()));
        let mut body = respond.send_response(Response::new(()), false).ok()?;
        body.send_data(Bytes::from_static(&[0, 0, 0, 0, 2, 8, 1]), false).ok()?;
        let status = ("grpc-status".parse().unwrap(), 0.into());
        body.send_trailers(HeaderMap::from_iter([status])).ok()?;
    }
}

async fn http2_server(tls: Option<TlsAcceptor>) -> (u16, Requests) {
    let requests = Requests::default();
    let seen = requests.clone();
    (serve(tls, move |stream| answer_h2(stream, seen.clone()).map(drop)).await, requests)
}

#[tokio::test]
async fn http2_is_spoken_in_the_clear_only_on_request() {
    let (port, requests) = http2_server(None).await;
    let get = |protocol| json!({"httpGet": {"port": "web", "path": "/up", "protocol": protocol}});
    assert_eq!(run_probe(port, get("HTTP2")).await, Outcome::Success);
    assert_eq!(run_hook(port, get("HTTP2")).await, Ok(()));
    assert!(matches!(run_probe(port, get("HTTP1")).await, Outcome::Failure(_)));
    assert_eq!(*requests.lock().unwrap(), ["http /up"; 2]);
}

#[tokio::test]
async fn grpc_takes_tls_only_on_request_and_never_falls_back() {
    let (secure, requests) = http2_server(Some(acceptor(&[b"h2"]))).await;
    let (plain, _) = http2_server(None).await;
    let check = |port, mode| run_probe(port, json!({"grpc": {"port": port, "mode": mode}}));
    assert_eq!(check(secure, "TLS").await, Outcome::Success);
    assert_eq!(*requests.lock().unwrap(), ["https /grpc.health.v1.Health/Check"]);
    assert_eq!(check(plain, "Plaintext").await, Outcome::Success);
    assert!(matches!(check(secure, "Plaintext").await, Outcome::Failure(_)));
    assert!(matches!(check(plain, "TLS").await, Outcome::Failure(_)));
}
