//! A kube client that speaks HTTP/2 and notices dead connections.

mod auth;
mod connector;
mod pool;
mod proxy;
#[cfg(test)]
mod tests;
mod trust;

use std::sync::Arc;

use http::{Request, StatusCode, header::AUTHORIZATION};
use kube::{
    Client, Config, Error,
    client::{Body, ConfigExt, retry::RetryPolicy},
};
use rustls::{ClientConfig, client::Resumption};
use tower::{BoxError, ServiceBuilder, retry::RetryLayer, service_fn};

pub use self::auth::CredentialError;
use self::{
    auth::{Auth, Identity},
    pool::Pool,
};

/// Builds a client whose requests and watches share a few HTTP/2 connections.
///
/// - A connection that goes silent is closed within 25 s, by PINGs. A [`Watch`](crate::Watch)
///   on this client knows that, and stays open for minutes at no cost.
/// - Each 90 open requests get a connection, since an API server allows 100 on one.
/// - An `exec` credential plugin runs in the background, from the first request on. It runs again
///   halfway through its credential's life and after a 401, and so is a token file read again.
///   A request for which there are no credentials fails with a [`CredentialError`].
/// - `root_cert_file` is read for each connection. It, or `root_cert`, may hold the server's own
///   certificate in place of its CA's.
/// - A server that offers only HTTP/1.1 is spoken to in that. `proxy_url` may be an `http://`,
///   `https://` or `socks5://` proxy.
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
pub fn http2_client(config: Config) -> Result<Client, Error> {
    #[allow(deprecated, reason = "only this finds the provider that the application has chosen")]
    let tls = ClientConfig::builder();
    let provider = tls.crypto_provider().clone();
    let auth = Arc::new(Auth::of(&config.auth_info, &provider).map_err(Error::Service)?);
    let identity = Arc::new(Identity::default());
    let mut tls = tls
        .dangerous()
        .with_custom_certificate_verifier(trust::of(&config, provider).map_err(Error::Service)?)
        .with_client_cert_resolver(identity.clone());
    // A resumed session would go on with the certificates of an earlier one.
    tls.resumption = Resumption::disabled();
    let pool = Arc::new(Pool::new(connector::new(&config, tls).map_err(Error::Service)?));

    let send = service_fn(move |mut request: Request<Body>| {
        let (pool, auth, identity) = (pool.clone(), auth.clone(), identity.clone());
        async move {
            let credential = auth.credential().await?;
            if identity.change_to(&credential) {
                pool.reconnect();
            }
            if let Some(header) = &credential.header {
                request.headers_mut().insert(AUTHORIZATION, header.clone());
            }
            let response = pool.send(request).await?;
            if response.status() == StatusCode::UNAUTHORIZED {
                auth.rejected(&credential);
            }
            Ok::<_, BoxError>(response)
        }
    });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.default_retry.then(|| RetryLayer::new(RetryPolicy::server_retry())))
        .layer(config.extra_headers_layer()?)
        .service(send);
    Ok(Client::new(service, config.default_namespace))
}
