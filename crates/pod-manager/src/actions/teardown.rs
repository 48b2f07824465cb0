//! Stops and removes what a pod has on the node.

use std::{fmt::Display, time::Duration};

use podwright_core::{backoff::Backoff, names::is_file_name, pod::PodExt};
use podwright_resources::Step;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{RETRY_BACKOFF, allocate, unless_away};
use crate::{
    context::PodContext,
    files,
    layout::has_safe_names,
    plan::{Failure, Outcome},
    runtime::RuntimeError,
};

/// Even past its deadline, a container has this long between SIGTERM and SIGKILL.
const MIN_GRACE: Duration = Duration::from_secs(2);

const CLEANUP_BACKOFF: Backoff = Backoff::from_secs(1, 120);

pub(super) async fn stop_container(
    context: &PodContext,
    id: &str,
    deadline: Instant,
) -> Result<Outcome, Failure> {
    let grace = deadline.saturating_duration_since(Instant::now()).max(MIN_GRACE);
    stopped(context, context.node.runtime.stop_container(id, grace).await).await
}

pub(super) async fn stop_sandbox(context: &PodContext, id: &str) -> Result<Outcome, Failure> {
    stopped(context, context.node.runtime.stop_sandbox(id).await).await
}

async fn stopped(
    context: &PodContext,
    result: Result<(), RuntimeError>,
) -> Result<Outcome, Failure> {
    let Err(error) = result else { return Ok(Outcome::Done) };
    context
        .warn(None, "FailedKillPod", format!("error killing pod: {}", unless_away(error)?))
        .await;
    Err(Failure::quiet(RETRY_BACKOFF))
}

pub(super) async fn release(context: &PodContext) -> Result<Outcome, Failure> {
    context.references.clear();
    if !is_file_name(context.pod().uid()) {
        return Ok(Outcome::Done);
    }
    // Either may wait for a driver for any length of time.
    let one_has_ended = CancellationToken::new();
    let (rest, allocated) = tokio::join!(
        retry_until(&one_has_ended, || release_rest(context)),
        retry_until(&one_has_ended, || allocate::run(context, Step::Release)),
    );
    allocated.and(rest)
}

/// Tries a part of an action again for as long as the other part keeps the action from failing.
async fn retry_until<T, F: Future<Output = Result<T, Failure>>>(
    one_has_ended: &CancellationToken,
    attempt: impl Fn() -> F,
) -> Result<T, Failure> {
    let (_end, mut failures) = (one_has_ended.clone().drop_guard(), 0_u32);
    loop {
        let failure = match attempt().await {
            Ok(done) => return Ok(done),
            Err(failure) => failure,
        };
        failures = failures.saturating_add(1);
        let pause = sleep(failure.backoff.after(failures));
        if one_has_ended.run_until_cancelled(pause).await.is_none() {
            return Err(failure);
        }
    }
}

/// All that no allocator has given.
async fn release_rest(context: &PodContext) -> Result<Outcome, Failure> {
    let pod = context.pod();
    let (volumes, rest) = tokio::join!(
        context.volumes.release(pod.uid()),
        context.node.runtime.release_pod(pod.uid())
    );
    if let Err(why) = &volumes {
        context.warn(None, "FailedUnmount", why.to_string()).await;
    }
    cleaned(context, "user namespace", crate::user_namespaces::release(context).await)?;
    cleaned(context, "volumes", volumes)?;
    cleaned(context, "cgroup", rest)
}

/// The files go first, since only the container knows where they are.
pub(super) async fn remove_container(context: &PodContext, id: &str) -> Result<Outcome, Failure> {
    let (snapshot, config) = (context.snapshot(), &context.node.config);
    let (pod, run) = (&snapshot.pod, snapshot.observed.run(id));
    if let Some(run) = run.filter(|run| has_safe_names(pod) && is_file_name(&run.name)) {
        let link = config.container_log_link(pod, &run.name, id);
        // The runtime's record is not trusted to lead outside the pod's own folders.
        let log = Some(run.log_path.clone()).filter(|it| it.starts_with(config.pod_log_dir(pod)));
        let message =
            run.termination_log.clone().filter(|it| it.starts_with(config.pod_dir(pod.uid())));
        let remove = move || {
            log.as_deref().map_or(Ok(()), files::remove_log)?;
            message.iter().chain([&link]).try_for_each(|file| files::remove_file(file))
        };
        cleaned(context, "logs", files::blocking(remove).await)?;
    }
    cleaned(context, "container", context.node.runtime.remove_container(id).await)
}

pub(super) async fn remove_folders(context: &PodContext) -> Result<Outcome, Failure> {
    let (pod, config) = (context.pod(), &context.node.config);
    if has_safe_names(&pod) {
        let logs = config.pod_log_dir(&pod);
        cleaned(context, "logs", files::blocking(move || files::remove_dir(&logs)).await)?;
    }
    if is_file_name(pod.uid()) {
        let removed = podwright_volumes::remove_pod_dir(&config.pods_dir(), pod.uid()).await;
        cleaned(context, "folder", removed)?;
    }
    Ok(Outcome::Done)
}

pub(super) async fn remove_sandbox(context: &PodContext, id: &str) -> Result<Outcome, Failure> {
    cleaned(context, "sandbox", context.node.runtime.remove_sandbox(id).await)
}

fn cleaned(
    context: &PodContext,
    what: &str,
    result: Result<(), impl Display>,
) -> Result<Outcome, Failure> {
    result.map(|()| Outcome::Done).map_err(|error| {
        let message = format!("cannot remove a pod's {what}; will try again: {error}");
        context.log_trouble(None, "FailedCleanup", &message);
        Failure::quiet(CLEANUP_BACKOFF)
    })
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::ready};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_part_that_fails_is_tried_again_only_while_the_other_waits() {
        for (wait, expected) in [(0, (false, 1)), (2, (false, 2)), (600, (true, 3))] {
            let (one_has_ended, attempts) = (CancellationToken::new(), Cell::new(0));
            let unmount = || {
                attempts.set(attempts.get() + 1);
                ready(if attempts.get() < 3 {
                    Err(Failure::quiet(CLEANUP_BACKOFF))
                } else {
                    Ok(())
                })
            };
            let unprepare = || async move {
                sleep(Duration::from_secs(wait)).await;
                Ok(())
            };
            let (unmounted, _) = tokio::join!(
                retry_until(&one_has_ended, unmount),
                retry_until(&one_has_ended, unprepare),
            );
            assert_eq!((unmounted.is_ok(), attempts.get()), expected);
        }
    }
}
