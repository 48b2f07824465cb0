//! Why an attempt failed.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;

use crate::query::Target;

/// The most that is quoted of a server's message, in characters.
const MAX_QUOTE: usize = 400;

/// A failed attempt to list or watch. The watch tries again by itself.
///
/// It displays as one line that names the verb, the resource and the cause, and never holds an
/// object's contents.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The credentials were not accepted (401).
    Unauthorized,
    /// The credentials lack a right (403).
    Forbidden,
    /// The server does not have this resource (404).
    NotFound,
    /// The server rejects the request itself, as for a bad selector. Trying again will not help.
    Invalid,
    /// The server asks for fewer requests (429).
    Throttled,
    /// The server failed (5xx).
    Server,
    /// The server cannot continue from our version, which is too old or from before a restore.
    Expired,
    /// The connection could not be made, or broke.
    Connection,
    /// The server ended the watch before its time.
    Closed,
    /// Nothing arrived in time.
    Silent,
    /// The answer is not what an API server sends, or is too large.
    Protocol,
}

impl Error {
    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(failure: &RequestError, verb: &str, target: &Target) -> Self {
        let Target { description, resource, .. } = target;
        let cure = match failure.kind {
            ErrorKind::Unauthorized => "; renew the token or client certificate".into(),
            ErrorKind::Forbidden => format!("; grant the verb \"{verb}\" on \"{resource}\""),
            _ => String::new(),
        };
        let message = format!("cannot {verb} {description}: {}{cure}", failure.cause);
        Self { kind: failure.kind, message: message.into() }
    }
}

/// An [`Error`] that does not yet know what was being attempted.
#[derive(Debug)]
pub(crate) struct RequestError {
    pub(crate) kind: ErrorKind,
    pub(crate) cause: String,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) is_too_large: bool,
}

impl RequestError {
    pub(crate) fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self { kind, cause: cause.into(), retry_after: None, is_too_large: false }
    }

    pub(crate) fn protocol(cause: &str) -> Self {
        Self::new(ErrorKind::Protocol, cause)
    }

    pub(crate) fn too_large(limit: usize) -> Self {
        let cause = format!("the answer is larger than {} MiB", limit >> 20);
        Self { is_too_large: true, ..Self::protocol(&cause) }
    }

    pub(crate) fn connection(error: &dyn std::error::Error) -> Self {
        let cause = format!("no connection to the API server: {}", root_cause(error));
        Self::new(ErrorKind::Connection, cause)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    pub(crate) code: u16,
    pub(crate) message: String,
    pub(crate) details: Option<Details>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Details {
    pub(crate) retry_after_seconds: Option<u64>,
}

impl From<Status> for RequestError {
    fn from(status: Status) -> Self {
        let kind = match status.code {
            401 => ErrorKind::Unauthorized,
            403 => ErrorKind::Forbidden,
            404 => ErrorKind::NotFound,
            410 => ErrorKind::Expired,
            400 | 422 => ErrorKind::Invalid,
            429 => ErrorKind::Throttled,
            _ if status.message.contains("Too large resource version") => ErrorKind::Expired,
            _ => ErrorKind::Server,
        };
        let cause = match quote(&status.message).as_str() {
            "" => format!("the server answered {}", status.code),
            message => format!("the server answered {}: {message}", status.code),
        };
        let seconds = status.details.and_then(|details| details.retry_after_seconds);
        Self { kind, cause, retry_after: seconds.map(Duration::from_secs), is_too_large: false }
    }
}

/// The outer errors of an HTTP stack say little, so this quotes the innermost one.
pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    quote(&podwright_core::error::root_cause(error).to_string())
}

pub(crate) fn quote(text: &str) -> String {
    text.trim().chars().take(MAX_QUOTE).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
