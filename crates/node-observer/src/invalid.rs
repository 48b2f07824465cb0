//! Tells the author of an invalid object, in one event for the whole cluster.
//!
//! Every node finds the same mistake. The event's name follows from the object's UID and
//! generation, so the first node creates it, and the server turns the others away without a write.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::{api::core::v1::ObjectReference, jiff::Timestamp};
use kube::client::Body;
use podwright_core::{pod::text, text::printable};
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::{debug, warn};

use crate::{BoxError, lock};

/// The nodes' requests are spread over this long.
const SPREAD: Duration = Duration::from_secs(3);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(40);
const ATTEMPTS: u32 = 5;
const QUEUED: usize = 256;
/// Forgetting an object costs a repeated line in the log, and a request that is turned away.
const REMEMBERED: usize = 4096;
const LONGEST_MESSAGE: usize = 1024;

#[derive(Clone)]
pub(crate) struct Reports {
    queue: mpsc::Sender<Report>,
    /// UIDs and generations.
    reported: Arc<Mutex<HashSet<(String, i64)>>>,
}

pub(crate) struct Report {
    object: ObjectReference,
    generation: i64,
    kind: &'static str,
    reason: &'static str,
    message: String,
    due: Instant,
}

impl Reports {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Report>) {
        let (queue, queued) = mpsc::channel(QUEUED);
        (Self { queue, reported: Arc::default() }, queued)
    }

    /// Puts a message in an event of the type `kind`, and logs a `Warning`. Each `generation` of the
    /// object, which may be any number, gets one however often and on however many nodes this is called.
    pub(crate) fn add(
        &self,
        kind: &'static str,
        object: ObjectReference,
        generation: i64,
        reason: &'static str,
        message: &str,
    ) {
        let mut reported = lock(&self.reported);
        if reported.len() >= REMEMBERED {
            reported.clear();
        }
        if !reported.insert((text(&object.uid).into(), generation)) {
            return;
        }
        let message = printable(&message[..message.floor_char_boundary(LONGEST_MESSAGE)]);
        if kind == "Warning" {
            warn!("{}: {reason}: {message}", describe(&object));
        }
        let due = Instant::now() + SPREAD.mul_f64(fastrand::f64());
        // With a full queue, the log has to do.
        let _ = self.queue.try_send(Report { object, generation, kind, reason, message, due });
    }
}

/// Sends the events, one at a time.
pub(crate) async fn send(mut queued: mpsc::Receiver<Report>, client: kube::Client, node: Arc<str>) {
    while let Some(report) = queued.recv().await {
        sleep_until(report.due).await;
        for attempt in 1..=ATTEMPTS {
            let outcome = timeout(REQUEST_TIMEOUT, create(&report, &client, &node)).await;
            let cause = match outcome.unwrap_or_else(|late| Err(late.into())) {
                Ok(status) if status.is_success() || status == 409 => {
                    debug!("the event about {} is there", describe(&report.object));
                    break;
                }
                Ok(status) if status.is_client_error() && status != 429 && status != 401 => {
                    warn!("the event about {} was refused: {status}", describe(&report.object));
                    break;
                }
                Ok(status) => status.to_string(),
                Err(error) => error.to_string(),
            };
            if attempt < ATTEMPTS {
                sleep(SPREAD.mul_f64(0.5 + fastrand::f64()) * attempt).await;
            } else {
                warn!("dropped the event about {}: {cause}", describe(&report.object));
            }
        }
    }
}

async fn create(
    report: &Report,
    client: &kube::Client,
    node: &str,
) -> Result<http::StatusCode, BoxError> {
    let Report { object, generation, reason, message, .. } = report;
    let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let event = json!({
        "metadata": {"name": format!("podwright.{}.{generation:x}", text(&object.uid))},
        "involvedObject": object,
        "type": report.kind,
        "reason": reason,
        "message": message,
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "source": {"component": "podwright-observe", "host": node},
        "reportingComponent": "podwright-observe",
        "reportingInstance": node,
    });
    let namespace = object.namespace.as_deref().unwrap_or("default");
    let request = http::Request::post(format!("/api/v1/namespaces/{namespace}/events"))
        .header(http::header::CONTENT_TYPE, "application/json")
        .body(Body::from(event.to_string().into_bytes()))?;
    Ok(client.send(request).await?.status())
}

fn describe(object: &ObjectReference) -> String {
    let namespace = object.namespace.as_ref().map(|namespace| format!("{namespace}/"));
    format!("{} {}{}", text(&object.kind), namespace.unwrap_or_default(), text(&object.name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_generation_is_queued_once_as_one_bounded_line() {
        let (reports, mut queued) = Reports::new();
        for (uid, generation) in [("a", 1), ("a", 1), ("b", 1), ("a", 2), ("b", 1)] {
            let object = ObjectReference { uid: Some(uid.into()), ..Default::default() };
            reports.add("Warning", object, generation, "Invalid", &"é\x1b\n€".repeat(1000));
        }
        let mut seen = Vec::new();
        while let Ok(report) = queued.try_recv() {
            assert!(report.message.len() <= LONGEST_MESSAGE && report.message.starts_with("é  €"));
            seen.push(format!("{}{}", text(&report.object.uid), report.generation));
        }
        assert_eq!(seen, ["a1", "b1", "a2"]);
    }
}
