//! Runs a container's lifecycle hooks.

use std::{fs, path::PathBuf};

use k8s_openapi::api::core::v1::{Container, LifecycleHandler};
use podwright_core::{containers, names::is_file_name, pod::PodExt};
use podwright_probe::{HandlerError, Target};

use crate::{
    context::PodContext,
    files,
    plan::{Failure, Outcome},
    runtime::Run,
    time::RUNTIME_BACKOFF,
};

pub(super) async fn post_start(context: &PodContext, id: &str) -> Result<Outcome, Failure> {
    context.note("Waiting for the postStart hook");
    if !run(context, id, "PostStart", containers::post_start).await? {
        return Ok(Outcome::PostStartFailed);
    }
    context.note("The postStart hook has ended");
    let observed = context.snapshot().observed;
    if let Some(path) = observed.run(id).and_then(|run| record_path(context, run)) {
        let id = id.to_owned();
        let write = move || {
            files::create_dir(path.parent().unwrap_or(&path), 0o750)?;
            fs::write(path, id)
        };
        // The status is the other record. With neither, the next agent runs the hook once more.
        let _unrecorded = files::blocking(write).await;
    }
    Ok(Outcome::Done)
}

pub(super) async fn pre_stop(context: &PodContext, id: &str) -> Result<Outcome, Failure> {
    context.note("Waiting for the preStop hook");
    run(context, id, "PreStop", containers::pre_stop).await.map(|_| Outcome::Done)
}

/// Whether an earlier agent saw this run's postStart hook succeed.
pub(crate) async fn has_post_started(context: &PodContext, run: &Run) -> bool {
    let Some(path) = record_path(context, run) else { return false };
    files::blocking(|| fs::read(path)).await.is_ok_and(|id| id == run.id.as_bytes())
}

/// Holds the ID of the container's last run whose postStart hook succeeded.
fn record_path(context: &PodContext, run: &Run) -> Option<PathBuf> {
    let pod = context.pod();
    let path = || context.node.config.pod_dir(pod.uid()).join("post-started").join(&run.name);
    (is_file_name(pod.uid()) && is_file_name(&run.name)).then(path)
}

/// Whether the hook succeeded, if there is one. One that could not be run is tried again.
async fn run(
    context: &PodContext,
    id: &str,
    kind: &str,
    hook_of: fn(&Container) -> Option<&LifecycleHandler>,
) -> Result<bool, Failure> {
    let snapshot = context.snapshot();
    let Some(container) = snapshot.container_of(id) else { return Ok(true) };
    let Some(hook) = hook_of(&container) else { return Ok(true) };
    let pod_ip = snapshot.pod_ips().first().copied();
    let target = Target::new(&context.node.runtime, id, &container, pod_ip);
    match podwright_probe::hook(hook, &target).await {
        Ok(()) => return Ok(true),
        Err(HandlerError::Unavailable(_)) => {
            let message =
                format!("the node could not see the {kind} hook through, and will run it again");
            context.log_trouble(Some(&container.name), "HookInterrupted", &message);
            return Err(Failure::quiet(RUNTIME_BACKOFF));
        }
        Err(HandlerError::Failed(_)) => {}
    }
    // The hook's command and output may hold secrets, so they go to no event.
    let (reason, message) = (format!("Failed{kind}Hook"), format!("{kind}Hook failed"));
    context.warn(Some(&container.name), &reason, message).await;
    Ok(false)
}
