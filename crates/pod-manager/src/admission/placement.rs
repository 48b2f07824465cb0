//! Whether this is a node that the pod agrees to run on, and the other way round.

use k8s_openapi::api::core::v1::{Node, Pod, Taint, Toleration};
use podwright_core::{
    pod::{PodExt, items, text},
    selector::{compares, label, term_matches},
};
use podwright_resources::Rejection;

const OS: &str = "linux";

pub(super) fn check_os(pod: &Pod) -> Result<(), Rejection> {
    let label = pod.metadata.labels.as_ref().and_then(|labels| labels.get("kubernetes.io/os"));
    if label.is_some_and(|os| os != OS) {
        return Err(Rejection::new(
            "PodOSSelectorNodeLabelDoesNotMatch",
            "Failed to admit pod as the `kubernetes.io/os` label doesn't match node label",
        ));
    }
    if pod.spec().os.as_ref().is_some_and(|os| os.name != OS) {
        let message = "Failed to admit pod as the OS field doesn't match node OS";
        return Err(Rejection::new("PodOSNotSupported", message));
    }
    Ok(())
}

pub(super) fn check_affinity(pod: &Pod, node: &Node) -> Result<(), Rejection> {
    let spec = pod.spec();
    let mut selector = spec.node_selector.iter().flatten();
    let affinity = spec.affinity.as_ref().and_then(|it| it.node_affinity.as_ref());
    let required =
        affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
    let required = required.map(|it| &it.node_selector_terms);
    if selector.all(|(key, value)| label(node, key) == Some(value))
        && required.is_none_or(|terms| terms.iter().any(|term| term_matches(term, node)))
    {
        return Ok(());
    }
    Err(Rejection::predicate("NodeAffinity", "node(s) didn't match Pod's node affinity/selector"))
}

pub(super) fn check_taints(pod: &Pod, node: &Node) -> Result<(), Rejection> {
    let tolerations = items(&pod.spec().tolerations);
    let taints = node.spec.iter().flat_map(|spec| items(&spec.taints));
    let mut evicting = taints.filter(|taint| taint.effect == "NoExecute");
    if evicting.all(|taint| tolerations.iter().any(|toleration| tolerates(toleration, taint))) {
        return Ok(());
    }
    Err(Rejection::predicate("TaintToleration", "node(s) had taints that the pod didn't tolerate"))
}

pub(super) fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let covers = |pattern: &Option<String>, value: &str| ["", value].contains(&text(pattern));
    covers(&toleration.effect, &taint.effect)
        && covers(&toleration.key, &taint.key)
        && match text(&toleration.operator) {
            "" | "Equal" => text(&toleration.value) == text(&taint.value),
            "Exists" => true,
            operator => compares(operator, text(&taint.value), text(&toleration.value)),
        }
}
