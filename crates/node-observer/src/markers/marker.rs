//! A marker, read and checked.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::core::{Selector, SelectorExt};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{
    spec::{MarkerProbe, Pairs, Spec},
    validate,
};
use crate::FieldError;

#[derive(Debug)]
pub(super) struct Marker {
    pub(super) name: String,
    pub(super) reference: ObjectReference,
    pub(super) generation: i64,
    scope: Scope,
    /// `None` while the marker is invalid, which leaves its marks as they are.
    pub(super) probes: Option<Vec<MarkerProbe>>,
    pub(super) problem: Option<String>,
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
        let mut marker = Self {
            name: text("name").unwrap_or_default(),
            reference: ObjectReference {
                api_version: Some("podwright.io/v1alpha1".into()),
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
        };
        // A finalizer may keep a deleted marker around for long.
        if metadata["deletionTimestamp"].is_null() {
            marker.problem = marker.read(&object["spec"]).err().map(|error| error.to_string());
        }
        marker
    }

    fn read(&mut self, spec: &Value) -> Result<(), FieldError> {
        self.scope = Scope::Unreadable;
        let spec = Spec::deserialize(spec).map_err(|error| FieldError::new("spec", error))?;
        let selector = crate::labels::selector("spec.selector", spec.selector.unwrap_or_default())?;
        if selector.selects_all() {
            self.scope = Scope::Nothing;
            return Err(FieldError::new("spec.selector", "is empty, so it matches no pod"));
        }
        self.scope = Scope::Matching(selector);
        validate::probes(&spec.probes)?;
        self.probes = Some(spec.probes);
        Ok(())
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
        (&self.reference, self.generation) == (&other.reference, other.generation)
    }
}
