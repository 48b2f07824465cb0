//! Accepts connections, and takes each request past the gate to its handler.

mod lobby;

use std::{convert::Infallible, sync::Arc, time::Duration};

use hyper::{StatusCode, body::Body};
use lobby::{Lobby, Ticket};
use pod_manager::{Pods, runtime::Runtime};
use rustls::{
    RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    server::{NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier},
    version::{TLS12, TLS13},
};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use crate::{
    Config, Reviewer, Stats,
    auth::{Gate, Holder},
    connection::{self, Answer, Request},
    logs::Logs,
    reply::{self, Problem},
    route::Route,
    session,
};

const MAX_CONNECTIONS: usize = 2048;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Sessions and followed logs may be quiet for ever, so only TCP can tell that a peer is gone.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// Accepting fails when files run out, which takes time to pass.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

/// The server's TLS settings are not usable.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

/// The API of one node.
pub struct Server {
    tls: TlsAcceptor,
    gate: Gate,
    pods: Pods,
    runtime: Arc<dyn Runtime>,
    logs: Logs,
    stats: Option<Stats>,
    settings: String,
    debugging_handlers: bool,
}

impl Server {
    /// A server for these pods. `certificate` is asked at each handshake, so it may rotate.
    pub fn new(
        mut config: Config,
        certificate: Arc<dyn ResolvesServerCert>,
        reviewer: Arc<dyn Reviewer>,
        pods: Pods,
        runtime: Arc<dyn Runtime>,
    ) -> Result<Self, SetupError> {
        let tls = tls_config(&config, certificate).map_err(SetupError)?;
        let settings = format!(r#"{{"kubeletconfig":{}}}"#, config.shown_settings.take());
        Ok(Self {
            tls: Arc::new(tls).into(),
            debugging_handlers: config.debugging_handlers,
            gate: Gate::new(config, reviewer),
            pods,
            runtime,
            logs: Logs::default(),
            stats: None,
            settings,
        })
    }

    /// Also serves `/stats/summary`, `/metrics/resource` and `/metrics`.
    #[must_use]
    pub fn with_stats(self, stats: Stats) -> Self {
        Self { stats: Some(stats), ..self }
    }

    /// Serves for ever, with a task for each connection. Dropping the future closes them all.
    pub async fn serve(self, listener: TcpListener) -> Infallible {
        let server = Arc::new(self);
        let mut connections = JoinSet::new();
        let mut lobby = Lobby::default();
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
                Some(_) = connections.join_next() => continue,
            };
            match accepted {
                Ok((stream, peer)) => {
                    lobby.enter(peer.ip(), |ticket| {
                        connections.spawn(server.clone().converse(stream, ticket))
                    });
                }
                Err(error) => {
                    tracing::warn!("the node API cannot accept a connection: {error}");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    async fn converse(self: Arc<Self>, stream: TcpStream, ticket: Ticket) {
        let handshake = async {
            let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE);
            SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
            stream.set_nodelay(true)?;
            timeout(HANDSHAKE_TIMEOUT, self.tls.accept(stream)).await?
        };
        let stream = match handshake.await {
            Ok(stream) => stream,
            Err(error) => return tracing::debug!("a TLS handshake failed: {error}"),
        };
        let chain = stream.get_ref().1.peer_certificates();
        let holder = chain.and_then(|chain| Holder::of(chain.first()?));
        let (server, holder, ticket) = (&self, holder.as_ref(), &ticket);
        let answer = |request| async move {
            let answer = server.answer(request, holder, ticket).await;
            answer.unwrap_or_else(|problem| (problem.into(), None))
        };
        connection::serve(stream, answer).await;
    }

    async fn answer(
        &self,
        request: Request,
        holder: Option<&Holder>,
        ticket: &Ticket,
    ) -> Result<Answer, Problem> {
        let uri = request.uri().clone();
        let (route, query) = (Route::of(uri.path()), uri.query().unwrap_or_default());
        self.gate.check(holder, request.headers(), route.right()).await?;
        ticket.admit();
        if !request.body().is_end_stream() {
            return Err(Problem(StatusCode::PAYLOAD_TOO_LARGE, "no request takes a body".into()));
        }
        let no_page = || Problem::not_found("404 page not found");
        let response = match route {
            Route::Unknown | Route::UnknownMetrics => return Err(no_page()),
            _ if !route.accepts(request.method()) => {
                return Err(Problem::not_allowed("405: Method Not Allowed"));
            }
            Route::Health => reply::whole(reply::TEXT, "ok"),
            Route::Pods => reply::pod_list(&self.pods),
            Route::Stats(page) => {
                self.stats.as_ref().ok_or_else(no_page)?.answer(page, query).await?
            }
            _ if !self.debugging_handlers => {
                return Err(Problem::not_allowed("Debug endpoints are disabled."));
            }
            Route::Settings => reply::whole(reply::JSON, self.settings.clone()),
            Route::Logs(pod, container) => {
                let missing = || Problem::not_found(format!("pod {:?} does not exist", pod.name));
                self.logs.read(pod.find(&self.pods).ok_or_else(missing)?, container, query).await?
            }
            Route::Session(pod, kind) => {
                let pod = pod.find(&self.pods);
                let pod = pod.ok_or_else(|| Problem::not_found("pod does not exist"))?;
                let wanted = session::describe(&pod.snapshot(), kind, query)?;
                return session::open(&*self.runtime, &wanted, request).await;
            }
        };
        Ok((response, None))
    }
}

fn tls_config(
    config: &Config,
    certificate: Arc<dyn ResolvesServerCert>,
) -> Result<ServerConfig, String> {
    let provider =
        CryptoProvider::get_default().ok_or("no default rustls CryptoProvider is installed")?;
    let mut roots = RootCertStore::empty();
    for ca in &config.client_cas {
        roots.add(ca.clone()).map_err(|error| format!("a client CA is not valid: {error}"))?;
    }
    let verifier = if roots.is_empty() {
        WebPkiClientVerifier::no_client_auth()
    } else {
        // A caller without a certificate may still have a token.
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .allow_unauthenticated()
            .build()
            .map_err(|error| error.to_string())?
    };
    let versions = if config.tls13_only { &[&TLS13][..] } else { &[&TLS13, &TLS12] };
    let mut provider = CryptoProvider::clone(provider);
    if let Some(names) = &config.tls12_cipher_suites {
        provider.cipher_suites.retain(|suite| {
            suite.tls13().is_some()
                || names.iter().any(|name| Some(&**name) == suite.suite().as_str())
        });
    }
    let mut tls = ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(versions)
        .map_err(|error| error.to_string())?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(certificate);
    // With no resumption, every connection proves its certificate anew.
    tls.session_storage = Arc::new(NoServerSessionStorage {});
    tls.send_tls13_tickets = 0;
    Ok(tls)
}
