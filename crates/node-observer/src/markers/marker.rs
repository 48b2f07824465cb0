//! A marker, read and checked.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::core::{Selector, SelectorExt};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{
    kruise,
    spec::{MarkerProbe, Pairs, Spec, Status},
    validate,
};
use crate::FieldError;

#[derive(Debug)]
pub(super) struct Marker {
    /// As in the record on a pod.
    pub(super) name: String,
    pub(super) reference: ObjectReference,
    pub(super) generation: i64,
    scope: Scope,
    /// `None` while the marker is invalid, which leaves its marks as they are.
    pub(super) probes: Option<Vec<MarkerProbe>>,
    pub(super) problem: Option<String>,
    /// Kruise itself acts on it.
    pub(super) is_claimed: bool,
    pub(super) status: Status,
}

#[derive(Debug)]
enum Scope {
    Nothing,
    Matching(Selector),
    Unreadable,
}

impl Marker {
    /// Any JSON is a marker, so that what is wrong with it can be told to its author.
    pub(super) fn new(object: &Value) -> Self {
        let metadata = &object["metadata"];
        let text = |field: &str| metadata[field].as_str().map(str::to_owned);
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        let (name, is_kruises) =
            (text("name").unwrap_or_default(), api_version.starts_with(kruise::GROUP));
        let mut marker = Self {
            name: if is_kruises { kruise::qualified(&name) } else { name },
            reference: ObjectReference {
                api_version: Some(api_version.into()),
                kind: Some("PodProbeMarker".into()),
                namespace: text("namespace"),
                name: text("name"),
                uid: text("uid"),
                ..ObjectReference::default()
            },
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            scope: Scope::Nothing,
            probes: None,
            problem: None,
            is_claimed: is_kruises && kruise::has_claimed(metadata),
            status: Status::deserialize(&object["status"]).unwrap_or_default(),
        };
        // A finalizer may keep a deleted marker around for long.
        if metadata["deletionTimestamp"].is_null() && !marker.is_claimed {
            marker.problem = marker.read(&object["spec"]).err().map(|error| error.to_string());
        }
        marker
    }

    fn read(&mut self, spec: &Value) -> Result<(), FieldError> {
        self.scope = Scope::Unreadable;
        let mut spec = Spec::deserialize(spec).map_err(|error| FieldError::new("spec", error))?;
        let selector = crate::labels::selector("spec.selector", spec.selector.unwrap_or_default())?;
        if selector.selects_all() {
            self.scope = Scope::Nothing;
            return Err(FieldError::new("spec.selector", "is empty, so it matches no pod"));
        }
        self.scope = Scope::Matching(selector);
        if kruise::is_qualified(&self.name) {
            spec.probes.iter_mut().for_each(kruise::adapt);
        }
        validate::probes(&spec.probes)?;
        self.probes = Some(spec.probes);
        Ok(())
    }

    /// `None` unless the marker is in force.
    pub(super) fn selector(&self) -> Option<&Selector> {
        let Scope::Matching(selector) = &self.scope else { return None };
        self.probes.as_ref().and(Some(selector))
    }

    /// False only if the marker is known not to select a pod with these labels.
    pub(super) fn may_select(&self, labels: &Pairs) -> bool {
        match &self.scope {
            Scope::Nothing => false,
            Scope::Matching(selector) => selector.matches(labels),
            Scope::Unreadable => true,
        }
    }
}

impl<'de> Deserialize<'de> for Marker {
    fn deserialize<D: Deserializer<'de>>(object: D) -> Result<Self, D::Error> {
        Ok(Self::new(&Value::deserialize(object)?))
    }
}

/// The generation grows when the spec changes, and when deletion begins.
impl PartialEq for Marker {
    fn eq(&self, other: &Self) -> bool {
        (&self.reference, self.generation, self.is_claimed, self.status)
            == (&other.reference, other.generation, other.is_claimed, other.status)
    }
}
