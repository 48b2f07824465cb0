//! Carries out one step of a resize.

use podwright_core::{backoff::Backoff, compute::Compute, containers, pod::PodExt};

use super::unless_away;
use crate::{
    actuated_state,
    context::PodContext,
    plan::{Failure, Outcome, Reason, ResizeStep, resize::SizeRecord},
    runtime::{Resized, Runtime, RuntimeError},
};

/// Nothing tells when a container's use of memory has fallen, so this is how often it is read.
const BACKOFF: Backoff = Backoff::from_secs(1, 10);

pub(super) async fn take(context: &PodContext, step: &ResizeStep) -> Result<Outcome, Failure> {
    let (snapshot, runtime) = (context.snapshot(), &*context.node.runtime);
    let Some((resizing, sandbox)) = runtime.resizing().zip(snapshot.observed.ready_sandbox())
    else {
        return Err(Failure::quiet(BACKOFF));
    };
    let resized = &Resized { pod: &snapshot.pod, source: context.source, sandbox_id: &sandbox.id };
    match step {
        ResizeStep::GrowPod => resizing.grow_pod(resized).await.map_err(failure)?,
        ResizeStep::Container { id, name, may_lower_memory } => {
            let (_, container) =
                containers::find(resized.pod, name).ok_or(Failure::quiet(BACKOFF))?;
            if *may_lower_memory {
                let limit = Compute::of_container(&container).memory_limit;
                check_room(runtime, resized.pod.uid(), id, name, limit).await?;
            }
            resizing.resize_container(resized, id, &container).await.map_err(failure)?;
        }
        ResizeStep::FitPod => {
            resizing.fit_pod(resized).await.map_err(failure)?;
            let (config, record) = (&context.node.config, SizeRecord::settled(resized.pod));
            let saved = actuated_state::save(config, resized.pod, record).await;
            saved.map_err(|error| shown(format!("cannot record the new size: {error}")))?;
        }
    }
    Ok(Outcome::Done)
}

/// On cgroup v2, the kernel meets a limit that is too low by killing. It can drop what is cached
/// and idle, so that does not count.
async fn check_room(
    runtime: &dyn Runtime,
    uid: &str,
    id: &str,
    name: &str,
    limit: i64,
) -> Result<(), Failure> {
    let Some(stats) = runtime.stats() else { return Ok(()) };
    let usages = stats.container_usage(Some(uid)).await.map_err(failure)?;
    let memory = usages.iter().find(|usage| usage.id == id).and_then(|usage| usage.memory);
    let why = match memory.map(|it| it.working_set) {
        Some(used) if used <= limit.unsigned_abs() => return Ok(()),
        Some(used) => format!(
            "attempting to set container {name:?} memory limit ({limit}) below current usage ({used})"
        ),
        None => format!("missing container {name:?} memory usage"),
    };
    Err(shown(format!("cannot decrease memory limits: {why}")))
}

fn failure(error: RuntimeError) -> Failure {
    unless_away(error).map_or_else(|quiet| quiet, |error| shown(error.to_string()))
}

fn shown(message: String) -> Failure {
    Failure { waiting: Some(Reason::new("Error", message)), backoff: BACKOFF }
}
