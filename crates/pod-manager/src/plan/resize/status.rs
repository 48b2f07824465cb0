//! What a user sees of a resize: the containers' sizes, two conditions and their events.

use k8s_openapi::{
    api::core::v1::{Container, ContainerStatus, Pod, PodCondition, PodStatus},
    jiff::Timestamp,
};
use podwright_core::pod::{PodExt, text};
use serde_json::{Value, json};

use crate::{
    Severity,
    plan::{
        Notice,
        recall::{RESIZE_IN_PROGRESS as IN_PROGRESS, RESIZE_PENDING as PENDING, condition},
        sizes::resize,
        view::{ContainerView, PodView},
    },
};

/// Since when the pod has waited for room, under this agent or an earlier one.
pub(crate) fn pending_since(status: &PodStatus) -> Option<Timestamp> {
    Some(condition(status, PENDING)?.last_transition_time.as_ref()?.0)
}

/// The API server allows a resize only for a pod whose status has these.
pub(in crate::plan) fn show_size(
    view: &PodView<'_>,
    container: &ContainerView<'_>,
    status: &mut ContainerStatus,
) {
    let mut size = container.spec.resources.clone();
    status.allocated_resources = size.as_ref().and_then(|it| it.requests.clone());
    if let Some(in_progress) = &view.history.resize {
        resize(&mut size, in_progress.actuated.containers.get(&container.spec.name));
    }
    status.resources = Some(size.unwrap_or_default());
}

/// The events for what has become of a resize between two statuses. `pod` has its allocated size.
pub(crate) fn notices(pod: &Pod, before: &PodStatus, after: &PodStatus) -> Vec<Notice> {
    let news = |kind| {
        let words = |it: &PodCondition| (it.reason.clone(), it.message.clone());
        condition(after, kind).filter(|new| condition(before, kind).map(words) != Some(words(new)))
    };
    let setbacks = [PENDING, IN_PROGRESS].into_iter().filter_map(news).filter_map(|new| {
        let (reason, word) = match text(&new.reason) {
            "Deferred" => ("ResizeDeferred", "deferred"),
            "Infeasible" => ("ResizeInfeasible", "infeasible"),
            "Error" => ("ResizeError", "error"),
            _ => return None,
        };
        let message = format!("Pod resize {word}: {}", text(&new.message));
        Some(Notice::new(None, Severity::Warning, reason, message))
    });
    let is_complete =
        condition(before, IN_PROGRESS).is_some() && condition(after, IN_PROGRESS).is_none();
    let completion = is_complete.then(|| {
        let message = format!("Pod resize completed: {}", summary(pod));
        Notice::new(None, Severity::Normal, "ResizeCompleted", message)
    });
    setbacks.chain(completion).collect()
}

fn summary(pod: &Pod) -> Value {
    let entry = |it: &Container| json!({"name": it.name, "resources": it.resources.clone().unwrap_or_default()});
    let lists = [("initContainers", pod.init_containers()), ("containers", &pod.spec().containers)];
    let lists = lists.into_iter().filter(|(_, containers)| !containers.is_empty());
    lists.map(|(key, containers)| (key, Value::from_iter(containers.iter().map(entry)))).collect()
}
