//! The READY, STATUS and RESTARTS of a pod, as `kubectl get pods` shows them.

use k8s_openapi::api::core::v1::{
    ContainerStateTerminated, ContainerStateWaiting, ContainerStatus, Pod, PodStatus,
};

use podwright_core::{
    pod::{self, PodExt},
    status::{holds, is_finished},
};

pub(crate) struct Summary {
    pub(crate) ready: usize,
    /// The containers and the sidecars.
    pub(crate) wanted: usize,
    pub(crate) status: String,
    pub(crate) restarts: i64,
}

pub(super) fn is_sidecar(pod: &Pod, container: &ContainerStatus) -> bool {
    pod.init_containers().iter().any(|it| it.name == container.name && pod::is_sidecar(it))
}

impl Summary {
    pub(crate) fn of(pod: &Pod) -> Self {
        let (none, is_deleted) = (PodStatus::default(), pod.metadata.deletion_timestamp.is_some());
        let (status, all_init) = (pod.status.as_ref().unwrap_or(&none), pod.init_containers());
        let init = status.init_container_statuses.as_deref().unwrap_or_default();
        let main = status.container_statuses.as_deref().unwrap_or_default();
        let is_up = |it: &ContainerStatus| is_sidecar(pod, it) && it.started == Some(true);
        let has_passed = |it| terminated(it).is_some_and(|end| end.exit_code == 0);
        // Nothing after the first init container that is in the way counts.
        let blocker = init.iter().position(|it| !has_passed(it) && !is_up(it));
        let reached = blocker.map_or(init, |index| &init[..=index]);
        // A sidecar that has ended with its pod is in nobody's way.
        let is_initialized = blocker.is_none() || holds(status, "Initialized");
        let main = if is_initialized { main } else { &[] };

        let running = main.iter().filter(|it| it.ready && is_running(it)).count();
        let counted = reached.iter().filter(|it| !is_initialized || is_sidecar(pod, it));
        let phase = status.phase.as_deref().unwrap_or("Pending");
        let word = match given(&status.reason) {
            Some("NodeLost") if is_deleted => "Unknown".into(),
            _ if is_deleted && !is_finished(status) => "Terminating".into(),
            reason => main_word(main, running > 0, holds(status, "Ready"))
                .or_else(|| blocker.map(|at| init_word(&init[at], at, all_init.len())))
                .unwrap_or_else(|| reason.unwrap_or(phase).into()),
        };
        let sidecars = all_init.iter().filter(|it| pod::is_sidecar(it)).count();
        Self {
            ready: running + reached.iter().filter(|it| is_up(it) && it.ready).count(),
            wanted: pod.spec().containers.len() + sidecars,
            status: word,
            restarts: counted.chain(main).map(|it| i64::from(it.restart_count)).sum(),
        }
    }
}

fn init_word(container: &ContainerStatus, index: usize, total: usize) -> String {
    let reason = reason(container).filter(|reason| reason != "PodInitializing");
    format!("Init:{}", reason.unwrap_or_else(|| format!("{index}/{total}")))
}

/// The reason of the first container that has one. `Completed` must be true of all.
fn main_word(all: &[ContainerStatus], has_running: bool, is_ready: bool) -> Option<String> {
    let failed = all.iter().find(|it| terminated(it).is_some_and(|end| end.exit_code != 0));
    match all.iter().find_map(reason)? {
        first if first != "Completed" => Some(first),
        _ if has_running && is_ready => Some("Running".into()),
        _ if failed.is_some() => failed.and_then(reason),
        _ if has_running => Some("NotReady".into()),
        completed => Some(completed),
    }
}

/// Why a container is not running.
fn reason(container: &ContainerStatus) -> Option<String> {
    let Some(end) = terminated(container) else {
        return given(&waiting(container)?.reason).map(String::from);
    };
    Some(match (given(&end.reason), end.signal.unwrap_or(0)) {
        (Some(reason), _) => reason.into(),
        (None, 0) => format!("ExitCode:{}", end.exit_code),
        (None, signal) => format!("Signal:{signal}"),
    })
}

pub(super) fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

pub(super) fn is_running(container: &ContainerStatus) -> bool {
    container.state.as_ref().is_some_and(|state| state.running.is_some())
}

pub(super) fn waiting(container: &ContainerStatus) -> Option<&ContainerStateWaiting> {
    container.state.as_ref()?.waiting.as_ref()
}

pub(super) fn terminated(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Each container is `up`, an exit code and its reason, or the reason of a wait. A sidecar's
    /// begins with `+`. Each has restarted once.
    fn columns(phase: &str, condition: &str, init: &str, main: &str) -> String {
        let status = |(index, word): (usize, &str)| {
            let word = word.trim_start_matches('+');
            let state = match (word, word.split_once('=')) {
                ("up", _) => json!({"running": {}}),
                (_, Some((code, reason))) => {
                    json!({"terminated": {"exitCode": code.parse::<i32>().unwrap(), "reason": reason}})
                }
                _ => json!({"waiting": {"reason": word}}),
            };
            let (name, is_up) = (index.to_string(), word == "up");
            json!({"name": name, "state": state, "ready": is_up, "started": is_up, "restartCount": 1})
        };
        let spec = |(index, word): (usize, &str)| json!({"name": index.to_string(), "restartPolicy": word.starts_with('+').then_some("Always")});
        let [init, main] = [init, main].map(|all| all.split_whitespace().enumerate());
        let pod = json!({
            "spec": {
                "initContainers": Value::from_iter(init.clone().map(spec)),
                "containers": Value::from_iter(main.clone().map(spec)),
            },
            "status": {
                "phase": phase,
                "conditions": [{"type": condition, "status": "True"}],
                "initContainerStatuses": Value::from_iter(init.map(status)),
                "containerStatuses": Value::from_iter(main.map(status)),
            },
        });
        let it = Summary::of(&serde_json::from_value(pod).unwrap());
        format!("{}/{} {} {}", it.ready, it.wanted, it.status, it.restarts)
    }

    #[test]
    fn the_columns_are_kubectls() {
        for (phase, condition, init, main, expected) in [
            ("Failed", "Initialized", "+143=Error", "3=Error", "0/2 Error 2"),
            ("Succeeded", "Initialized", "+137=Error", "0=Completed", "0/2 Completed 2"),
            ("Failed", "", "1=Error PodInitializing", "PodInitializing", "0/1 Init:Error 1"),
            ("Pending", "", "+up 0=Completed up", "PodInitializing", "1/2 Init:2/3 3"),
            ("Pending", "", "PodInitializing", "PodInitializing", "0/1 Init:0/1 1"),
            ("Pending", "", "2=", "PodInitializing", "0/1 Init:ExitCode:2 1"),
            ("Pending", "", "0=Completed", "PodInitializing", "0/1 PodInitializing 1"),
            ("Running", "Initialized", "+CrashLoopBackOff", "up", "1/2 Init:CrashLoopBackOff 2"),
            ("Running", "Ready", "0=Completed +up", "up", "2/2 Running 2"),
            ("Running", "", "", "0=Completed up", "1/2 NotReady 2"),
            ("Running", "Ready", "", "0=Completed up", "1/2 Running 2"),
            ("Failed", "", "", "0=Completed 137=OOMKilled 1=Error", "0/3 OOMKilled 3"),
        ] {
            assert_eq!(columns(phase, condition, init, main), expected, "{init} | {main}");
        }
    }
}
