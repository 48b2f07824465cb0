//! Accepts connections, and takes each authorized request to its handler.

mod pending;
mod tls;

use std::{convert::Infallible, error::Error, sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use hyper::{StatusCode, body::Body};
use pending::{AuthorizedFlag, PendingConnections};
use pod_manager::{Pods, runtime::Runtime};
use rustls::{pki_types::CertificateDer, server::ResolvesServerCert};
use socket2::{SockRef, TcpKeepalive};
pub use tls::SetupError;
use tls::{Peer, Tls};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    Config, Reviewer, Stats,
    auth::{AuthFilter, Subject},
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

/// The API of one node.
pub struct Server {
    tls: Tls,
    auth: AuthFilter,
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
        let tls = Tls::new(&config, certificate)?;
        let settings = format!(r#"{{"kubeletconfig":{}}}"#, config.shown_settings.take());
        Ok(Self {
            tls,
            debugging_handlers: config.debugging_handlers,
            auth: AuthFilter::new(config, reviewer),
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

    /// Lets the client CAs change. `read` is asked at each handshake, and at each request that relies
    /// on a certificate, and its error leaves the last ones in force. A caller whose CA has gone
    /// gets no further request through, and its sessions and followed logs end within 5 s.
    #[must_use]
    pub fn with_client_cas<E: Into<Box<dyn Error + Send + Sync>>>(
        mut self,
        read: impl Fn() -> Result<Vec<CertificateDer<'static>>, E> + Send + Sync + 'static,
    ) -> Self {
        self.tls.read_cas = Some(Box::new(move || read().map_err(Into::into)));
        self
    }

    /// Serves for ever, with a task for each connection. Dropping the future closes them all.
    pub async fn serve(self, listener: TcpListener) -> Infallible {
        let server = Arc::new(self);
        let mut connections = JoinSet::new();
        let mut pending = PendingConnections::default();
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
                Some(_) = connections.join_next() => continue,
            };
            match accepted {
                Ok((stream, peer)) => {
                    pending.insert(peer.ip(), |authorized| {
                        connections.spawn(server.clone().converse(stream, authorized))
                    });
                }
                Err(error) => {
                    tracing::warn!("the node API cannot accept a connection: {error}");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    async fn converse(self: Arc<Self>, stream: TcpStream, authorized: AuthorizedFlag) {
        let trust = self.tls.trust();
        let handshake = async {
            let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE);
            SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
            stream.set_nodelay(true)?;
            timeout(HANDSHAKE_TIMEOUT, trust.acceptor.accept(stream)).await?
        };
        let stream = match handshake.await {
            Ok(stream) => stream,
            Err(error) => return tracing::debug!("a TLS handshake failed: {error}"),
        };
        let peer = Peer::new(&self.tls, trust, stream.get_ref().1.peer_certificates());
        let (server, peer, authorized) = (&self, peer.as_ref(), &authorized);
        let answer = |request| async move {
            let answer = server.answer(request, peer.and_then(Peer::subject), authorized).await;
            answer.unwrap_or_else(|problem| (problem.into(), None))
        };
        tokio::select! {
            () = connection::serve(stream, answer) => {}
            Some(()) = OptionFuture::from(peer.map(Peer::distrusted)) => {}
        }
    }

    async fn answer(
        &self,
        request: Request,
        subject: Option<&Subject>,
        authorized: &AuthorizedFlag,
    ) -> Result<Answer, Problem> {
        let uri = request.uri().clone();
        let (route, query) = (Route::of(uri.path()), uri.query().unwrap_or_default());
        self.auth.check(subject, request.headers(), route.permission()).await?;
        authorized.set();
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
                self.logs.read(&self.pods, pod, container, query).await?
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
