//! Which objects to watch, and the URLs that ask for them.

use std::fmt::Write;

use kube::core::ApiResource;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');

/// Which objects of a resource to watch. The server does the filtering.
///
/// ```
/// let query = resource_watch::Query::all().field("spec.nodeName", "node-1").labels("tier in (web)");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Query {
    namespace: String,
    fields: String,
    labels: String,
    page_size: u32,
    streaming: bool,
}

impl Query {
    /// Every object, in every namespace.
    pub fn all() -> Self {
        let (namespace, fields, labels) = Default::default();
        Self { namespace, fields, labels, page_size: 500, streaming: true }
    }

    /// Only this namespace. As everywhere in Kubernetes, the empty name means all of them.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = namespace.into();
        self
    }

    /// Only the object with this name, which is how a node may watch a ConfigMap or a Secret.
    pub fn name(self, name: &str) -> Self {
        self.field("metadata.name", name)
    }

    /// Only objects whose `field` is `value`. The value is escaped, so it can hold any text.
    pub fn field(mut self, field: &str, value: &str) -> Self {
        let value = value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        and(&mut self.fields, &format!("{field}={value}"));
        self
    }

    /// Only objects that also match a field selector, such as `status.phase!=Failed`.
    pub fn fields(mut self, selector: &str) -> Self {
        and(&mut self.fields, selector.trim());
        self
    }

    /// Only objects that also match a label selector, written as for `kubectl -l`.
    pub fn labels(mut self, selector: &str) -> Self {
        and(&mut self.labels, selector.trim());
        self
    }

    /// How many objects a page of a list holds; 500 by default. It is halved if a page is too large.
    pub fn page_size(mut self, objects: u32) -> Self {
        self.page_size = objects.max(1);
        self
    }

    /// Whether to try a streaming list before a paged one; on by default.
    pub fn streaming(mut self, streaming: bool) -> Self {
        self.streaming = streaming;
        self
    }
}

fn and(selector: &mut String, more: &str) {
    if !selector.is_empty() && !more.is_empty() {
        selector.push(',');
    }
    selector.push_str(more);
}

/// A [`Query`] bound to a resource.
pub(crate) struct Target {
    /// The path and the selectors, ready for more parameters.
    prefix: String,
    /// For people: `pods in namespace web (spec.nodeName=a)`.
    pub(crate) description: String,
    /// As RBAC names it.
    pub(crate) resource: String,
    pub(crate) streaming: bool,
    pub(crate) page_size: u32,
}

impl Target {
    pub(crate) fn new(api: &ApiResource, query: &Query) -> Self {
        let (root, resource) = match api.group.as_str() {
            "" => ("api", api.plural.clone()),
            group => ("apis", format!("{}.{group}", api.plural)),
        };
        let mut prefix = format!("/{root}/{}/", api.api_version);
        let mut description = resource.clone();
        if !query.namespace.is_empty() {
            let _ = write!(prefix, "namespaces/{}/", encode(&query.namespace));
            let _ = write!(description, " in namespace {}", query.namespace.escape_debug());
        }
        let _ = write!(prefix, "{}?", encode(&api.plural));
        for (key, selector) in [("fieldSelector", &query.fields), ("labelSelector", &query.labels)]
        {
            if !selector.is_empty() {
                let _ = write!(prefix, "{key}={}&", encode(selector));
                let _ = write!(description, " ({})", selector.escape_debug());
            }
        }
        Self {
            prefix,
            description,
            resource,
            streaming: query.streaming,
            page_size: query.page_size,
        }
    }

    /// A list names no `resourceVersion`. That makes it a consistent read, which a lagging
    /// server cannot answer with older data.
    pub(crate) fn page(&self, limit: u32, token: &str) -> String {
        match token {
            "" => format!("{}limit={limit}", self.prefix),
            token => format!("{}&continue={}", self.page(limit, ""), encode(token)),
        }
    }

    /// A watch from a version or, with none, a streaming list, which is a consistent read too.
    pub(crate) fn watch(&self, from: Option<&str>, timeout_seconds: u64) -> String {
        let start = match from {
            Some(version) => format!("resourceVersion={}", encode(version)),
            None => "sendInitialEvents=true&resourceVersionMatch=NotOlderThan".into(),
        };
        let prefix = &self.prefix;
        format!(
            "{prefix}watch=true&allowWatchBookmarks=true&timeoutSeconds={timeout_seconds}&{start}"
        )
    }
}

pub(crate) fn encode(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};

    use super::*;

    #[test]
    fn names_stay_text_in_the_path_and_the_selector() {
        let query = Query::all().namespace("../x?").name("a,b=c&d");
        assert_eq!(
            Target::new(&ApiResource::erase::<Secret>(&()), &query).page(1, ""),
            "/api/v1/namespaces/%2E%2E%2Fx%3F/secrets?\
             fieldSelector=metadata%2Ename%3Da%5C%2Cb%5C%3Dc%26d&limit=1"
        );
    }

    #[test]
    fn a_value_keeps_its_spaces() {
        assert_eq!(Query::all().name("db ").fields(" a=b ").fields, "metadata.name=db ,a=b");
    }

    #[test]
    fn selectors_add_up_and_groups_have_their_own_root() {
        let query = Query::all().labels("a").labels(" ").labels("b").page_size(7);
        let target = Target::new(&ApiResource::erase::<Deployment>(&()), &query);
        assert_eq!(
            target.page(target.page_size, "t="),
            "/apis/apps/v1/deployments?labelSelector=a%2Cb&limit=7&continue=t%3D"
        );
        assert_eq!(target.description, "deployments.apps (a,b)");
    }
}
