//! Short ways into `k8s_openapi`'s deeply optional types.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};

/// A pod's fields, with an absent one read as empty.
pub trait PodExt {
    /// Its UID.
    fn uid(&self) -> &str;
    /// Its name.
    fn name(&self) -> &str;
    /// Its namespace.
    fn namespace(&self) -> &str;
    /// Its spec.
    fn spec(&self) -> &PodSpec;

    /// Its init containers, sidecars included.
    fn init_containers(&self) -> &[Container] {
        items(&self.spec().init_containers)
    }

    /// The init containers, then the regular ones.
    fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers().iter().chain(&self.spec().containers)
    }

    /// Whether it shares the node's network namespace.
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
pub fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy.as_deref() == Some("Always")
}

/// An optional list, with an absent one read as empty.
pub fn items<T>(list: &Option<Vec<T>>) -> &[T] {
    list.as_deref().unwrap_or_default()
}

/// An optional string, with an absent one read as empty.
pub fn text(string: &Option<String>) -> &str {
    string.as_deref().unwrap_or_default()
}

/// The lowest priority of the classes that are critical to a cluster.
pub const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// No API server has turned a static pod's class into a number, but two classes are built in.
pub fn priority(pod: &Pod) -> i32 {
    pod.spec().priority.unwrap_or(match text(&pod.spec().priority_class_name) {
        "system-node-critical" => CRITICAL_PRIORITY + 1000,
        "system-cluster-critical" => CRITICAL_PRIORITY,
        _ => 0,
    })
}
