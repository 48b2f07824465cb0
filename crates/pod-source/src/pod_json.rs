//! A whole pod as text, which takes a sixth of the memory of its structs.

use k8s_openapi::api::core::v1::Pod;
use podwright_core::pod::PodExt;

/// A whole pod as one line of JSON, for programs that pass pods on. See
/// [`Handle::json`](crate::Handle::json).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodJson {
    text: Box<str>,
    /// The UID, namespace and name.
    identity: [Box<str>; 3],
}

impl PodJson {
    /// `text` is what `pod` was decoded from.
    pub(crate) fn new(text: &str, pod: &Pod) -> Self {
        Self {
            text: text.into(),
            identity: [pod.uid(), pod.namespace(), pod.name()].map(Box::from),
        }
    }

    /// An ordinary Pod object, without `managedFields`.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub(crate) fn identity(&self) -> [&str; 3] {
        self.identity.each_ref().map(|part| &**part)
    }
}

impl From<&Pod> for PodJson {
    fn from(pod: &Pod) -> Self {
        Self::new(&serde_json::to_string(pod).expect("a pod is JSON"), pod)
    }
}
