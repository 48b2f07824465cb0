//! Opens a stream to the API server through a proxy.

use http::Uri;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::TokioIo,
};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

const SOCKS_PORT: u16 = 1080;

/// It has TLS of its own if the proxy is an `https://` one.
pub(super) type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

/// As in client-go, an `https://` proxy is trusted by the same authorities as the API server, and
/// a SOCKS proxy resolves the server's name.
pub(super) fn through(
    url: &Uri,
    tcp: HttpConnector,
    tls: &ClientConfig,
) -> Result<BoxCloneSyncService<Uri, Stream, BoxError>, BoxError> {
    // The URL may hold a password, so it is not quoted.
    let unusable = "the proxy is not an http://, https:// or socks5:// URL";
    let matcher = Matcher::builder().all(url.to_string()).build();
    let proxy = matcher.intercept(&Uri::from_static("https://server")).ok_or(unusable)?;
    let address = proxy.uri();
    match address.scheme_str() {
        Some("http" | "https") => {
            let mut tunnel = Tunnel::new(address.clone(), HttpsConnector::from((tcp, tls.clone())));
            if let Some(header) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(header.clone());
            }
            Ok(BoxCloneSyncService::new(tunnel.map_err(BoxError::from)))
        }
        Some("socks5" | "socks5h") => {
            let (host, port) = (address.host().ok_or(unusable)?, address.port_u16());
            let address = format!("socks5://{host}:{}", port.unwrap_or(SOCKS_PORT));
            let mut socks = SocksV5::new(address.parse()?, tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            let socks = socks.map_response(MaybeHttpsStream::Http).map_err(BoxError::from);
            Ok(BoxCloneSyncService::new(socks))
        }
        _ => Err(unusable.into()),
    }
}
