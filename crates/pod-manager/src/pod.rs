//! Short ways into `k8s_openapi`'s deeply optional types.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};

pub(crate) trait PodExt {
    fn uid(&self) -> &str;
    fn name(&self) -> &str;
    fn namespace(&self) -> &str;
    fn spec(&self) -> &PodSpec;

    fn init_containers(&self) -> &[Container] {
        items(&self.spec().init_containers)
    }

    /// The init containers, then the regular ones.
    fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers().iter().chain(&self.spec().containers)
    }

    fn uses_host_network(&self) -> bool {
        self.spec().host_network == Some(true)
    }

    /// `NAME_NAMESPACE(UID)`, as the kubelet's messages name a pod.
    fn describe(&self) -> String {
        format!("{}_{}({})", self.name(), self.namespace(), self.uid())
    }
}

impl PodExt for Pod {
    fn uid(&self) -> &str {
        text(&self.metadata.uid)
    }

    fn name(&self) -> &str {
        text(&self.metadata.name)
    }

    fn namespace(&self) -> &str {
        text(&self.metadata.namespace)
    }

    fn spec(&self) -> &PodSpec {
        static EMPTY: LazyLock<PodSpec> = LazyLock::new(PodSpec::default);
        self.spec.as_ref().unwrap_or(&EMPTY)
    }
}

/// Whether an init container keeps running beside the regular ones.
pub(crate) fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy.as_deref() == Some("Always")
}

/// An optional list, with an absent one read as empty.
pub(crate) fn items<T>(list: &Option<Vec<T>>) -> &[T] {
    list.as_deref().unwrap_or_default()
}

/// An optional string, with an absent one read as empty.
pub(crate) fn text(string: &Option<String>) -> &str {
    string.as_deref().unwrap_or_default()
}

/// A pod for tests, from the JSON of its spec.
#[cfg(test)]
pub(crate) fn test_pod(spec: serde_json::Value) -> Pod {
    let metadata = serde_json::json!({"name": "web", "namespace": "default", "uid": "uid-1"});
    serde_json::from_value(serde_json::json!({"metadata": metadata, "spec": spec})).unwrap()
}
