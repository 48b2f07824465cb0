//! Carries out what the planner asks for. Each action reports its own events.

mod admit;
mod allocate;
mod container;
mod hooks;
mod image;
mod image_volumes;
mod preempt;
mod probe;
mod resize;
mod sandbox;
mod spec_error;
mod teardown;

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use podwright_core::backoff::Backoff;
use podwright_resources::Step;
use tokio_util::sync::CancellationToken;

pub(crate) use self::hooks::has_post_started;
use crate::{
    admission::Reservation,
    context::PodContext,
    eviction_manager,
    plan::{Action, Failure, Outcome, Reason, Verdict},
    runtime::{Part, RuntimeError},
    time::RUNTIME_BACKOFF,
};

const VOLUME_BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(500), max: Duration::from_secs(120) };
const STUCK_AFTER: Duration = Duration::from_secs(60);
const RETRY_BACKOFF: Backoff = Backoff::from_secs(1, 10);

/// Runs an action until it ends or is abandoned. An admitted pod gets its share of the node.
pub(crate) async fn perform(
    context: &Arc<PodContext>,
    action: &Action,
    abandoned: &CancellationToken,
) -> (Outcome, Option<Reservation>) {
    let mut reservation = None;
    let exited = |part| context.node.runtime.exited(part).map(|()| Ok(Outcome::Done)).boxed();
    // Boxed, so that an idle pod's waits are not as large as its start.
    let work: BoxFuture<'_, Result<Outcome, Failure>> = match action {
        Action::Admit => admit::admit(context, &mut reservation).map(Ok).boxed(),
        Action::Prepare => allocate::run(context, Step::Prepare).map_ok(|()| Outcome::Done).boxed(),
        Action::SyncVolumes => sync_volumes(context).boxed(),
        Action::WatchStorage => watch_storage(context).map(Ok).boxed(),
        Action::StartSandbox => sandbox::start(context, abandoned).boxed(),
        Action::StartContainer(start) => container::start(context, start, abandoned).boxed(),
        Action::Resize(step) => resize::take(context, step).boxed(),
        Action::Probe(watch) => probe::until_changed(context, watch).map(Ok).boxed(),
        Action::AwaitSandboxExit(id) => exited(Part::Sandbox(id)),
        Action::AwaitContainerExit(id) => exited(Part::Container(id)),
        Action::PostStart(id) => hooks::post_start(context, id).boxed(),
        Action::PreStop(id) => hooks::pre_stop(context, id).boxed(),
        Action::StopContainer { id, deadline } => {
            teardown::stop_container(context, id, *deadline).boxed()
        }
        Action::StopSandbox(id) => teardown::stop_sandbox(context, id).boxed(),
        Action::Release => teardown::release(context).boxed(),
        Action::RemoveContainer(id) => teardown::remove_container(context, id).boxed(),
        Action::RemoveFolders => teardown::remove_folders(context).boxed(),
        Action::RemoveSandbox(id) => teardown::remove_sandbox(context, id).boxed(),
    };
    let work = match action.should_end_soon() {
        Some(what) => with_notice_if_stuck(context, what, work).boxed(),
        None => work,
    };
    let result = if can_be_dropped(action) {
        abandoned.run_until_cancelled(work).await
    } else {
        Some(work.await)
    };
    let outcome = result.unwrap_or(Ok(Outcome::Abandoned)).unwrap_or_else(Outcome::Failed);
    (outcome, reservation)
}

/// What hangs has no error to report.
async fn with_notice_if_stuck<T>(
    context: &PodContext,
    what: &str,
    mut work: BoxFuture<'_, T>,
) -> T {
    if let Ok(result) = tokio::time::timeout(STUCK_AFTER, &mut work).await {
        return result;
    }
    let last_event = context.snapshot().last_event.unwrap_or_default();
    // Another event may be a probe's, with the container's output.
    let pull = last_event.strip_prefix("Pulling").unwrap_or_default();
    let message = format!("{what} has taken {STUCK_AFTER:?} so far{pull}");
    context.log_trouble(None, "Stuck", &message);
    work.await
}

/// The others change the runtime in ways that must not be cut short. A start gives up by itself,
/// at the points where it safely can.
fn can_be_dropped(action: &Action) -> bool {
    use Action::*;
    !matches!(
        action,
        StartSandbox
            | StartContainer(_)
            | Resize(_)
            | StopSandbox(_)
            | RemoveContainer(_)
            | RemoveSandbox(_)
    )
}

async fn sync_volumes(context: &PodContext) -> Result<Outcome, Failure> {
    let synced = context.volumes.sync(&context.pod()).await;
    context.snapshots.send_modify(|snapshot| snapshot.volumes = context.volumes.locations());
    match synced {
        Ok(refresh_in) => Ok(Outcome::VolumesSynced { refresh_in }),
        Err(errors) => {
            for error in errors {
                context.warn(None, "FailedMount", error.to_string()).await;
            }
            Err(Failure::quiet(VOLUME_BACKOFF))
        }
    }
}

async fn watch_storage(context: &PodContext) -> Outcome {
    Outcome::PodFailed(Verdict::Disrupted(Box::new(eviction_manager::outgrown(context).await)))
}

/// Records that a container cannot start, and makes it wait.
async fn refuse(
    context: &PodContext,
    container: &str,
    summary: &str,
    reason: &str,
    message: String,
    backoff: Backoff,
) -> Failure {
    context.warn(Some(container), "Failed", format!("Error: {summary}")).await;
    Failure { waiting: Some(Reason::new(reason, message)), backoff }
}

/// As [`refuse`], for a container that cannot be configured.
async fn misconfigured(context: &PodContext, name: &str, why: String, backoff: Backoff) -> Failure {
    refuse(context, name, &why, "CreateContainerConfigError", why.clone(), backoff).await
}

/// A runtime that is away is no fault of the pod's: it is asked again soon, with no event.
fn unless_away(error: RuntimeError) -> Result<RuntimeError, Failure> {
    match error {
        RuntimeError::Unavailable(_) => Err(Failure::quiet(RUNTIME_BACKOFF)),
        error => Ok(error),
    }
}
