//! Pods and logs for whoever can open a Unix socket, with no TLS and no reviews.

use std::{collections::BTreeMap, convert::Infallible, io, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, stream};
use pod_manager::{PodChanges, PodSnapshot, Pods, runtime::Runtime};
use serde_json::{Value, json};
use tokio::{
    net::{UnixListener, UnixStream},
    time::timeout,
};

use crate::{
    connection::{self, Request},
    logs::Logs,
    reply::{self, Problem, Response},
    route::Route,
};

/// A runtime that hangs is one of the things that people come here to find out.
const RUNTIME_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves `/pods` and `/containerLogs` as a [`Server`](crate::Server) does, `/diagnosis`, and
/// `/changes`. That has a line of JSON for each pod that comes, changes or goes, with its `pod`,
/// `lastEvent` and whether it is `removed`. An empty line follows the pods that are there at first.
///
/// It checks nobody: the permissions of the socket and its folder must.
pub struct LocalServer {
    pods: Pods,
    runtime: Arc<dyn Runtime>,
    manifest_problems: Box<dyn Fn() -> Value + Send + Sync>,
    logs: Logs,
}

impl LocalServer {
    /// A server for these pods. `/diagnosis` has each pod's `lastEvents` by UID, and any
    /// `runtimeProblem`.
    pub fn new(pods: Pods, runtime: Arc<dyn Runtime>) -> Self {
        Self { pods, runtime, manifest_problems: Box::new(|| json!([])), logs: Logs::default() }
    }

    /// Has `/diagnosis` show what this function gives as `manifestProblems`, which is otherwise an
    /// empty list.
    #[must_use]
    pub fn with_manifest_problems(
        mut self,
        problems: impl Fn() -> Value + Send + Sync + 'static,
    ) -> Self {
        self.manifest_problems = Box::new(problems);
        self
    }

    /// Serves for ever, with a task for each connection. Dropping the future closes them all.
    pub async fn serve(self, listener: UnixListener) -> Infallible {
        let server = Arc::new(self);
        podwright_grpc::accept(listener, &|stream| server.clone().converse(stream).boxed()).await
    }

    async fn converse(self: Arc<Self>, stream: UnixStream) {
        let server = &self;
        let answer = |request| async move {
            (server.answer(request).await.unwrap_or_else(Into::into), None)
        };
        connection::serve(stream, answer).await;
    }

    async fn answer(&self, request: Request) -> Result<Response, Problem> {
        let uri = request.uri().clone();
        match Route::of(uri.path()) {
            Route::Pods => Ok(reply::pod_list(&self.pods)),
            Route::Logs(pod, container) => {
                self.logs.read(&self.pods, pod, container, uri.query().unwrap_or_default()).await
            }
            _ if uri.path() == "/diagnosis" => {
                Ok(reply::whole(reply::JSON, self.diagnosis().await))
            }
            _ if uri.path() == "/changes" => Ok(changes(&self.pods)),
            _ => Err(Problem::no_page()),
        }
    }

    async fn diagnosis(&self) -> String {
        let runtime_problem = match timeout(RUNTIME_TIMEOUT, self.runtime.status()).await {
            Ok(status) => status.err().map(|error| error.to_string()),
            Err(_) => Some("the container runtime does not answer".into()),
        };
        let last_events: BTreeMap<_, _> = (self.pods.list().iter().map(|pod| pod.snapshot()))
            .filter_map(|it| Some((it.pod.metadata.uid.clone()?, it.last_event?.to_string())))
            .collect();
        let diagnosis = json!({
            "lastEvents": last_events,
            "runtimeProblem": runtime_problem,
            "manifestProblems": (self.manifest_problems)(),
        });
        diagnosis.to_string()
    }
}

fn changes(pods: &Pods) -> Response {
    let batches = stream::unfold(pods.watch(), async |mut watch| Some((watch.next().await, watch)));
    let lines = batches.enumerate().flat_map(|(index, PodChanges { removed, changed, .. })| {
        let removed = removed.into_iter().map(|pod| line(&pod, true));
        let changed = changed.into_iter().map(|pod| line(&pod, false));
        stream::iter(removed.chain(changed).chain((index == 0).then(|| Ok(b"\n".to_vec()))))
    });
    reply::streamed(reply::JSON, lines)
}

fn line(snapshot: &PodSnapshot, is_removed: bool) -> io::Result<Vec<u8>> {
    // Through text, since a second encoder of pods would add much to the binary.
    let pod = serde_json::to_string(&snapshot.pod_with_status())?;
    let event = json!(snapshot.last_event.as_deref().unwrap_or_default());
    Ok(format!("{{\"removed\":{is_removed},\"lastEvent\":{event},\"pod\":{pod}}}\n").into())
}
