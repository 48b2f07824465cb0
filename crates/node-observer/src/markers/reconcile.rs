//! One fresh look at a pod: starts and stops its probes, and writes what has changed.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use pod_source::{PodEntry, PodKey};
use resource_watch::{Key, ReadError, Retry};
use tokio::time::Instant;
use tracing::debug;

use super::{
    Markers, PodId, Shared,
    api::{self, Failure},
    change::{self, DesiredMarks},
    managed,
    plan::{Job, plan},
    pod_marks::PodMarks,
    probing::Probing,
};
use crate::lock;

/// Two markers that select by each other's labels, or a controller that removes a mark, could
/// otherwise have a pod written to without pause.
const BETWEEN_WRITES: Duration = Duration::from_secs(1);
const ATTEMPTS: usize = 3;
/// Marks steer traffic, so they must not stay out of date for long after an outage.
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// A retry that came before the pod's next turn would be put off, which counts as a success and
/// so resets the back-off.
pub(super) fn retry() -> Retry {
    Retry::default().backoff(BETWEEN_WRITES, LONGEST_BACKOFF)
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(super) enum ReconcileError {
    Markers(#[from] ReadError),
    Unreadable(#[from] managed::Unreadable),
    Write(#[from] Failure),
}

pub(super) struct Reconciler {
    shared: Arc<Shared>,
    markers: Markers,
    /// Only pods that have been probed or written to.
    tracked: Mutex<BTreeMap<Key, Tracked>>,
}

#[derive(Default)]
struct Tracked {
    probes: Vec<Probing>,
    next_write: Option<Instant>,
}

impl Reconciler {
    pub(super) fn new(shared: Arc<Shared>, markers: Markers) -> Self {
        Self { shared, markers, tracked: Mutex::default() }
    }

    pub(super) async fn reconcile(&self, key: Key) -> Result<(), ReconcileError> {
        let found = self.shared.context.pods.reader().get(&PodKey::name(&key.namespace, &key.name));
        let Some(pod) = found.ok().flatten().filter(|pod| pod.removal.is_none()) else {
            lock(&self.tracked).remove(&key);
            return Ok(());
        };
        let (id, present) = (PodId { key, uid: pod.uid().to_owned() }, PodMarks::of(&pod));
        let recorded = match managed::read(&id.uid, &present.marks.annotations) {
            Ok(recorded) => recorded,
            Err(why) => {
                lock(&self.tracked).remove(&id.key);
                self.shared.warn(&id, "MarksUnreadable", "", &why.to_string());
                return Ok(());
            }
        };
        let desired = self.schedule(&id, &pod, &present, &recorded)?;
        self.write(&id, present, &desired).await
    }

    /// Makes the pod's probes those of its plan, and returns what they ask for.
    fn schedule(
        &self,
        id: &PodId,
        pod: &PodEntry,
        present: &PodMarks,
        recorded: &[managed::Entry],
    ) -> Result<Vec<DesiredMarks>, ReadError> {
        let markers = self.markers.list(Some(&id.key.namespace))?;
        let mut all = lock(&self.tracked);
        let mut tracked = all.remove(&id.key).unwrap_or_default();
        let probes = &mut tracked.probes;

        let verdict_of = |job: &Job| probes.iter().find(|it| *it.job == *job)?.verdict();
        let plan = plan(pod, present, recorded, &markers, &verdict_of);
        probes.retain(|running| plan.jobs.contains(&running.job));
        for job in plan.jobs {
            if !probes.iter().any(|running| *running.job == job) {
                probes.push(Probing::start(&self.shared, id, job));
            }
        }
        if !probes.is_empty() || tracked.next_write.is_some() {
            all.insert(id.key.clone(), tracked);
        }
        for why in &plan.skipped {
            self.shared.warn(id, "MarkerProbeSkipped", why, why);
        }
        Ok(plan.desired)
    }

    async fn write(
        &self,
        id: &PodId,
        mut pod: PodMarks,
        desired: &[DesiredMarks],
    ) -> Result<(), ReconcileError> {
        let Shared { context, metrics, .. } = &*self.shared;
        for attempt in 0..ATTEMPTS {
            let change = change::between(&pod, desired, &now())?;
            for why in &change.conflicts {
                self.shared.warn(id, "MarkConflict", why, why);
            }
            let Some(patch) = change.patch else { return Ok(()) };
            if attempt == 0 && !self.take_turn(&id.key) {
                return Ok(());
            }
            let failure = match api::patch(&context.client, &id.key, &patch).await {
                Ok(()) => {
                    debug!("wrote the marks of pod {}", id.key);
                    metrics.written.inc();
                    return Ok(());
                }
                // The stream leaves out versions that change nothing, so it may never catch up.
                Err(Failure::Outdated) => {
                    metrics.outdated.inc();
                    match api::read(&context.client, &id.key).await {
                        Ok(fresh) if fresh.uid == id.uid => {
                            pod = fresh;
                            continue;
                        }
                        Ok(_) => Failure::Gone,
                        Err(failure) => failure,
                    }
                }
                Err(failure) => failure,
            };
            match failure {
                Failure::Gone => return Ok(()),
                Failure::Outdated => break,
                Failure::Refused(ref why) => {
                    let message = format!("the API server refuses this pod's marks: {why}");
                    self.shared.warn(id, "MarksRefused", "", &message);
                }
                _ => {}
            }
            metrics.unwritten.inc();
            return Err(failure.into());
        }
        Err(Failure::Outdated.into())
    }

    /// Whether the pod may be written to now. If not, it is enqueued for when it may.
    fn take_turn(&self, key: &Key) -> bool {
        let (mut all, now) = (lock(&self.tracked), Instant::now());
        let next_write = &mut all.entry(key.clone()).or_default().next_write;
        if let Some(due) = next_write.filter(|due| *due > now) {
            self.shared.queue.add_after(key.clone(), due - now);
            return false;
        }
        *next_write = Some(now + BETWEEN_WRITES);
        true
    }
}

fn now() -> Time {
    let now = Timestamp::now();
    Time(Timestamp::from_second(now.as_second()).unwrap_or(now))
}
