//! Accepts connections, and takes each authorized request to its handler.

mod pending;
mod read_only;
mod tls;

use std::{convert::Infallible, error::Error, sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use pending::{AuthorizedFlag, PendingConnections};
use pod_manager::{Heartbeat, Pods, runtime::Runtime};
pub use read_only::ReadOnlyServer;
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
    node_logs::NodeLogs,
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
    read_only: ReadOnlyServer,
    runtime: Arc<dyn Runtime>,
    logs: Logs,
    node_logs: Option<NodeLogs>,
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
        let node_logs = |folder| NodeLogs::new(folder, config.system_log_query);
        Ok(Self {
            tls,
            node_logs: config.system_logs.as_deref().map(node_logs),
            debugging_handlers: config.debugging_handlers,
            auth: AuthFilter::new(config, reviewer),
            read_only: ReadOnlyServer { pods, stats: None, heartbeat: None },
            runtime,
            logs: Logs::default(),
            settings,
        })
    }

    /// Also serves `/stats/summary` and the metrics.
    #[must_use]
    pub fn with_stats(mut self, stats: impl Into<Arc<Stats>>) -> Self {
        self.read_only.stats = Some(stats.into());
        self
    }

    /// Adds the check `syncloop` to `/healthz`, which fails if the manager's loop stands still.
    #[must_use]
    pub fn with_heartbeat(mut self, heartbeat: Heartbeat) -> Self {
        self.read_only.heartbeat = Some(heartbeat);
        self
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
        accept(listener, |stream, authorized| server.clone().converse(stream, authorized)).await
    }

    async fn converse(self: Arc<Self>, stream: TcpStream, authorized: AuthorizedFlag) {
        let trust = self.tls.trust();
        let handshake = async { timeout(HANDSHAKE_TIMEOUT, trust.acceptor.accept(stream)).await? };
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
        // Anyone can be anonymous, so such connections still give way to others.
        if self.auth.check(subject, request.headers(), route.permission()).await? {
            authorized.set();
        }
        if let Some(response) = self.read_only.answer(route, &request).await? {
            return Ok((response, None));
        }
        let pods = &self.read_only.pods;
        let response = match route {
            _ if !self.debugging_handlers => {
                return Err(Problem::not_allowed("Debug endpoints are disabled."));
            }
            Route::Settings => reply::whole(reply::JSON, self.settings.clone()),
            Route::RunningPods => reply::running_pods(pods),
            Route::NodeLogs(path) => {
                let disabled = || Problem::not_allowed("logs endpoint is disabled.");
                self.node_logs.as_ref().ok_or_else(disabled)?.answer(path, query).await?
            }
            Route::Logs(pod, container) => self.logs.read(pods, pod, container, query).await?,
            Route::Session(pod, kind) => {
                let pod = pod.find(pods);
                let pod = pod.ok_or_else(|| Problem::not_found("pod does not exist"))?;
                let wanted = session::describe(&pod.snapshot(), kind, query)?;
                return session::open(&self.runtime, wanted, request).await;
            }
            _ => return Err(Problem::no_page()),
        };
        Ok((response, None))
    }
}

/// Gives each connection a task, for as long as this future lives.
async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    converse: impl Fn(TcpStream, AuthorizedFlag) -> F,
) -> Infallible {
    let mut connections = JoinSet::new();
    let mut pending = PendingConnections::default();
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
            Some(_) = connections.join_next() => continue,
        };
        match accepted {
            Ok((stream, peer)) => {
                let tuned = SockRef::from(&stream).set_tcp_keepalive(&keepalive);
                if tuned.and_then(|()| stream.set_nodelay(true)).is_ok() {
                    pending.insert(peer.ip(), |it| connections.spawn(converse(stream, it)));
                }
            }
            Err(error) => {
                tracing::warn!("the node API cannot accept a connection: {error}");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
