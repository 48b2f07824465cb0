//! The pages that the kubelet also serves on its read-only port.

use std::{convert::Infallible, sync::Arc};

use hyper::{StatusCode, body::Body};
use pod_manager::{Heartbeat, Pods};
use tokio::net::TcpListener;

use super::accept;
use crate::{
    Stats,
    connection::{self, Request},
    health,
    reply::{self, Problem, Response},
    route::Route,
};

/// Serves `/healthz`, `/pods`, `/stats/summary` and the metrics over plain HTTP.
///
/// It checks nobody, and pods' specs may hold secrets: the network must keep strangers away.
pub struct ReadOnlyServer {
    pub(super) pods: Pods,
    pub(super) stats: Option<Arc<Stats>>,
    pub(super) heartbeat: Option<Heartbeat>,
}

impl ReadOnlyServer {
    /// A server for the manager that has these pods, figures and heartbeat.
    pub fn new(pods: Pods, stats: Arc<Stats>, heartbeat: Heartbeat) -> Self {
        Self { pods, stats: Some(stats), heartbeat: Some(heartbeat) }
    }

    /// Serves for ever, with a task for each connection. Dropping the future closes them all.
    pub async fn serve(self, listener: TcpListener) -> Infallible {
        let server = Arc::new(self);
        accept(listener, |stream, _never_authorized| {
            let server = server.clone();
            async move {
                let server = &server;
                let answer = |request: Request| async move {
                    let answer = server.answer(Route::of(request.uri().path()), &request).await;
                    let answer = answer.and_then(|page| page.ok_or_else(Problem::no_page));
                    (answer.unwrap_or_else(Into::into), None)
                };
                connection::serve(stream, answer).await;
            }
        })
        .await
    }

    /// `None` for a good request for one of the other pages.
    pub(super) async fn answer(
        &self,
        route: Route<'_>,
        request: &Request,
    ) -> Result<Option<Response>, Problem> {
        if !request.body().is_end_stream() {
            return Err(Problem(StatusCode::PAYLOAD_TOO_LARGE, "no request takes a body".into()));
        }
        let query = request.uri().query().unwrap_or_default();
        let record = |check: &str, ok| self.stats.iter().for_each(|it| it.health.record(check, ok));
        Ok(Some(match route {
            Route::Unknown | Route::UnknownMetrics => return Err(Problem::no_page()),
            _ if !route.accepts(request.method()) => {
                return Err(Problem::not_allowed("405: Method Not Allowed"));
            }
            Route::Health(only) => {
                let loop_turns = self.heartbeat.as_ref().map(health::loop_turns);
                reply::whole(reply::TEXT, health::check(loop_turns, only, query, record).await?)
            }
            Route::Pods => reply::pod_list(&self.pods),
            Route::Stats(page) => {
                let stats = self.stats.as_ref().ok_or_else(Problem::no_page)?;
                stats.answer(page, query, request.headers()).await?
            }
            _ => return Ok(None),
        }))
    }
}
