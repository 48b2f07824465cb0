//! Requests to the API server. Those about a pod go to its `status`, which takes labels and
//! annotations along with conditions, in one write, and through which no spec can be changed.

use std::time::Duration;

use http::{Method, Request, header};
use resource_watch::Key;
use serde_json::Value;
use tokio::time::timeout;

use super::pod_marks::PodMarks;
use crate::BoxError;

/// An API server gives admission webhooks up to 34 s.
const TIMEOUT: Duration = Duration::from_secs(40);
const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    /// The object has changed since it was read.
    #[error("it keeps changing")]
    Outdated,
    #[error("it is gone")]
    Gone,
    /// By authorization, validation or a policy.
    #[error("the API server refuses the write: {0}")]
    Refused(String),
    #[error("no answer from the API server: {0}")]
    Connection(#[source] Box<kube::Error>),
    #[error("no answer from the API server within {TIMEOUT:?}")]
    Timeout,
    #[error(transparent)]
    Other(BoxError),
}

pub(super) async fn read(client: &kube::Client, pod: &Key) -> Result<PodMarks, Failure> {
    let reply = call(client, Request::get(status_of(pod)), Vec::new()).await?;
    PodMarks::of_json(&reply).map_err(|error| Failure::Other(error.into()))
}

pub(super) async fn patch(client: &kube::Client, pod: &Key, patch: &Value) -> Result<(), Failure> {
    let request = Request::patch(status_of(pod))
        .header(header::ACCEPT, METADATA_ONLY)
        .header(header::CONTENT_TYPE, "application/strategic-merge-patch+json");
    call(client, request, patch.to_string().into()).await.map(drop)
}

pub(super) async fn write(
    client: &kube::Client,
    method: Method,
    path: &str,
    media_type: &str,
    body: &Value,
) -> Result<String, Failure> {
    let request = Request::builder().method(method).uri(path);
    call(client, request.header(header::CONTENT_TYPE, media_type), body.to_string().into()).await
}

fn status_of(Key { namespace, name }: &Key) -> String {
    format!("/api/v1/namespaces/{namespace}/pods/{name}/status")
}

async fn call(
    client: &kube::Client,
    request: http::request::Builder,
    body: Vec<u8>,
) -> Result<String, Failure> {
    let request = request.body(body).map_err(|error| Failure::Other(error.into()))?;
    match timeout(TIMEOUT, client.request_text(request)).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(kube::Error::Api(status))) => Err(match status.code {
            409 => Failure::Outdated,
            // A 404 from a proxy on the way proves nothing.
            404 if status.reason == "NotFound" => Failure::Gone,
            400 | 403 | 413 | 422 => Failure::Refused(super::one_line(&status.message)),
            _ => Failure::Other(super::one_line(&status.message).into()),
        }),
        Ok(Err(error)) => Err(Failure::Connection(error.into())),
        Err(_) => Err(Failure::Timeout),
    }
}
