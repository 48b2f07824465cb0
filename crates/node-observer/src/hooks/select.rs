//! Which objects a binding is about.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

/// The selectors of a binding. An empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Selection {
    pub(super) names: Vec<String>,
    pub(super) labels: Selector,
    pub(super) fields: Vec<FieldTest>,
    pub(super) namespaces: Vec<String>,
    /// Applied last, by the queues, since a namespace can come to match without its objects changing.
    pub(super) namespace_labels: Option<Selector>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct FieldTest {
    pub(super) field: String,
    pub(super) equals: bool,
    pub(super) value: String,
}

impl Selection {
    /// What the API server would decide. For other kinds, it does.
    pub(super) fn has_pod(&self, pod: &Pod) -> bool {
        let allows = |names: &[String], name: &Option<String>| {
            names.is_empty() || name.as_ref().is_some_and(|name| names.contains(name))
        };
        allows(&self.names, &pod.metadata.name)
            && allows(&self.namespaces, &pod.metadata.namespace)
            && self.labels.matches(pod.labels())
            && self.fields.iter().all(|test| {
                (pod_field(pod, &test.field) == Some(test.value.as_str())) == test.equals
            })
    }

    /// The field tests, as the API server reads them.
    pub(super) fn field_selector(&self) -> String {
        let tests = self.fields.iter().map(|FieldTest { field, equals, value }| {
            let value = value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
            format!("{field}{}{value}", if *equals { "=" } else { "!=" })
        });
        tests.collect::<Vec<_>>().join(",")
    }
}

/// `None` for a field that pods cannot be selected by.
pub(super) fn pod_field<'a>(pod: &'a Pod, field: &str) -> Option<&'a str> {
    let (spec, status) = (podwright_core::pod::PodExt::spec(pod), pod.status.as_ref());
    let value = match field {
        "metadata.name" => pod.metadata.name.as_deref(),
        "metadata.namespace" => pod.metadata.namespace.as_deref(),
        "spec.nodeName" => spec.node_name.as_deref(),
        "spec.restartPolicy" => spec.restart_policy.as_deref(),
        "spec.schedulerName" => spec.scheduler_name.as_deref(),
        "spec.serviceAccountName" => spec.service_account_name.as_deref(),
        "spec.hostNetwork" => Some(if spec.host_network == Some(true) { "true" } else { "false" }),
        "status.phase" => status.and_then(|it| it.phase.as_deref()),
        "status.podIP" => status.and_then(|it| it.pod_ip.as_deref()),
        "status.nominatedNodeName" => status.and_then(|it| it.nominated_node_name.as_deref()),
        _ => return None,
    };
    Some(value.unwrap_or_default())
}
