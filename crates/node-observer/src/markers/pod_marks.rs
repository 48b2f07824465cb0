//! The part of a pod that markers write to.

use k8s_openapi::api::core::v1::{Pod, PodCondition};
use kube::core::ObjectMeta;
use podwright_core::pod::{items, text};
use serde_json::Value;

use super::{
    managed::{Entry, Kind, Marks},
    spec::State,
};

pub(super) struct PodMarks {
    pub(super) uid: String,
    pub(super) resource_version: String,
    /// All of them, whoever wrote them. A condition that no marker would write has no status.
    pub(super) marks: Marks,
}

impl PodMarks {
    pub(super) fn of(pod: &Pod) -> Self {
        let conditions = pod.status.as_ref().map(|status| items(&status.conditions));
        Self::new(&pod.metadata, conditions.unwrap_or_default())
    }

    /// Reads no more than it needs, so that a pod whose spec cannot be decoded keeps its marks true.
    pub(super) fn of_json(json: &str) -> serde_json::Result<Self> {
        let pod: Value = serde_json::from_str(json)?;
        let conditions = serde_json::from_str(&pod["status"]["conditions"].to_string())?;
        Ok(Self::new(&serde_json::from_str(&pod["metadata"].to_string())?, items(&conditions)))
    }

    fn new(metadata: &ObjectMeta, conditions: &[PodCondition]) -> Self {
        Self {
            uid: metadata.uid.clone().unwrap_or_default(),
            resource_version: metadata.resource_version.clone().unwrap_or_default(),
            marks: Marks {
                labels: metadata.labels.clone().unwrap_or_default(),
                annotations: metadata.annotations.clone().unwrap_or_default(),
                conditions: conditions.iter().map(condition).collect(),
            },
        }
    }

    /// The marks of `entry` that nobody has changed since.
    pub(super) fn intact<'a>(
        &self,
        entry: &'a Entry,
    ) -> impl Iterator<Item = (Kind, &'a str, &'a str)> {
        entry.marks.iter().filter(|(kind, key, value)| {
            self.marks.get(*kind, key) == Some(value)
                && !(*kind == Kind::Condition && value.is_empty())
        })
    }
}

impl State {
    /// The status and reason of a condition in this state.
    pub(super) fn condition(self) -> (&'static str, &'static str) {
        match self {
            Self::Succeeded => ("True", "ProbeSucceeded"),
            Self::Failed => ("False", "ProbeFailed"),
        }
    }
}

fn condition(PodCondition { type_, status, reason, .. }: &PodCondition) -> (String, String) {
    let written = [State::Succeeded, State::Failed].map(State::condition);
    let is_a_mark = written.contains(&(status, text(reason)));
    (type_.clone(), if is_a_mark { status.clone() } else { String::new() })
}
