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
