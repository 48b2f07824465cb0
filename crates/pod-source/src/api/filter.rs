//! Which of the API server's pods to take.

use podwright_core::names;
use resource_watch::Query;

use crate::ConfigError;

/// Which of the API server's pods to take: those bound to one node, narrowed down at will.
///
/// ```
/// let filter = pod_source::PodFilter::node("node-1").labels("app=web").namespace_labels("team in (a, b)");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct PodFilter {
    node: String,
    namespace: String,
    fields: String,
    labels: String,
    pub(super) namespace_labels: String,
}

impl PodFilter {
    /// The pods whose `spec.nodeName` is `name`, in all namespaces.
    pub fn node(name: impl Into<String>) -> Self {
        let (namespace, fields, labels, namespace_labels) = Default::default();
        Self { node: name.into(), namespace, fields, labels, namespace_labels }
    }

    /// Only in this namespace. The empty name means all of them.
    pub fn namespace(mut self, name: impl Into<String>) -> Self {
        self.namespace = name.into();
        self
    }

    /// Only pods that also match a label selector, written as for `kubectl -l`.
    pub fn labels(mut self, selector: impl Into<String>) -> Self {
        and(&mut self.labels, &selector.into());
        self
    }

    /// Only pods that also match a field selector, written as for `kubectl --field-selector`, such
    /// as `status.phase!=Succeeded`. A pod that stops matching gives a REMOVE.
    pub fn fields(mut self, selector: impl Into<String>) -> Self {
        and(&mut self.fields, &selector.into());
        self
    }

    /// Only in namespaces that also match a label selector. A namespace that begins to match
    /// gives ADDs for its pods, and one that stops gives REMOVEs.
    ///
    /// This needs `list` and `watch` on `namespaces`, which a node's own credentials lack.
    pub fn namespace_labels(mut self, selector: impl Into<String>) -> Self {
        and(&mut self.namespace_labels, &selector.into());
        self
    }

    /// Whether a pod can stop matching and still exist.
    pub(super) fn has_selector(&self) -> bool {
        !(self.labels.is_empty() && self.fields.is_empty())
    }

    pub(super) fn query(&self) -> Result<Query, ConfigError> {
        crate::error::check_node_name(&self.node)?;
        if !(self.namespace.is_empty() || names::is_dns_label(&self.namespace)) {
            return Err(ConfigError::InvalidName { of: "namespace", name: self.namespace.clone() });
        }
        Ok(Query::all()
            .namespace(&self.namespace)
            .field("spec.nodeName", &self.node)
            .fields(&self.fields)
            .labels(&self.labels))
    }
}

fn and(selector: &mut String, more: &str) {
    let parts = [selector.as_str(), more.trim()];
    *selector = parts.join(if parts.contains(&"") { "" } else { "," });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_add_up() {
        let filter = PodFilter::node("n").labels("a").labels(" ").labels("b");
        let filter = filter.namespace_labels("c").namespace_labels("d");
        assert_eq!([filter.labels, filter.namespace_labels], ["a,b", "c,d"]);
    }

    #[test]
    fn names_that_can_match_nothing_or_too_much_are_refused() {
        for empty in ["", " "] {
            assert_eq!(PodFilter::node(empty).query().unwrap_err(), ConfigError::EmptyNodeName);
        }
        for bad in ["Node", "a,b=c", "a\n", "-a", "a..b", "..", &"a".repeat(254)] {
            assert!(PodFilter::node(bad).query().is_err(), "{bad}");
            assert!(PodFilter::node("a").namespace(bad).query().is_err(), "{bad}");
        }
        assert!(
            PodFilter::node("ip-10-0-0-1.ec2.internal").namespace("kube-system").query().is_ok()
        );
    }
}
