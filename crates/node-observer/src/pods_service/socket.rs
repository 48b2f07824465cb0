//! The pods socket: the stream and the lookups, as JSON over HTTP/1.

use std::{convert::Infallible, fmt, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, stream};
use http::{Method, Request, StatusCode};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use pod_source::{
    Enricher, Handle, HostPaths, PodEntry, PodKey, PodUpdate, PodView, Reader, Shape,
};
use tokio::net::{UnixListener, UnixStream};

use super::{
    query::Query,
    reply::{self, Problem, Response},
    watches::{Watches, synced},
};

/// The longest wait for a request's head. It does not apply while one is being answered.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// Room for a path of 4 KiB in which every byte is escaped.
const MAX_HEAD: usize = 16 << 10;

/// Serves a source's pods, their changes and lookups as JSON, for clients such as curl.
///
/// It checks nobody: the socket's permissions must.
pub struct PodsSocket {
    pods: Handle,
    lookups: Reader<PodView>,
    enricher: Option<Enricher>,
    watches: Watches,
}

impl PodsSocket {
    /// A server for the pods of this source, on a node whose files are at `host`. Without an
    /// `enricher`, answers have no owners, and no labels of namespaces and nodes.
    pub fn new(pods: Handle, host: HostPaths, enricher: Option<Enricher>) -> Self {
        let lookups = pods.views().reader().with_host(host);
        Self { pods, lookups, enricher, watches: Watches::default() }
    }

    /// Serves for ever. Dropping the future closes all connections.
    pub async fn serve(self, listener: UnixListener) -> Infallible {
        let server = Arc::new(self);
        podwright_grpc::accept(listener, &|stream| server.clone().converse(stream).boxed()).await
    }

    async fn converse(self: Arc<Self>, stream: UnixStream) {
        let service = service_fn(|request| {
            self.answer(request)
                .map(|answer| Ok::<_, Infallible>(answer.unwrap_or_else(Into::into)))
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_header_size(MAX_HEAD)
            .serve_connection(TokioIo::new(stream), service);
        let _the_clients_problem = connection.await;
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response, Problem> {
        if request.method() != Method::GET {
            return Err(Problem(StatusCode::METHOD_NOT_ALLOWED, "use GET".into()));
        }
        let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
        let (query, pods) = (Query::new(query), &self.pods);
        match path {
            "/v1/lookup" => self.look_up(&query).await,
            "/v1/watch" if query.is_compact()? => self.watch(pods.views()).await,
            "/v1/watch" => self.watch(pods.json()).await,
            "/v1/pods" if query.is_compact()? => {
                self.list(pods.views(), |view| serde_json::to_string(view).unwrap_or_default())
                    .await
            }
            "/v1/pods" => self.list(pods.json(), |pod| pod.as_str().into()).await,
            _ if let Some(uid) = path.strip_prefix("/v1/pods/") => {
                query.allow(&[])?;
                let pod = pods.json().reader().get(&PodKey::uid(uid))?;
                let pod = pod.ok_or_else(|| Problem::not_found("no pod has this UID"))?;
                Ok(reply::whole(pod.as_str().into()))
            }
            _ => {
                Err(Problem::bad_request("ask for /v1/lookup, /v1/watch, /v1/pods or /v1/pods/UID"))
            }
        }
    }

    async fn look_up(&self, query: &Query<'_>) -> Result<Response, Problem> {
        let (what, wanted) = (query.lookup()?, query.wanted()?);
        let found = match query.wait()? {
            Some(wait) => self.lookups.lookup_within(what, wait).await?,
            None => self.lookups.lookup(what).await?,
        };
        let found = found.ok_or_else(|| Problem::not_found("no pod of this node has it"))?;
        Ok(reply::whole(match self.enricher.as_ref().zip(wanted) {
            Some((enricher, wanted)) => {
                serde_json::to_string(&Box::pin(enricher.enrich(found, wanted)).await)?
            }
            None => serde_json::to_string(&found)?,
        }))
    }

    async fn watch<P: Shape>(&self, pods: Handle<P>) -> Result<Response, Problem> {
        synced(&self.pods).await?;
        let line = |update: PodUpdate<P>| {
            let mut line = String::new();
            update.write_json(&mut line);
            line + "\n"
        };
        let lines = self.watches.admit(|| pods.subscribe().map(line).boxed());
        lines
            .map(reply::streamed)
            .map_err(|it| Problem(StatusCode::TOO_MANY_REQUESTS, it.to_string()))
    }

    async fn list<P: Shape>(
        &self,
        pods: Handle<P>,
        json: fn(&P) -> String,
    ) -> Result<Response, Problem> {
        synced(&self.pods).await?;
        let mut pods = pods.reader().list()?;
        pods.sort_unstable_by(|a, b| a.full_name().cmp(&b.full_name()));
        let item = move |(at, pod): (_, PodEntry<P>)| {
            [if at == 0 { "" } else { "," }, &json(&pod)].concat()
        };
        let items = pods.into_iter().enumerate().map(item);
        let pieces = [r#"{"items":["#.into()].into_iter().chain(items).chain(["]}\n".into()]);
        Ok(reply::streamed(stream::iter(pieces)))
    }
}

impl fmt::Debug for PodsSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PodsSocket").finish_non_exhaustive()
    }
}
