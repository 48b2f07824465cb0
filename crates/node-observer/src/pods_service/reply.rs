//! The answers of the pods socket.

use std::convert::Infallible;

use futures_util::{Stream, StreamExt};
use http::{HeaderValue, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Bytes, Frame};
use pod_source::{LookupError, Unavailable};
use podwright_core::text::printable_json;
use serde_json::json;

pub(super) type Response = http::Response<UnsyncBoxBody<Bytes, Infallible>>;

/// A request that fails.
pub(super) struct Problem(pub(super) StatusCode, pub(super) String);

impl Problem {
    pub(super) fn bad_request(message: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, message.into())
    }

    pub(super) fn not_found(message: impl Into<String>) -> Self {
        Self(StatusCode::NOT_FOUND, message.into())
    }
}

impl From<Unavailable> for Problem {
    fn from(error: Unavailable) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl From<LookupError> for Problem {
    fn from(error: LookupError) -> Self {
        let status = match error {
            LookupError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            LookupError::Ambiguous => StatusCode::CONFLICT,
            LookupError::Invalid(_) => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        match &error {
            LookupError::Io { source, .. } => Self(status, format!("{error}: {source}")),
            _ => Self(status, error.to_string()),
        }
    }
}

impl From<serde_json::Error> for Problem {
    fn from(error: serde_json::Error) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl From<Problem> for Response {
    fn from(Problem(status, message): Problem) -> Self {
        let mut response = whole(json!({"error": message}).to_string());
        *response.status_mut() = status;
        response
    }
}

pub(super) fn whole(json: String) -> Response {
    respond(Full::new(harmless(json + "\n")).boxed_unsync())
}

/// Each piece is asked for only when the client has taken most of what came before.
pub(super) fn streamed(pieces: impl Stream<Item = String> + Send + 'static) -> Response {
    respond(StreamBody::new(pieces.map(|json| Ok(Frame::data(harmless(json))))).boxed_unsync())
}

fn respond(body: UnsyncBoxBody<Bytes, Infallible>) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// curl prints it on a terminal.
fn harmless(json: String) -> Bytes {
    if json.is_ascii() { json.into() } else { printable_json(&json).into() }
}
