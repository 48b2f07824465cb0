//! The little that is read of a Pod or a Node.

use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct Object {
    pub(super) metadata: Metadata,
    pub(super) status: Status,
}

impl Object {
    pub(super) fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True")
    }
}

#[derive(Deserialize)]
pub(super) struct Metadata {
    pub(super) name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    conditions: Vec<Condition>,
    pub(super) container_statuses: Vec<ContainerStatus>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Default, Deserialize)]
pub(super) struct ContainerStatus {
    #[serde(default, rename = "containerID")]
    pub(super) id: String,
    #[serde(default)]
    pub(super) resources: serde_json::Value,
}
