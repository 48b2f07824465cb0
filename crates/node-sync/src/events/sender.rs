//! Sends the queued events one at a time, when statuses leave room for them. None waits for a slow one.

use std::{collections::VecDeque, time::Duration};

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Event, Node};
use podwright_core::{
    rate::{Bucket, Rate},
    sync::lock,
};
use serde_json::json;
use tokio::{
    sync::{Mutex, MutexGuard},
    time::{sleep, timeout},
};
use tracing::{debug, warn};

use super::{Events, Queued};
use crate::{
    Config,
    api::{self, Api, ApiError},
    json::time,
    path,
    retry::Retries,
    status,
};

/// Long enough for a pod to finish starting or stopping before its events are sent.
const SHORTEST_HOLD: Duration = Duration::from_millis(500);
/// Events go out after this long, however many statuses there are to write.
pub(super) const LONGEST_HOLD: Duration = Duration::from_secs(10);
/// How many slow events may be under way beside the next one.
const MAX_SLOW: usize = 32;

pub(crate) struct Sender<'a> {
    pub(crate) api: &'a Api,
    pub(crate) config: &'a Config,
    pub(crate) events: &'a Events,
    pub(crate) statuses: &'a status::Shared,
}

impl Sender<'_> {
    /// Ends when the queue is closed and empty.
    pub(crate) async fn run(self) {
        let interval = Duration::from_secs(1).checked_div(self.config.events_per_second);
        let rate = Rate { interval: interval.unwrap_or_default(), burst: self.config.event_burst };
        // Held from taking an event off the queue until it is sent, or has turned out to be slow.
        let turn = &Mutex::new(Bucket::default());
        let this = &self;
        let queue = stream::unfold((), |()| async move {
            let mut bucket = turn.lock().await;
            let event = this.next().await?;
            while let Err(wait) = bucket.take(rate, tokio::time::Instant::now().into_std()) {
                sleep(wait).await;
            }
            Some(((event, bucket), ()))
        });
        queue.for_each_concurrent(MAX_SLOW + 1, |(event, turn)| this.deliver(event, turn)).await;
    }

    async fn deliver(&self, event: Queued, turn: MutexGuard<'_, Bucket>) {
        let (mut outcome, _turn) = api::in_turn(turn, self.send(&event)).await;
        let mut retries = Retries::default();
        // The fault may be an outage, or a webhook that fails or hangs on this event alone.
        let mut second_chances = 0..3;
        while let Err(error) = outcome {
            if matches!(error.code, Some(401 | 429)) {
                retries.pause().await;
            } else if may_be_outage(&error) && second_chances.next().is_some() {
                self.outlast_outage(&mut retries).await;
            } else if error.is_not_found() || error.message.contains("being terminated") {
                // A namespace that is being deleted takes no more events.
                return debug!("dropped the event {}: {error}", event.latest.reason);
            } else {
                return warn!("dropped the event {}: {error}", event.latest.reason);
            }
            outcome = self.send(&event).await;
        }
    }

    /// Pauses until the server can read the Node, so that an outage uses up one try of one event.
    /// The Lease's renewal logs it.
    async fn outlast_outage(&self, retries: &mut Retries) {
        let node = path::object::<Node>(None, self.config.node_name());
        loop {
            retries.pause().await;
            if !self.api.get(&node).await.is_err_and(|error| may_be_outage(&error)) {
                return;
            }
        }
    }

    async fn next(&self) -> Option<Queued> {
        loop {
            let hold = {
                let mut state = lock(&self.events.state);
                match state.queue.front().map(|event| self.hold(event.since.elapsed())) {
                    None if state.closed => return None,
                    None => {
                        // Gives back the memory of a burst.
                        (state.queue, state.overflowing) = (VecDeque::new(), false);
                        None
                    }
                    Some(hold) if hold.is_zero() || state.closed => return state.queue.pop_front(),
                    hold => hold,
                }
            };
            let changed = self.events.changed.notified();
            match hold {
                Some(hold) => timeout(hold, changed).await.unwrap_or_default(),
                None => changed.await,
            }
        }
    }

    /// How long to wait before looking again at an event of this age.
    fn hold(&self, age: Duration) -> Duration {
        if age < LONGEST_HOLD && self.statuses.busy_within(SHORTEST_HOLD) {
            SHORTEST_HOLD
        } else {
            SHORTEST_HOLD.saturating_sub(age)
        }
    }

    async fn send(&self, queued: &Queued) -> Result<(), ApiError> {
        let Queued { latest: event, series, .. } = queued;
        let subject = &event.subject;
        let namespace = subject.namespace.as_deref().unwrap_or("default");
        // A name has at most 253 bytes, and each of its parts ends in a letter or a digit.
        let stem = &subject.name[..subject.name.floor_char_boundary(236)];
        let name = format!("{}.{:x}", stem.trim_end_matches(['.', '-']), series.id);

        let mut body = json!({
            "count": series.count,
            "lastTimestamp": time(event.time),
            "message": event.message,
        });
        if queued.is_repeat {
            let path = path::object::<Event>(Some(namespace), &name);
            match self.api.patch(&path, &body).await {
                // Events expire.
                Err(error) if error.is_not_found() => {}
                outcome => return outcome.map(drop),
            }
        }
        let node = self.config.node_name();
        body["metadata"] = json!({"name": name});
        body["involvedObject"] = json!({
            "apiVersion": subject.namespace.as_ref().map(|_| "v1"),
            "kind": if subject.namespace.is_some() { "Pod" } else { "Node" },
            "namespace": subject.namespace,
            "name": subject.name,
            "uid": subject.uid,
            "resourceVersion": subject.version,
            "fieldPath": event.field_path,
        });
        body["type"] = format!("{:?}", event.severity).into();
        body["reason"] = event.reason.as_str().into();
        body["firstTimestamp"] = time(series.first_time);
        // Alerts and dashboards select a node's events by this component.
        body["source"] = json!({"component": "kubelet", "host": node});
        body["reportingComponent"] = "kubelet".into();
        body["reportingInstance"] = node.into();
        let path = path::collection::<Event>(Some(namespace));
        match self.api.create(&path, &body).await {
            // An attempt whose answer was lost has made it.
            Err(error) if error.is_conflict() => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}

fn may_be_outage(error: &ApiError) -> bool {
    matches!(error.code, None | Some(500 | 502..=504))
}
