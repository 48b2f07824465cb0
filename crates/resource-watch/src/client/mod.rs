//! A kube client that speaks HTTP/2 and notices dead connections.

mod connector;
mod pool;
mod token;

use std::sync::Arc;

use http::{Request, StatusCode, header::AUTHORIZATION};
use kube::{
    Client, Config,
    client::{Body, ConfigExt, retry::RetryPolicy},
};
use tower::{BoxError, ServiceBuilder, retry::RetryLayer, service_fn};

use self::{pool::Pool, token::TokenFile};

/// Builds a client whose requests and watches share a few HTTP/2 connections.
///
/// - A connection that goes silent is closed within 25 s, by PINGs. A [`Watch`](crate::Watch)
///   on this client knows that, and stays open for minutes at no cost.
/// - Each 90 open requests get a connection, since an API server allows 100 on one.
/// - A token file is read again at once after a 401.
/// - A server that offers only HTTP/1.1 is spoken to in that. `proxy_url` may be an `http://` proxy.
///
/// Set `config.default_retry` to false to turn off kube's own retries of 429, 503 and 504, which
/// can hold a call for minutes. WebSocket calls, such as exec, need kube's own client.
///
/// Call it inside a tokio runtime, with a rustls crypto provider chosen (kube's `ring` or
/// `aws-lc-rs` feature).
///
/// # Errors
/// If the configuration's certificates, credentials or proxy cannot be used.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let mut config = resource_watch::kube::Config::infer().await?;
/// config.default_retry = false;
/// let client = resource_watch::http2_client(config)?;
/// # Ok(()) }
/// ```
pub fn http2_client(config: Config) -> Result<Client, kube::Error> {
    let pool = Arc::new(Pool::new(connector::new(&config)?));
    let token = TokenFile::of(&config.auth_info)?.map(Arc::new);
    let auth = if token.is_some() { None } else { config.auth_layer()? };
    let send = service_fn(move |mut request: Request<Body>| {
        let (pool, token) = (pool.clone(), token.clone());
        async move {
            if let Some(token) = &token {
                request.headers_mut().insert(AUTHORIZATION, token.header());
            }
            let response = pool.send(request).await?;
            if let (Some(token), StatusCode::UNAUTHORIZED) = (token, response.status()) {
                token.expire();
            }
            Ok::<_, BoxError>(response)
        }
    });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.default_retry.then(|| RetryLayer::new(RetryPolicy::server_retry())))
        .option_layer(auth)
        .layer(config.extra_headers_layer()?)
        .service(send);
    Ok(Client::new(service, config.default_namespace))
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
        net::TcpListener,
    };

    use super::*;
    use crate::error::root_cause;

    #[tokio::test]
    async fn an_http1_server_is_reached_through_a_proxy_and_retries_can_be_turned_off() {
        for (retry, status) in [(true, 200), (false, 503)] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap();
            let mut config = Config::new(format!("http://{address}").parse().unwrap());
            config.proxy_url = Some(format!("http://a:b%40@{address}").parse().unwrap());
            config.default_retry = retry;
            let client = http2_client(config).unwrap();

            // The proxy and the server in one.
            let (heard, mut requests) = tokio::sync::mpsc::unbounded_channel();
            tokio::spawn(async move {
                let mut failures = Some(503);
                loop {
                    let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                    for tunnel in [true, false] {
                        let mut head = String::new();
                        while stream.read_line(&mut head).await.unwrap() > 2 {}
                        let status = failures.take_if(|_| !tunnel).unwrap_or(200);
                        let close = if tunnel { "" } else { "connection: close\r\n" };
                        let answer = format!("HTTP/1.1 {status} X\r\n{close}\r\n");
                        stream.write_all(answer.as_bytes()).await.unwrap();
                        heard.send(head).unwrap();
                    }
                }
            });
            let response = client.send(Request::get("/x").body(Body::empty()).unwrap()).await;
            assert_eq!(response.unwrap().status(), status);
            let connect = requests.recv().await.unwrap();
            assert!(
                connect.starts_with("CONNECT") && connect.contains("Basic YTpiQA=="),
                "{connect}"
            );
        }
    }

    #[tokio::test]
    async fn a_refused_connection_names_the_address() {
        // Bound, so that it is nobody else's, but not listening.
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = socket.local_addr().unwrap();
        let client = http2_client(Config::new(format!("http://{address}").parse().unwrap()));
        let cause = root_cause(&client.unwrap().apiserver_version().await.unwrap_err());
        assert!(cause.starts_with(&format!("{address}: Connection refused")), "{cause}");
    }
}
