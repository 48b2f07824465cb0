mod credentials;
mod routes;
mod trust;

use std::{sync::Arc, time::Duration};

use rcgen::{CertificateParams, CertifiedIssuer, DnType, KeyPair};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer},
};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpListener,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::error::root_cause;

/// A certificate, and its key.
type Pair = (CertificateDer<'static>, KeyPair);

fn params(host: &str) -> CertificateParams {
    let mut params = CertificateParams::new([host.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, format!("{}", fastrand::u64(..)));
    params
}

fn ca() -> CertifiedIssuer<'static, KeyPair> {
    let mut params = params("127.0.0.1");
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn issue(params: &CertificateParams, issuer: &CertifiedIssuer<'_, KeyPair>) -> Pair {
    let key = KeyPair::generate().unwrap();
    (params.signed_by(&key, issuer).unwrap().into(), key)
}

fn acceptor(certificate: &CertificateDer<'static>, key: &KeyPair) -> TlsAcceptor {
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    #[allow(deprecated, reason = "it finds the same provider as the client")]
    let tls = ServerConfig::builder().with_no_client_auth();
    Arc::new(tls.with_single_cert(vec![certificate.clone()], key).unwrap()).into()
}

async fn head(stream: &mut (impl AsyncBufRead + Unpin)) -> String {
    let mut head = String::new();
    while stream.read_line(&mut head).await.unwrap_or_default() > 2 {}
    head
}

/// Answers one request with its `Authorization`, and with 401 if that has the word "revoked".
async fn echo(stream: impl AsyncRead + AsyncWrite + Unpin) {
    let mut stream = BufReader::new(stream);
    let head = head(&mut stream).await;
    let body = head.lines().find_map(|line| line.strip_prefix("authorization: ")).unwrap_or("none");
    let (status, length) = (if body.contains("revoked") { 401 } else { 200 }, body.len());
    let answer = format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
    );
    let _gone = stream.write_all(answer.as_bytes()).await;
    let _gone = stream.shutdown().await;
}

/// A port on loopback, and its URL, which begins with `prefix`.
async fn listen(prefix: &str) -> (TcpListener, http::Uri) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("{prefix}{}", listener.local_addr().unwrap());
    (listener, url.parse().unwrap())
}

/// The configuration of a server that does as [`echo`].
async fn server(tls: Option<TlsAcceptor>) -> Config {
    let (listener, url) = listen(if tls.is_some() { "https://" } else { "http://" }).await;
    tokio::spawn(async move {
        loop {
            let (stream, tls) = (listener.accept().await.unwrap().0, tls.clone());
            tokio::spawn(async move {
                let Some(tls) = tls else { return echo(stream).await };
                if let Ok(stream) = tls.accept(stream).await {
                    echo(stream).await;
                }
            });
        }
    });
    Config::new(url)
}

/// The body of the answer, or why there is none.
async fn ask(client: &Client) -> String {
    let request = Request::get("/").body(Vec::new()).unwrap();
    client.request_text(request).await.unwrap_or_else(|error| root_cause(&error))
}

async fn wait_until(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(Duration::from_secs(120), wait).await.unwrap();
}
