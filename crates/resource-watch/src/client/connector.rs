//! Opens TCP and TLS to the API server, directly or through a proxy.

use std::time::Duration;

use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use kube::Config;
use rustls::ClientConfig;
use tokio::time::timeout;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use super::proxy;
use crate::error::root_cause;

/// Covers the TLS handshake too. It is short, as every request of a connection waits for it.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<proxy::Stream>, BoxError>;

pub(super) fn new(config: &Config, tls: ClientConfig) -> Result<Connector, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // For HTTP/1.1 connections, which have no PING.
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    let tcp = match &config.proxy_url {
        Some(url) => proxy::through(url, tcp, &tls)?,
        None => BoxCloneSyncService::new(
            tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from),
        ),
    };

    let mut tls = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name.try_into().map_err(|_| "tls-server-name is not a host name or address")?;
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
