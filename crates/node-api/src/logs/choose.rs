//! Which run of a container a request for logs means.

use k8s_openapi::api::core::v1::{ContainerState, PodStatus};
use podwright_core::status::containers;

use crate::reply::Problem;

/// The run's ID with its scheme, or the kubelet's words for why there is none.
pub(super) fn container_id<'a>(
    status: &'a PodStatus,
    pod: &str,
    name: &str,
    previous: bool,
) -> Result<&'a str, Problem> {
    let subject = format!("container {name:?} in pod {pod:?}");
    let status = containers(status).find(|status| status.name == name);
    let status =
        status.ok_or_else(|| Problem::bad_request(format!("{subject} is not available")))?;
    let ended = |state: &'a Option<ContainerState>| {
        state.as_ref()?.terminated.as_ref()?.container_id.as_deref().filter(|id| !id.is_empty())
    };
    if previous {
        let missing = || Problem::bad_request(format!("previous terminated {subject} not found"));
        return ended(&status.last_state).ok_or_else(missing);
    }
    let state = status.state.as_ref();
    let running =
        state.and_then(|state| state.running.as_ref()).and(status.container_id.as_deref());
    let why_not = || {
        if state.into_iter().chain(&status.last_state).any(|state| state.terminated.is_some()) {
            return format!("{subject} is terminated");
        }
        let why = match state.and_then(|state| state.waiting.as_ref()?.reason.as_deref()) {
            Some("ErrImagePull") => "image can't be pulled",
            Some("ImagePullBackOff") => "trying and failing to pull image",
            Some(reason) => reason,
            None => return format!("{subject} is waiting to start - no logs yet"),
        };
        format!("{subject} is waiting to start: {why}")
    };
    let id = running.or(ended(&status.state)).or(ended(&status.last_state));
    id.ok_or_else(|| Problem::bad_request(why_not()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn choose(state: &Value, last: &Value, previous: bool) -> String {
        let container =
            json!({"name": "c", "containerID": "now", "state": state, "lastState": last});
        let status = serde_json::from_value(json!({"initContainerStatuses": [container]})).unwrap();
        container_id(&status, "p", "c", previous).map_or_else(|error| error.1, String::from)
    }

    #[test]
    fn follows_the_containers_status() {
        let (running, none) = (json!({"running": {}}), json!({}));
        let ended = json!({"terminated": {"exitCode": 1, "containerID": "before"}});
        let waiting = json!({"waiting": {"reason": "ImagePullBackOff"}});
        assert_eq!(choose(&running, &ended, false), "now");
        assert_eq!(choose(&running, &ended, true), "before");
        assert_eq!(choose(&waiting, &ended, false), "before");
        assert_eq!(
            choose(&ended, &none, true),
            r#"previous terminated container "c" in pod "p" not found"#
        );
        assert_eq!(
            choose(&waiting, &none, false),
            r#"container "c" in pod "p" is waiting to start: trying and failing to pull image"#
        );
    }
}
