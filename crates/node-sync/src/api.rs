//! Single requests to the API server.
//!
//! They go as plain JSON through one function, since every use of a typed `kube::Api` would add
//! its own copy of that code to the binary.

use std::{
    error::Error,
    fmt::{self, Write},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures_util::future::BoxFuture;
use http::{Method, Request, header};
use podwright_core::error::root_cause;
use serde_json::{Value, json};
use tokio::time::timeout;

/// Beyond the API server's own limit of a minute, since a request that is cancelled while admission
/// webhooks work on it would be cancelled at every try. Finding a dead connection is the client's job.
const TIMEOUT: Duration = Duration::from_secs(70);
/// A request that takes longer lets the next in its queue go beside it.
const SLOW: Duration = Duration::from_millis(500);
const JSON: &str = "application/json";
const STRATEGIC_MERGE: &str = "application/strategic-merge-patch+json";
const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

/// A request under way. It gives the body of the reply.
pub(crate) type Call = BoxFuture<'static, Result<String, ApiError>>;

#[derive(Clone)]
pub(crate) struct Api(pub(crate) kube::Client);

impl Api {
    pub(crate) fn get(&self, path: &str) -> Call {
        self.call(Method::GET, path, None, JSON)
    }

    /// A POST whose whole reply is needed.
    pub(crate) fn ask(&self, path: &str, question: &Value) -> Call {
        self.call(Method::POST, path, Some(question), JSON)
    }

    pub(crate) fn create(&self, path: &str, object: &Value) -> Call {
        self.call(Method::POST, path, Some(object), METADATA_ONLY)
    }

    /// A strategic merge patch.
    pub(crate) fn patch(&self, path: &str, patch: &Value) -> Call {
        self.call(Method::PATCH, path, Some(patch), METADATA_ONLY)
    }

    /// At once, and only if the object has this UID.
    pub(crate) fn delete(&self, path: &str, uid: &str) -> Call {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
        self.call(Method::DELETE, path, Some(&options), METADATA_ONLY)
    }

    /// The reply is a list, which the server refuses to give as one object's metadata.
    pub(crate) fn delete_collection(&self, path: &str) -> Call {
        self.call(Method::DELETE, path, None, JSON)
    }

    fn call(&self, method: Method, path: &str, body: Option<&Value>, accept: &'static str) -> Call {
        let content_type = if method == Method::PATCH { STRATEGIC_MERGE } else { JSON };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::ACCEPT, accept)
            .header(header::CONTENT_TYPE, content_type)
            .body(body.and_then(|body| serde_json::to_vec(body).ok()).unwrap_or_default());
        let client = self.0.clone();
        Box::pin(async move {
            let request = request.map_err(ApiError::unanswered)?;
            match timeout(TIMEOUT, client.request_text(request)).await {
                Ok(Ok(reply)) => Ok(reply),
                Ok(Err(kube::Error::Api(status))) => Err(ApiError {
                    code: Some(status.code),
                    reason: status.reason.clone(),
                    message: status.message.clone(),
                    source: Arc::new(kube::Error::Api(status)),
                }),
                Ok(Err(error)) => Err(ApiError::unanswered(error)),
                Err(elapsed) => Err(ApiError::unanswered(elapsed)),
            }
        })
    }
}

/// Holds `turn` until the work ends, and hands it back. Slow work gives it up, or a few requests
/// behind a slow webhook would hold up all others.
pub(crate) async fn in_turn<T, G>(turn: G, work: impl Future<Output = T>) -> (T, Option<G>) {
    let mut work = pin!(work);
    if let Ok(outcome) = timeout(SLOW, &mut work).await {
        return (outcome, Some(turn));
    }
    drop(turn);
    (work.await, None)
}

/// A reply as JSON, or null if it is something else, such as a proxy's page.
pub(crate) fn parse(reply: &str) -> Value {
    serde_json::from_str(reply).unwrap_or_default()
}

/// The resource version of the object in a reply.
pub(crate) fn version_in(reply: &str) -> Option<u64> {
    parse(reply)["metadata"]["resourceVersion"].as_str()?.parse().ok()
}

/// Why a request failed.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) struct ApiError {
    /// The HTTP status, if there was an answer.
    pub(crate) code: Option<u16>,
    reason: String,
    pub(crate) message: String,
    source: Arc<dyn Error + Send + Sync>,
}

impl ApiError {
    pub(crate) fn unanswered(error: impl Error + Send + Sync + 'static) -> Self {
        let message = root_cause(&error).to_string();
        Self { code: None, reason: String::new(), message, source: Arc::new(error) }
    }

    /// Whether the API server says so. A 404 from a proxy on the way proves nothing.
    pub(crate) fn is_not_found(&self) -> bool {
        self.reason == "NotFound"
    }

    pub(crate) fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        self.code == Some(403)
    }

    /// Whether the server, or one of its webhooks or policies, objects to what the request holds.
    pub(crate) fn is_invalid(&self) -> bool {
        matches!(self.code, Some(400 | 413 | 422))
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.code.is_none() {
            f.write_str("no answer from the API server: ")?;
        }
        // The server quotes what pods hold, and a proxy may send a whole page.
        let mut printable = self.message.chars().map(|c| if c.is_control() { ' ' } else { c });
        printable.by_ref().take(1024).try_for_each(|c| f.write_char(c))
    }
}

#[cfg(test)]
impl Api {
    /// With an admission webhook that takes 30 s, the most allowed, over each request whose path
    /// has this text. A request that is cancelled meanwhile has no effect.
    pub(crate) fn with_slow_webhook(self, matching: &'static str) -> Self {
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let client = self.0.clone();
            async move {
                if request.uri().path().contains(matching) {
                    tokio::time::sleep(Duration::from_secs(30)).await;
                }
                client.send(request).await
            }
        });
        Self(kube::Client::new(service, "default"))
    }
}
