//! A scripted API server, for orders of events that a real one cannot be made to show.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Pod;
use kube::client::Body;
use serde_json::{Value, json};

use crate::api::Api;

/// How long each answer takes.
pub(crate) const LATENCY: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub(crate) struct Seen {
    /// Such as `PATCH /api/v1/nodes/n/status`.
    pub(crate) line: String,
    pub(crate) body: Value,
}

type Script = Box<dyn FnMut(&Seen) -> (u16, Value) + Send>;

#[derive(Clone)]
pub(crate) struct Server(Arc<Mutex<(Vec<Seen>, Script)>>);

impl Server {
    /// It accepts everything, and gives each object the version 100.
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new((Vec::new(), Box::new(|_| accepted())))))
    }

    pub(crate) fn answer(&self, script: impl FnMut(&Seen) -> (u16, Value) + Send + 'static) {
        self.0.lock().unwrap().1 = Box::new(script);
    }

    /// The requests that came since the last call, once `period` has passed on the paused clock.
    pub(crate) async fn seen_after(&self, period: Duration) -> Vec<Seen> {
        tokio::time::sleep(period).await;
        std::mem::take(&mut self.0.lock().unwrap().0)
    }

    /// The same after a minute, which is longer than any pause.
    pub(crate) async fn seen(&self) -> Vec<Seen> {
        self.seen_after(Duration::from_secs(60)).await
    }

    pub(crate) fn api(&self) -> Api {
        let server = self.clone();
        let service = tower::service_fn(move |request| server.clone().serve(request));
        Api(kube::Client::new(service, "default"))
    }

    async fn serve(self, request: http::Request<Body>) -> Result<http::Response<Body>, Infallible> {
        let line = format!("{} {}", request.method(), request.uri());
        let body = request.into_body().collect().await.unwrap().to_bytes();
        let seen = Seen { line, body: serde_json::from_slice(&body).unwrap_or_default() };
        let (code, reply) = {
            let (log, script) = &mut *self.0.lock().unwrap();
            log.push(seen.clone());
            script(&seen)
        };
        tokio::time::sleep(LATENCY).await;
        let reply = Body::from(reply.to_string().into_bytes());
        Ok(http::Response::builder().status(code).body(reply).unwrap())
    }
}

pub(crate) fn accepted() -> (u16, Value) {
    (200, json!({"metadata": {"resourceVersion": "100"}}))
}

pub(crate) fn refused(code: u16, reason: &str, message: &str) -> (u16, Value) {
    (
        code,
        json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message}),
    )
}

/// The pod `ns/web`.
pub(crate) fn pod(uid: &str, version: u64, status: Value) -> Arc<Pod> {
    let metadata = json!({"namespace": "ns", "name": "web", "uid": uid, "resourceVersion": version.to_string()});
    serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap()
}
