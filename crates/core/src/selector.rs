//! Node selectors, as pods and persistent volumes have them.

use std::cmp::Ordering;

use k8s_openapi::api::core::v1::{Node, NodeSelectorRequirement, NodeSelectorTerm};

use crate::pod::items;

/// The value of one of a node's labels.
pub fn label<'a>(node: &'a Node, key: &str) -> Option<&'a String> {
    node.metadata.labels.as_ref()?.get(key)
}

/// Whether a node meets all requirements of a term.
pub fn term_matches(term: &NodeSelectorTerm, node: &Node) -> bool {
    let (labels, fields) = (items(&term.match_expressions), items(&term.match_fields));
    let field = |key: &str| node.metadata.name.as_ref().filter(|_| key == "metadata.name");
    // An empty term matches no node.
    !(labels.is_empty() && fields.is_empty())
        && labels.iter().all(|requirement| meets(requirement, label(node, &requirement.key)))
        && fields.iter().all(|requirement| meets(requirement, field(&requirement.key)))
}

fn meets(requirement: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = items(&requirement.values);
    match (requirement.operator.as_str(), value, values) {
        ("In", Some(value), _) => values.contains(value),
        ("NotIn", Some(value), _) => !values.contains(value),
        ("Exists", Some(_), _) | ("NotIn" | "DoesNotExist", None, _) => true,
        (operator, Some(value), [bound]) => compares(operator, value, bound),
        _ => false,
    }
}

/// Applies `Gt` or `Lt` to two integers. Anything else is false.
pub fn compares(operator: &str, value: &str, bound: &str) -> bool {
    let (Ok(value), Ok(bound)) = (value.parse::<i64>(), bound.parse::<i64>()) else { return false };
    matches!((operator, value.cmp(&bound)), ("Gt", Ordering::Greater) | ("Lt", Ordering::Less))
}
