//! The one patch that takes a pod from the marks that it has to those that it should have.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::{
    kruise,
    managed::{self, Entry, Kind, Marks, Unreadable},
    pod_marks::PodMarks,
    spec::State,
};

/// What one probe asks for.
#[derive(Debug)]
pub(super) struct DesiredMarks {
    pub(super) entry: Entry,
    /// For its condition, if that changes.
    pub(super) message: String,
    pub(super) claim: Claim,
}

#[derive(Debug, PartialEq)]
pub(super) enum Claim {
    /// The keys that nobody else has set.
    Free,
    /// All of them, as Kruise takes them. The keys of the other state are removed, whoever set them.
    All { other_state: Marks },
    /// Nothing new is known, so what is left of the marks stays, and none is added.
    Keep,
    /// The marks stay, and are no longer ours.
    Release,
}

impl DesiredMarks {
    pub(super) fn keep(entry: &Entry) -> Self {
        Self { entry: entry.clone(), message: String::new(), claim: Claim::Keep }
    }

    pub(super) fn release(entry: &Entry) -> Self {
        Self { claim: Claim::Release, ..Self::keep(entry) }
    }
}

#[derive(Debug)]
pub(super) struct Change {
    /// A strategic merge patch, which applies only to this version of this pod.
    pub(super) patch: Option<Value>,
    /// A sentence for each mark that is left to someone else.
    pub(super) conflicts: Vec<String>,
}

/// Of two that ask for one key, the first has it.
pub(super) fn between(
    pod: &PodMarks,
    desired: &[DesiredMarks],
    now: &Time,
) -> Result<Change, Unreadable> {
    let recorded = managed::read(&pod.uid, &pod.marks.annotations)?;
    let mut owned = BTreeSet::new();
    for entry in &recorded {
        // The labels of one of Kruise's markers may have been the pod's own, so they outlast it.
        let leaves_metadata = kruise::is_qualified(&entry.marker)
            && !desired
                .iter()
                .any(|it| (&it.entry.marker, &it.entry.probe) == (&entry.marker, &entry.probe));
        let intact = pod.intact(entry).map(|(kind, key, _)| (kind, key));
        owned.extend(intact.filter(|(kind, _)| !leaves_metadata || *kind == Kind::Condition));
    }

    let (mut patch, mut conflicts) = (Patch::new(pod), Vec::new());
    let (mut entries, mut granted) = (Vec::<Entry>::new(), BTreeSet::new());
    for wanted @ DesiredMarks { entry, claim, .. } in desired {
        if let Claim::All { other_state } = claim {
            let named =
                entry.marks.iter().chain(other_state.iter()).map(|(kind, key, _)| (kind, key));
            owned.extend(named.filter(|(kind, key)| pod.marks.get(*kind, key).is_some()));
        }
        let mut marks = Marks::default();
        for (kind, key, value) in entry.marks.iter() {
            let (present, is_owned) = (pod.marks.get(kind, key), owned.contains(&(kind, key)));
            if matches!(claim, Claim::Keep | Claim::Release)
                && !(is_owned && present == Some(value))
            {
                continue;
            }
            let rival = if present.is_some() && !is_owned {
                "someone else has set it"
            } else if !granted.insert((kind, key)) {
                "another probe sets it"
            } else {
                marks.insert(kind, key, value);
                if present != Some(value) {
                    patch.set(kind, key, value, wanted, now);
                }
                continue;
            };
            let (marker, probe, kind) = (&entry.marker, &entry.probe, kind.name());
            conflicts.push(format!(
                "probe {probe:?} of marker {marker} leaves the {kind} {key} alone: {rival}"
            ));
        }
        // A success is recorded even without marks, so that the pod is counted as passing.
        if *claim != Claim::Release
            && (marks != Marks::default() || entry.state == State::Succeeded)
        {
            entries.push(Entry { marks, ..entry.clone() });
        }
    }
    for (kind, key) in owned.difference(&granted) {
        patch.remove(*kind, key);
    }
    let is_needed = patch.has_marks || entries != recorded;
    Ok(Change {
        patch: is_needed.then(|| patch.finish(managed::write(&pod.uid, entries))),
        conflicts,
    })
}

struct Patch {
    metadata: Value,
    conditions: Vec<Value>,
    has_marks: bool,
}

impl Patch {
    /// The version makes sure that what is replaced or removed is still what was looked at.
    fn new(pod: &PodMarks) -> Self {
        let metadata = json!({"uid": pod.uid, "resourceVersion": pod.resource_version});
        Self { metadata, conditions: Vec::new(), has_marks: false }
    }

    fn set(&mut self, kind: Kind, key: &str, value: &str, wanted: &DesiredMarks, now: &Time) {
        self.put(kind, key, value.into(), || {
            let message = Some(&wanted.message).filter(|message| !message.is_empty());
            let (status, reason) = wanted.entry.state.condition();
            json!({
                "type": key, "status": status, "reason": reason, "message": message,
                "lastTransitionTime": now,
            })
        });
    }

    fn remove(&mut self, kind: Kind, key: &str) {
        self.put(kind, key, Value::Null, || json!({"type": key, "$patch": "delete"}));
    }

    fn put(&mut self, kind: Kind, key: &str, value: Value, condition: impl FnOnce() -> Value) {
        self.has_marks = true;
        match kind {
            Kind::Label => self.metadata["labels"][key] = value,
            Kind::Annotation => self.metadata["annotations"][key] = value,
            Kind::Condition => self.conditions.push(condition()),
        }
    }

    fn finish(mut self, record: Option<String>) -> Value {
        self.metadata["annotations"][managed::ANNOTATION] = record.into();
        let mut patch = json!({"metadata": self.metadata});
        if !self.conditions.is_empty() {
            patch["status"]["conditions"] = self.conditions.into();
        }
        patch
    }
}
