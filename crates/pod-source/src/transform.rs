//! The application's trimming of each pod.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use podwright_core::pod::PodExt;

type Trim = dyn Fn(&mut Pod) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Transform(Option<Arc<Trim>>);

impl Transform {
    pub(crate) fn new(trim: Arc<Trim>) -> Self {
        Self(Some(trim))
    }

    #[cfg(any(feature = "api", feature = "file"))]
    pub(crate) fn is_set(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn apply(&self, pod: &mut Pod) {
        let Some(trim) = &self.0 else { return };
        let meta = &pod.metadata;
        let kept = (
            meta.uid.clone(),
            meta.namespace.clone(),
            meta.name.clone(),
            meta.deletion_timestamp.clone(),
        );
        let on_host_network = pod.uses_host_network();
        trim(pod);
        // Without it, the node's IP would pass for the pod's own.
        if on_host_network {
            pod.spec.get_or_insert_default().host_network = Some(true);
        }
        let meta = &mut pod.metadata;
        (meta.uid, meta.namespace, meta.name, meta.deletion_timestamp) = kept;
    }
}
