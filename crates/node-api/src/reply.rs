//! Responses.

use std::io;

use futures_util::{Stream, TryStreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    StatusCode,
    body::{Bytes, Frame},
    header::{self, HeaderValue},
};
use pod_manager::{Pods, runtime::RunState};
use podwright_core::pod::PodExt;
use serde_json::json;

pub(crate) const TEXT: &str = "text/plain; charset=utf-8";
pub(crate) const HTML: &str = "text/html; charset=utf-8";
pub(crate) const JSON: &str = "application/json";

pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;
pub(crate) type Response = hyper::Response<Body>;

/// A request that fails. kubectl shows the message.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Problem(pub(crate) StatusCode, pub(crate) String);

impl Problem {
    pub(crate) fn bad_request(message: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, message.into())
    }

    pub(crate) fn not_found(message: impl Into<String>) -> Self {
        Self(StatusCode::NOT_FOUND, message.into())
    }

    pub(crate) fn no_page() -> Self {
        Self::not_found("404 page not found")
    }

    pub(crate) fn not_allowed(message: impl Into<String>) -> Self {
        Self(StatusCode::METHOD_NOT_ALLOWED, message.into())
    }

    pub(crate) fn internal(message: impl Into<String>) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, message.into())
    }
}

impl From<Problem> for Response {
    /// The connection ends with it, so a caller who is turned away cannot keep one.
    fn from(Problem(status, message): Problem) -> Self {
        let mut response = whole(TEXT, message);
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        response
    }
}

pub(crate) fn body(content: impl Into<Bytes>) -> Body {
    Full::new(content.into()).map_err(|never| match never {}).boxed_unsync()
}

pub(crate) fn whole(content_type: &'static str, content: impl Into<Bytes>) -> Response {
    typed(content_type, body(content))
}

/// Each chunk is asked for only when the client has taken most of what came before.
pub(crate) fn streamed(
    content_type: &'static str,
    chunks: impl Stream<Item = io::Result<Vec<u8>>> + Send + 'static,
) -> Response {
    let frames = chunks.map_ok(|chunk| Frame::data(chunk.into()));
    typed(content_type, StreamBody::new(frames).boxed_unsync())
}

fn typed(content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// A `PodList` with the statuses that the node has, encoded one pod at a time.
pub(crate) fn pod_list(pods: &Pods) -> Response {
    let items = pods.list().into_iter().enumerate().map(|(index, managed)| {
        let snapshot = managed.snapshot();
        let mut pod = (*snapshot.pod).clone();
        pod.status = Some((*snapshot.status).clone());
        let mut json = serde_json::to_vec(&pod)?;
        if index > 0 {
            json.insert(0, b',');
        }
        Ok(json)
    });
    let head = br#"{"kind":"PodList","apiVersion":"v1","metadata":{},"items":["#;
    let chunks = [Ok(head.to_vec())].into_iter().chain(items).chain([Ok(b"]}\n".to_vec())]);
    streamed(JSON, stream::iter(chunks))
}

/// A `PodList` with only the names and images of what the runtime runs.
pub(crate) fn running_pods(pods: &Pods) -> Response {
    let items = Vec::from_iter(pods.list().iter().filter_map(|managed| {
        let snapshot = managed.snapshot();
        let (pod, observed) = (&snapshot.pod, &snapshot.observed);
        observed.live().next()?;
        let running = observed.runs.iter().filter(|run| run.state == RunState::Running);
        let containers = running.map(|run| json!({"name": run.name, "image": run.image}));
        Some(json!({
            "metadata": {"name": pod.name(), "namespace": pod.namespace(), "uid": pod.uid()},
            "spec": {"containers": Vec::from_iter(containers)},
        }))
    }));
    let list = json!({"kind": "PodList", "apiVersion": "v1", "metadata": {}, "items": items});
    whole(JSON, list.to_string())
}
