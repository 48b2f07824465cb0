//! The MESSAGE of `podwright pods`: why a pod waits, has failed or was restarted.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};

use super::summary::{given, is_running, is_sidecar, terminated, waiting};

/// `last_event` stands in for a cause that the status does not have.
pub(super) fn of(pod: &Pod, last_event: &str) -> Option<String> {
    let status = pod.status.as_ref()?;
    if let Some(message) = given(&status.message) {
        return Some(message.into());
    }
    let init = status.init_container_statuses.iter().flatten();
    let (sidecars, init): (Vec<_>, Vec<_>) = init.partition(|it| is_sidecar(pod, it));
    // Sidecars come last, since they are killed when the rest has ended.
    let main = status.container_statuses.iter().flatten();
    let mut all = init.into_iter().chain(main).chain(sidecars);
    match status.phase.as_deref() {
        Some("Succeeded") => None,
        Some("Failed") => all.find_map(failure),
        _ => (all.clone().find_map(|it| wait(it).or_else(|| failure(it))))
            .or_else(|| (!last_event.is_empty()).then(|| last_event.into()))
            .or_else(|| all.find_map(restart)),
    }
}

fn wait(container: &ContainerStatus) -> Option<String> {
    let waiting = waiting(container)?;
    let message = given(&waiting.message)?;
    Some(match (given(&waiting.reason), last_end(container)) {
        (Some("CrashLoopBackOff"), Some(end)) => {
            let back_off = message.split(" restarting ").next().unwrap_or(message);
            format!("{back_off}: {} ended with {}", container.name, describe(end))
        }
        _ => message.into(),
    })
}

fn failure(container: &ContainerStatus) -> Option<String> {
    let has_failed = |end: &&ContainerStateTerminated| {
        end.exit_code != 0 || given(&end.reason) == Some("OOMKilled")
    };
    let end = terminated(container).filter(has_failed)?;
    Some(format!("{} ended with {}", container.name, describe(end)))
}

fn restart(container: &ContainerStatus) -> Option<String> {
    let end = last_end(container).filter(|_| is_running(container))?;
    Some(format!("{} was restarted after {}", container.name, describe(end)))
}

fn last_end(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.last_state.as_ref()?.terminated.as_ref()
}

fn describe(end: &ContainerStateTerminated) -> String {
    let reason = given(&end.reason).map(|it| format!(" ({it})")).unwrap_or_default();
    let message = given(&end.message).map(|it| format!(": {}", it.trim())).unwrap_or_default();
    format!("exit code {}{reason}{message}", end.exit_code)
}
