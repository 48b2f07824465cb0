//! Opens TCP and TLS to the API server, directly or through a proxy.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::legacy::connect::{HttpConnector, proxy::Tunnel},
    rt::TokioIo,
};
use kube::{
    Config, Error,
    client::{ConfigExt, RustlsTlsError},
};
use percent_encoding::percent_decode_str;
use tokio::{net::TcpStream, time::timeout};
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use crate::error::root_cause;

/// Covers the TLS handshake too. It is short, as every request of a connection waits for it.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) type Connector =
    BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub(super) fn new(config: &Config) -> Result<Connector, Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // For HTTP/1.1 connections, which have no PING.
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    let tcp = match &config.proxy_url {
        Some(proxy) => BoxCloneSyncService::new(tunnel(proxy, tcp)?.map_err(BoxError::from)),
        None => BoxCloneSyncService::new(tcp.map_err(BoxError::from)),
    };

    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config()?)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name =
            name.try_into().map_err(|e| Error::RustlsTls(RustlsTlsError::InvalidServerName(e)))?;
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let limit = config.connect_timeout.map_or(CONNECT_TIMEOUT, |own| own.min(CONNECT_TIMEOUT));
    let server = &config.cluster_url;
    let port = server.port().map(|port| format!(":{port}")).unwrap_or_default();
    let route = if config.proxy_url.is_some() { " by proxy" } else { "" };
    let address = format!("{}{port}{route}", server.host().unwrap_or_default());
    let connector = tls
        .enable_all_versions()
        .wrap_connector(tcp)
        .map_future(move |connecting| async move {
            timeout(limit, connecting)
                .await
                .unwrap_or_else(|_| Err("timed out while connecting".into()))
        })
        .map_err(move |error: BoxError| format!("{address}: {}", root_cause(&*error)).into());
    Ok(BoxCloneSyncService::new(connector))
}

fn tunnel(proxy: &Uri, tcp: HttpConnector) -> Result<Tunnel<HttpConnector>, Error> {
    if proxy.scheme_str() != Some("http") {
        // The URL may hold a password, so it is not quoted.
        return Err(Error::Service("only an http:// proxy is supported".into()));
    }
    let tunnel = Tunnel::new(proxy.clone(), tcp);
    let Some((user, _)) =
        proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@'))
    else {
        return Ok(tunnel);
    };
    let user = BASE64_STANDARD.encode(percent_decode_str(user).collect::<Vec<_>>());
    let header =
        HeaderValue::try_from(format!("Basic {user}")).map_err(|e| Error::HttpError(e.into()))?;
    Ok(tunnel.with_auth(header))
}
