//! Records events as core `v1` Events, the only kind that a node may write.

mod history;
mod sender;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, sync::Mutex, time::SystemTime};

use pod_manager::{Event, Severity};
use podwright_core::{pod::PodExt, sync::lock};
use tokio::{sync::Notify, time::Instant};
use tracing::warn;

use self::history::History;
pub(crate) use self::sender::Sender;

const MAX_QUEUED: usize = 1000;
const MAX_MESSAGE_BYTES: usize = 4096;

/// The events that wait to be sent. Recording one never waits.
#[derive(Default)]
pub(crate) struct Events {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    history: History,
    queue: VecDeque<Queued>,
    overflowing: bool,
    closed: bool,
}

/// The object that an event is about.
struct Subject {
    /// A pod's. The Node has none.
    namespace: Option<String>,
    name: String,
    uid: String,
    version: Option<String>,
}

struct Occurrence {
    subject: Subject,
    field_path: Option<String>,
    severity: Severity,
    reason: String,
    message: String,
    time: SystemTime,
}

/// The occurrences that share one Event object.
#[derive(Clone, Copy)]
struct Series {
    id: u64,
    count: i32,
    first_time: SystemTime,
}

struct Queued {
    latest: Occurrence,
    series: Series,
    /// Whether an earlier occurrence has left the queue, so that the Event is likely to exist.
    is_repeat: bool,
    since: Instant,
}

impl Events {
    pub(crate) fn about_pod(&self, event: Event) {
        let Event { pod, field_path, severity, reason, message, time, .. } = event;
        let subject = Subject {
            namespace: Some(pod.namespace().into()),
            name: pod.name().into(),
            uid: pod.uid().into(),
            version: pod.metadata.resource_version.clone(),
        };
        self.record(Occurrence { subject, field_path, severity, reason, message, time });
    }

    pub(crate) fn about_node(&self, name: &str, severity: Severity, reason: &str, message: String) {
        // `kubectl describe node` looks for events that have the node's name as their UID.
        let subject =
            Subject { namespace: None, name: name.into(), uid: name.into(), version: None };
        let (reason, time) = (reason.into(), SystemTime::now());
        self.record(Occurrence { subject, field_path: None, severity, reason, message, time });
    }

    pub(crate) fn forget(&self, uid: &str) {
        lock(&self.state).history.forget(uid);
    }

    /// Has the sender send what is left without holding it back, and then end.
    pub(crate) fn close(&self) {
        lock(&self.state).closed = true;
        self.changed.notify_one();
    }

    fn record(&self, mut latest: Occurrence) {
        latest.message.truncate(latest.message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let state = &mut *lock(&self.state);
        let Some(series) = state.history.record(&mut latest) else { return };
        let is_repeat = series.count > 1;
        if is_repeat && let Some(queued) = state.queue.iter_mut().find(|q| q.series.id == series.id)
        {
            (queued.latest, queued.series) = (latest, series);
            return;
        }
        if state.queue.len() >= MAX_QUEUED {
            state.queue.pop_front();
            if !std::mem::replace(&mut state.overflowing, true) {
                warn!("{MAX_QUEUED} events wait for the API server; dropping the oldest");
            }
        }
        state.queue.push_back(Queued { latest, series, is_repeat, since: Instant::now() });
        if state.queue.len() == 1 {
            self.changed.notify_one();
        }
    }
}
