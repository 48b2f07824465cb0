//! Writes pods' statuses, and deletes the pods that have terminated.

mod patch;
#[cfg(test)]
mod tests;
mod writer;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::api::core::v1::{Pod, PodStatus};
use podwright_core::sync::lock;
use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{api::Api, retry::FailureLog};

/// Slow ones are not counted.
const CONCURRENT_WRITES: usize = 16;

/// One writer for each pod, so that a pod's writes are in order and wait for no other pod's.
pub(crate) struct Statuses {
    shared: Arc<Shared>,
    writers: HashMap<String, Handle>,
}

/// What the writers have in common.
pub(crate) struct Shared {
    api: Api,
    slots: Semaphore,
    last_write: Mutex<Option<Instant>>,
    log: FailureLog,
}

/// The newest state asked for. Older ones that were not sent in time never are.
#[derive(Clone)]
struct Wanted {
    pod: Arc<Pod>,
    status: Option<Arc<PodStatus>>,
    deleted: bool,
}

/// Emptied once it is written, or each pod would be held twice: as it is, and as it was then.
type Unwritten = Mutex<Option<Wanted>>;

struct Handle {
    wanted: watch::Sender<Unwritten>,
    task: AbortOnDropHandle<()>,
}

impl Statuses {
    pub(crate) fn new(api: Api) -> Self {
        let shared = Shared {
            api,
            slots: Semaphore::new(CONCURRENT_WRITES),
            last_write: Mutex::new(None),
            log: FailureLog::new("update pods"),
        };
        Self { shared: Arc::new(shared), writers: HashMap::new() }
    }

    pub(crate) fn shared(&self) -> Arc<Shared> {
        Arc::clone(&self.shared)
    }

    pub(crate) fn set(&mut self, pod: Arc<Pod>, status: Arc<PodStatus>) {
        self.want(Wanted { pod, status: Some(status), deleted: false });
    }

    /// Deletes the pod once its last status is written.
    pub(crate) fn delete(&mut self, pod: Arc<Pod>) {
        self.want(Wanted { pod, status: None, deleted: true });
    }

    pub(crate) fn forget(&mut self, uid: &str) {
        self.writers.remove(uid);
    }

    /// Waits until all that was asked for is written. A writer ends once its channel is closed
    /// and it has no work left.
    pub(crate) async fn drain(&mut self) {
        let tasks: Vec<_> = self.writers.drain().map(|(_, handle)| handle.task).collect();
        for task in tasks {
            let _ended = task.await;
        }
    }

    fn want(&mut self, new: Wanted) {
        // Without a UID, nothing would keep a write off another pod of the same name.
        let Some(uid) = new.pod.metadata.uid.clone().filter(|uid| !uid.is_empty()) else { return };
        if let Some(handle) = self.writers.get(&uid) {
            handle.wanted.send_modify(|unwritten| {
                let mut unwritten = lock(unwritten);
                let (status, deleted) =
                    unwritten.take().map(|old| (old.status, old.deleted)).unwrap_or_default();
                let (status, deleted) = (new.status.or(status), new.deleted || deleted);
                *unwritten = Some(Wanted { pod: new.pod, status, deleted });
            });
        } else {
            let (wanted, changes) = watch::channel(Mutex::new(Some(new)));
            let task = AbortOnDropHandle::new(tokio::spawn(writer::run(self.shared(), changes)));
            self.writers.insert(uid, Handle { wanted, task });
        }
    }
}

impl Shared {
    /// Whether a write is under way, or one ended within `period`.
    pub(crate) fn busy_within(&self, period: Duration) -> bool {
        let last_write = *lock(&self.last_write);
        self.slots.available_permits() < CONCURRENT_WRITES
            || last_write.is_some_and(|at| at.elapsed() < period)
    }

    fn note_write(&self) {
        *lock(&self.last_write) = Some(Instant::now());
    }
}
