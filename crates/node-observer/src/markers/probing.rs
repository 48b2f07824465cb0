//! The task that repeats one probe, and counts its results up to the thresholds.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use podwright_probe::{Exec, Outcome, Target, probe};
use podwright_runtime::{ExecOutput, RuntimeError, async_trait};
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep, sleep_until},
};
use tracing::debug;

use super::{
    PodId, Shared, kruise, one_line,
    plan::{Job, Verdict},
    spec::State,
    topic,
};

/// A program is rarely up at the very instant of its start.
const SETTLING: Duration = Duration::from_secs(1);
/// The probes that a new marker starts are spread over this long.
const SPREAD: Duration = Duration::from_millis(500);

/// Probes until it is dropped, and enqueues the pod at each new verdict.
pub(super) struct Probing {
    pub(super) job: Arc<Job>,
    verdict: watch::Receiver<Option<Verdict>>,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

impl Probing {
    pub(super) fn start(shared: &Arc<Shared>, pod: &PodId, job: Job) -> Self {
        let (job, (publish, verdict)) = (Arc::new(job), watch::channel(None));
        let task = tokio::spawn(repeat(shared.clone(), pod.clone(), job.clone(), publish));
        shared.metrics.scheduled.inc();
        Self { job, verdict, shared: shared.clone(), task }
    }

    pub(super) fn verdict(&self) -> Option<Verdict> {
        self.verdict.borrow().clone()
    }
}

impl Drop for Probing {
    fn drop(&mut self) {
        self.task.abort();
        self.shared.metrics.scheduled.dec();
    }
}

async fn repeat(
    shared: Arc<Shared>,
    pod: PodId,
    job: Arc<Job>,
    verdict: watch::Sender<Option<Verdict>>,
) {
    let spec = &job.probe;
    let or_default = |value: Option<i32>, default| {
        value.filter(|value| *value > 0).map_or(default, i32::unsigned_abs)
    };
    let seconds = |value, default| Duration::from_secs(or_default(value, default).into());
    let age = job.started.as_ref().map(|started| Timestamp::now().duration_since(started.0));
    let age = age.and_then(|age| age.try_into().ok()).unwrap_or_default();
    let delay = seconds(spec.initial_delay_seconds, 0).max(SETTLING).saturating_sub(age);
    sleep(delay + SPREAD.mul_f64(fastrand::f64())).await;

    let (mut state, mut last, mut in_a_row) = (None, None, 0_u32);
    loop {
        let slot = shared.slots.take().await;
        let next = Instant::now() + seconds(spec.period_seconds, 10);
        // Boxed, so that a probe takes memory only while it is under way.
        let result = Box::pin(try_once(&shared, &pod, &job)).await;
        drop(slot);
        if let Some(result) = result {
            let repeats = last.replace(result.state) == Some(result.state);
            in_a_row = if repeats { in_a_row.saturating_add(1) } else { 1 };
            let needed = match result.state {
                State::Succeeded => or_default(spec.success_threshold, 1),
                State::Failed => or_default(spec.failure_threshold, 3),
            };
            if in_a_row >= needed && state.replace(result.state) != Some(result.state) {
                if kruise::is_qualified(&job.marker) {
                    announce(&shared, &pod, &job, &result);
                }
                verdict.send_replace(Some(result));
                shared.queue.add(pod.key.clone());
            }
        } else if spec.exec.is_some() && shared.exec.is_none() {
            return;
        }
        sleep_until(next).await;
    }
}

/// The event that Kruise sends, but once a minute at most for each state.
fn announce(shared: &Shared, pod: &PodId, job: &Job, Verdict { state, message }: &Verdict) {
    let (reason, outcome) = match state {
        State::Succeeded => ("KruiseProbeSucceeded", "succeeds".into()),
        State::Failed => ("KruiseProbeFailed", format!("fails: {message}")),
    };
    let topic = topic((reason, &job.marker, &job.name, Timestamp::now().as_second() / 60));
    let message = format!("probe {:?} of marker {} {outcome}", job.name, job.marker);
    shared.context.reports.add("Normal", pod.reference(), topic, reason, &message);
}

/// `None` if the probe could not be made, which counts neither way.
async fn try_once(shared: &Shared, pod: &PodId, job: &Job) -> Option<Verdict> {
    let runtime = shared.exec.as_deref().unwrap_or(&NoRuntime);
    let target = Target::new(runtime, &job.container_id, &job.container, job.ip);
    match probe(&job.probe, &target).await {
        Outcome::Success | Outcome::Warning(_) => {
            shared.metrics.successes.inc();
            Some(Verdict { state: State::Succeeded, message: String::new() })
        }
        Outcome::Failure(output) => {
            shared.metrics.failures.inc();
            Some(Verdict { state: State::Failed, message: one_line(&output) })
        }
        Outcome::Error(why) => {
            shared.metrics.errors.inc();
            let subject = format!("probe {:?} of marker {}", job.name, job.marker);
            debug!("{subject} cannot run on pod {}: {}", pod.key, one_line(&why));
            // The text is no topic: a runtime may put a new ID in it each time.
            shared.warn(pod, "MarkerProbeError", &subject, &format!("{subject} cannot run: {why}"));
            None
        }
    }
}

struct NoRuntime;

#[async_trait]
impl Exec for NoRuntime {
    async fn exec(
        &self,
        _: &str,
        _: &[String],
        _: Option<Duration>,
    ) -> Result<ExecOutput, RuntimeError> {
        let why = "exec needs --container-runtime-endpoint, which this node's observer lacks";
        Err(RuntimeError::Unavailable(why.into()))
    }
}
