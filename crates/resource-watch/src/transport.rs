//! Requests and bodies, each with a deadline and a limit on its size.

use std::{mem, time::Duration};

use bytes::Bytes;
use http::header::{ACCEPT, RETRY_AFTER};
use http_body_util::BodyExt;
use kube::{Client, client::Body};
use tokio::time::{Instant, timeout, timeout_at};

use crate::error::{ErrorKind, RequestError, Status};

pub(crate) const JSON: &str = "application/json";

/// etcd stores objects of up to 1.5 MiB, and JSON can be several times the stored size.
pub(crate) const MAX_LINE: usize = 16 << 20;
pub(crate) const MAX_PAGE: usize = 256 << 20;
const MAX_STATUS: usize = 64 << 10;

/// Marks a response whose connection is checked with HTTP/2 PINGs, and so breaks when it goes silent.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "http2"), allow(dead_code))]
pub(crate) struct Pinged;

/// A successful response.
pub(crate) struct Answer {
    pub(crate) pinged: bool,
    body: Body,
    unread: Bytes,
}

impl Answer {
    pub(crate) async fn get(
        client: &Client,
        url: String,
        accept: &str,
        patience: Duration,
    ) -> Result<Self, RequestError> {
        let request = http::Request::get(url)
            .header(ACCEPT, accept)
            .body(Body::empty())
            .map_err(|error| RequestError::new(ErrorKind::Invalid, error.to_string()))?;
        // Boxed, so that an open watch does not keep the room that making a request takes.
        let response = timeout(patience, Box::pin(client.send(request)))
            .await
            .map_err(|_| silent())?
            .map_err(|error| RequestError::connection(&error))?;
        let (head, body) = response.into_parts();
        let answer =
            Self { pinged: head.extensions.get::<Pinged>().is_some(), body, unread: Bytes::new() };
        if head.status.is_success() {
            return Ok(answer);
        }

        let body = answer.read_up_to(MAX_STATUS, patience).await.unwrap_or_default();
        let status: Status = serde_json::from_slice(&body).unwrap_or_default();
        let mut failure = RequestError::from(Status { code: head.status.as_u16(), ..status });
        let seconds =
            head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        failure.retry_after = seconds.map(Duration::from_secs).or(failure.retry_after);
        Err(failure)
    }

    pub(crate) async fn read_up_to(
        mut self,
        limit: usize,
        patience: Duration,
    ) -> Result<Vec<u8>, RequestError> {
        let mut all = Vec::new();
        while let Some(chunk) = self.chunk(Instant::now() + patience).await? {
            append(&mut all, &chunk, limit)?;
        }
        Ok(all)
    }

    /// The next line, or `None` at a clean end. Silence is a failure once it has lasted for
    /// `patience` beyond `quiet_until`.
    pub(crate) async fn line(
        &mut self,
        quiet_until: Instant,
        patience: Duration,
    ) -> Result<Option<Bytes>, RequestError> {
        let mut line = Vec::new();
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread) {
                let last = self.unread.split_to(end + 1);
                if self.unread.is_empty() {
                    // Even an empty slice keeps the connection's read buffer alive.
                    self.unread = Bytes::new();
                }
                if line.is_empty() {
                    return Ok(Some(last));
                }
                append(&mut line, &last, MAX_LINE)?;
                return Ok(Some(line.into()));
            }
            append(&mut line, &mem::take(&mut self.unread), MAX_LINE)?;
            match self.chunk(quiet_until.max(Instant::now()) + patience).await? {
                Some(chunk) => self.unread = chunk,
                None if line.is_empty() => return Ok(None),
                None => {
                    return Err(RequestError::new(ErrorKind::Connection, "the watch was cut off"));
                }
            }
        }
    }

    async fn chunk(&mut self, deadline: Instant) -> Result<Option<Bytes>, RequestError> {
        match timeout_at(deadline, self.body.frame()).await.map_err(|_| silent())? {
            Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
            Some(Err(error)) => Err(RequestError::connection(&error)),
            None => Ok(None),
        }
    }
}

fn append(buffer: &mut Vec<u8>, more: &[u8], limit: usize) -> Result<(), RequestError> {
    if buffer.len() + more.len() > limit {
        return Err(RequestError::too_large(limit));
    }
    buffer.extend_from_slice(more);
    Ok(())
}

fn silent() -> RequestError {
    RequestError::new(ErrorKind::Silent, "the API server did not answer in time")
}
