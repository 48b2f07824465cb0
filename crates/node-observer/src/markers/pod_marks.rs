//! The part of a pod that markers write to.

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

use super::{
    managed::{Entry, Kind, Marks},
    spec::{Pairs, State},
};

pub(super) struct PodMarks {
    pub(super) uid: String,
    pub(super) resource_version: String,
    /// All of them, whoever wrote them. A condition that no marker would write has no status.
    pub(super) marks: Marks,
}

impl PodMarks {
    pub(super) fn of(pod: &Pod) -> Self {
        let conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let metadata = &pod.metadata;
        Self {
            uid: metadata.uid.clone().unwrap_or_default(),
            resource_version: metadata.resource_version.clone().unwrap_or_default(),
            marks: Marks {
                labels: metadata.labels.clone().unwrap_or_default(),
                annotations: metadata.annotations.clone().unwrap_or_default(),
                conditions: conditions
                    .map(|it| condition(&it.type_, &it.status, it.reason.as_deref()))
                    .collect(),
            },
        }
    }

    /// Read by hand, since a second decoder of `Pod` would be the largest thing in this crate.
    pub(super) fn of_json(pod: &Value) -> Self {
        fn text(value: &Value) -> &str {
            value.as_str().unwrap_or_default()
        }
        let pairs = |object: &Value| -> Pairs {
            let fields = object.as_object().into_iter().flatten();
            fields.map(|(key, value)| (key.clone(), text(value).to_owned())).collect()
        };
        let conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
        let metadata = &pod["metadata"];
        Self {
            uid: text(&metadata["uid"]).to_owned(),
            resource_version: text(&metadata["resourceVersion"]).to_owned(),
            marks: Marks {
                labels: pairs(&metadata["labels"]),
                annotations: pairs(&metadata["annotations"]),
                conditions: conditions
                    .map(|it| {
                        condition(text(&it["type"]), text(&it["status"]), it["reason"].as_str())
                    })
                    .collect(),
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

fn condition(type_: &str, status: &str, reason: Option<&str>) -> (String, String) {
    let written = [State::Succeeded, State::Failed].map(State::condition);
    let is_a_mark = written.contains(&(status, reason.unwrap_or_default()));
    (type_.to_owned(), if is_a_mark { status.to_owned() } else { String::new() })
}
