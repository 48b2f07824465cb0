//! From a pod's JSON to what is cached of it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;

use crate::{PodEntry, decode, transform::Transform};

/// One is enough to refuse a pod; a few make a useful message.
const MAX_UNKNOWN_FIELDS: usize = 32;

impl PodEntry {
    /// Decodes a pod as the API source does, and so notes its unknown fields.
    ///
    /// # Errors
    /// If it is no pod. The message may quote a value.
    pub fn from_json(json: &str) -> serde_json::Result<Self> {
        Decoded::new(json, &Transform::default()).map(|pod| pod.entry())
    }
}

#[derive(PartialEq)]
pub(super) struct Decoded {
    pod: Arc<Pod>,
    unknown_fields: Vec<String>,
}

impl Decoded {
    pub(super) fn new(json: &str, transform: &Transform) -> serde_json::Result<Self> {
        let mut unknown_fields = Vec::new();
        let mut pod = decode::pod(json, &mut |path| {
            if path.starts_with("spec.") && unknown_fields.len() < MAX_UNKNOWN_FIELDS {
                unknown_fields.push(path);
            }
        })?;
        transform.apply(&mut pod);
        decode::shrink(&mut pod);
        Ok(Self { pod: Arc::new(pod), unknown_fields })
    }

    pub(super) fn entry(&self) -> PodEntry {
        PodEntry { unknown_fields: self.unknown_fields.clone(), ..self.pod.clone().into() }
    }
}
