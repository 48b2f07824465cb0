//! The record, on the pod itself, of what was written to it.
//!
//! It changes in the same request as the marks, so the two cannot come apart.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::spec::{Pairs, State};

pub(super) const ANNOTATION: &str = "podwright.io/probe-marks";
const VERSION: u32 = 1;
const UNTIL: &str = "no marker changes this pod until it is removed";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Label,
    Annotation,
    Condition,
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Label => "label",
            Self::Annotation => "annotation",
            Self::Condition => "condition",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Marks {
    #[serde(skip_serializing_if = "Pairs::is_empty")]
    pub(super) labels: Pairs,
    #[serde(skip_serializing_if = "Pairs::is_empty")]
    pub(super) annotations: Pairs,
    /// The status of each type.
    #[serde(skip_serializing_if = "Pairs::is_empty")]
    pub(super) conditions: Pairs,
}

impl Marks {
    pub(super) fn iter(&self) -> impl Iterator<Item = (Kind, &str, &str)> {
        [Kind::Label, Kind::Annotation, Kind::Condition].into_iter().flat_map(|kind| {
            self.of(kind).iter().map(move |(key, value)| (kind, key.as_str(), value.as_str()))
        })
    }

    pub(super) fn get(&self, kind: Kind, key: &str) -> Option<&str> {
        self.of(kind).get(key).map(String::as_str)
    }

    pub(super) fn insert(&mut self, kind: Kind, key: &str, value: &str) {
        let pairs = match kind {
            Kind::Label => &mut self.labels,
            Kind::Annotation => &mut self.annotations,
            Kind::Condition => &mut self.conditions,
        };
        pairs.insert(key.to_owned(), value.to_owned());
    }

    fn of(&self, kind: Kind) -> &Pairs {
        match kind {
            Kind::Label => &self.labels,
            Kind::Annotation => &self.annotations,
            Kind::Condition => &self.conditions,
        }
    }
}

/// What one probe has written.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Entry {
    pub(super) marker: String,
    pub(super) probe: String,
    pub(super) state: State,
    /// The run of the container that succeeded. The next run has to succeed for itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) container: Option<String>,
    pub(super) marks: Marks,
}

#[derive(Deserialize, Serialize)]
struct Stored {
    version: u32,
    pod: String,
    entries: Vec<Entry>,
}

/// Why the pod must be left alone.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unreadable {
    #[error("the annotation {ANNOTATION} cannot be read ({0}); {UNTIL}")]
    Damaged(#[from] serde_json::Error),
    #[error("the annotation {ANNOTATION} has version {0}, and this agent reads {VERSION}; {UNTIL}")]
    Version(u32),
}

pub(super) fn read(
    uid: &str,
    annotations: &BTreeMap<String, String>,
) -> Result<Vec<Entry>, Unreadable> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Some(text) = annotations.get(ANNOTATION) else { return Ok(Vec::new()) };
    let Versioned { version } = serde_json::from_str(text)?;
    if version != VERSION {
        return Err(Unreadable::Version(version));
    }
    let stored: Stored = serde_json::from_str(text)?;
    // One that came with the pod's manifest says nothing of who wrote this pod's labels.
    Ok(if stored.pod == uid { stored.entries } else { Vec::new() })
}

/// The annotation's value. With nothing to record there is no annotation.
pub(super) fn write(uid: &str, entries: Vec<Entry>) -> Option<String> {
    let stored = Stored { version: VERSION, pod: uid.to_owned(), entries };
    serde_json::to_string(&stored).ok().filter(|_| !stored.entries.is_empty())
}
