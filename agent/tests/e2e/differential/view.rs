//! What a user sees of a pod, as lines of text.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStatus, Event, Pod, PodCondition, PodStatus,
};
use kube::api::{ListParams, LogParams};

use crate::support::Namespace;

/// Warnings that only say that the machine is busy, and that the node is trying again.
const TRANSIENT: [&str; 3] =
    ["cache: timed out waiting", "no relationship found", "not registered"];

/// The costly parts of a view.
#[derive(Clone, Copy)]
pub(super) struct Parts {
    events: bool,
    logs: bool,
}

impl Parts {
    pub(super) const ALL: Self = Self { events: true, logs: true };

    pub(super) fn needed_for(beginnings: &[String]) -> Self {
        let any = |word| beginnings.iter().any(|beginning| beginning.starts_with(word));
        Self { events: any("event"), logs: any("log") }
    }
}

pub(super) async fn look(namespace: &Namespace, name: &str, parts: Parts) -> Vec<String> {
    let mut lines = match namespace.api::<Pod>().get_opt(name).await {
        Ok(Some(pod)) => {
            let status = pod.status.unwrap_or_default();
            let mut lines = describe_pod(&status);
            // The logs of a deleted pod may go at any moment.
            if parts.logs && pod.metadata.deletion_timestamp.is_none() {
                lines.extend(logs(namespace, name, &status).await);
            }
            lines
        }
        Ok(None) => vec!["gone".to_owned()],
        Err(error) => vec![format!("cannot get the pod: {error}")],
    };
    if parts.events {
        lines.extend(events(namespace, name).await);
    }
    lines
}

fn containers(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    let init = status.init_container_statuses.iter();
    init.chain(&status.container_statuses).chain(&status.ephemeral_container_statuses).flatten()
}

fn describe_pod(status: &PodStatus) -> Vec<String> {
    let host_ips = status.host_ips.iter().flatten().map(|address| address.ip.as_str());
    let pod_ips = status.pod_ips.iter().flatten().map(|address| address.ip.as_str());
    let mut lines = vec![
        format!("phase: {}{}", text(&status.phase), why(&status.reason, &status.message)),
        format!("qos: {}", text(&status.qos_class)),
        format!("host IP: {} {:?}", text(&status.host_ip), host_ips.collect::<Vec<_>>()),
        format!("pod IP: {} {:?}", text(&status.pod_ip), pod_ips.collect::<Vec<_>>()),
        format!("has a start time: {}", status.start_time.is_some()),
    ];
    let conditions = status.conditions.iter().flatten().map(describe_condition);
    lines.extend(conditions.collect::<BTreeSet<_>>());
    lines.extend(containers(status).flat_map(describe_container));
    lines
}

fn describe_condition(condition: &PodCondition) -> String {
    let PodCondition { type_, status, reason, message, .. } = condition;
    format!("{type_}: {status}{}", why(reason, message))
}

fn describe_container(container: &ContainerStatus) -> Vec<String> {
    let ContainerStatus { name, ready, restart_count, image, image_id, .. } = container;
    let started = container.started.map_or("unset".to_owned(), |started| started.to_string());
    let image_id = if image_id.is_empty() { "no" } else { "an" };
    let mut lines = vec![
        format!("{name}: {}", describe_state(&container.state).unwrap_or("no state".to_owned())),
        format!("{name} started: {started}, ready: {ready}"),
        format!("{name} restarts: {restart_count}"),
        format!("{name} image: {image}, with {image_id} ID"),
    ];
    lines
        .extend(describe_state(&container.last_state).map(|last| format!("{name} before: {last}")));
    lines
}

fn describe_state(state: &Option<ContainerState>) -> Option<String> {
    let state = state.as_ref()?;
    if let Some(waiting) = &state.waiting {
        Some(format!("waiting{}", why(&waiting.reason, &waiting.message)))
    } else if let Some(end) = &state.terminated {
        Some(format!("exited {}{}", end.exit_code, why(&end.reason, &end.message)))
    } else {
        state.running.as_ref().map(|_| "running".to_owned())
    }
}

fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or("none")
}

fn why(reason: &Option<String>, message: &Option<String>) -> String {
    let reason = reason.iter().map(|reason| format!(" {reason}"));
    let message = message.iter().map(|message| format!(" ({})", message.replace('\n', "\\n")));
    reason.chain(message).collect()
}

async fn logs(namespace: &Namespace, pod: &str, status: &PodStatus) -> Vec<String> {
    let mut lines = Vec::new();
    for ContainerStatus { name, state, .. } in containers(status) {
        if state.as_ref().is_none_or(|state| state.waiting.is_some()) {
            continue;
        }
        let params = LogParams { container: Some(name.clone()), ..Default::default() };
        match namespace.api::<Pod>().logs(pod, &params).await {
            Ok(log) => lines.extend(log.lines().map(|line| format!("log {name}: {line}"))),
            Err(kube::Error::Api(refusal)) => {
                lines.push(format!("no log for {name}: {}", refusal.message));
            }
            Err(error) => lines.push(format!("no log for {name}: {error}")),
        }
    }
    lines
}

/// Which kinds of event there are. Their number and order depend on timing.
async fn events(namespace: &Namespace, pod: &str) -> BTreeSet<String> {
    let about_pod = ListParams::default().fields(&format!("involvedObject.name={pod}"));
    let events = match namespace.api::<Event>().list(&about_pod).await {
        Ok(events) => events.items,
        Err(error) => return [format!("cannot list events: {error}")].into(),
    };
    let lasting =
        |event: &&Event| !TRANSIENT.iter().any(|words| text(&event.message).contains(words));
    let describe = |event: &Event| {
        let part = event.involved_object.field_path.as_deref().unwrap_or("the pod");
        format!("event {}: {} about {part}", text(&event.reason), text(&event.type_))
    };
    events.iter().filter(lasting).map(describe).collect()
}
