//! Short ways into a pod's status.

use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};

/// Whether the phase is one that a pod never leaves.
pub fn is_finished(status: &PodStatus) -> bool {
    matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"))
}

/// Whether the condition of this type is true.
pub fn holds(status: &PodStatus, condition: &str) -> bool {
    status.conditions.iter().flatten().any(|it| it.type_ == condition && it.status == "True")
}

/// The statuses of the regular, init and ephemeral containers.
pub fn containers(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    let lasting = status.container_statuses.iter().chain(&status.init_container_statuses);
    lasting.chain(&status.ephemeral_container_statuses).flatten()
}

/// A container's ID without a scheme such as `containerd://`.
pub fn bare_id(id: &str) -> &str {
    id.split_once("://").map_or(id, |(_, bare)| bare)
}
