//! Which pods a command is about.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use kube::core::{Selector, SelectorExt};
use serde_json::Value;

use super::{full_name, selector, text};

#[derive(Default, clap::Args)]
pub(super) struct Selection {
    /// Only this namespace [default: all]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// All namespaces, whatever --namespace says
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only pods with such labels, as in 'app=web,tier in (a,b),!canary'
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = selector::parse)]
    selector: Option<Selector>,
}

impl Selection {
    /// In order of namespace and name, or in that of `names`, each of which must be found.
    pub(super) fn choose<'a>(&self, pods: &'a [Value], names: &[String]) -> Result<Vec<&'a Value>> {
        let mut pods = Vec::from_iter(pods.iter().filter(|pod| self.takes(pod, &[])));
        pods.sort_by_key(|pod| full_name(pod));
        if names.is_empty() {
            return Ok(pods);
        }
        let mut chosen = Vec::new();
        for name in names.iter().map(|name| bare(name)) {
            let has_it = pods.iter().any(|pod| full_name(pod).1 == name);
            let is_meant = |pod: &&&Value| match has_it {
                true => full_name(pod).1 == name,
                false => name_in_manifest(pod) == Some(name),
            };
            let before = chosen.len();
            chosen.extend(pods.iter().filter(is_meant));
            ensure!(chosen.len() > before, "there is no pod {name:?}; `podwright pods` lists them");
        }
        Ok(chosen)
    }

    /// For a watch, in which a pod of one of the `names` may yet come.
    pub(super) fn takes(&self, pod: &Value, names: &[String]) -> bool {
        let (namespace, name) = full_name(pod);
        let is_named = |wanted| name == wanted || name_in_manifest(pod) == Some(wanted);
        let labels = pod["metadata"]["labels"].as_object().into_iter().flatten();
        let labels = BTreeMap::from_iter(labels.map(|(key, it)| (key.clone(), text(it).into())));
        (self.all_namespaces || self.namespace.as_ref().is_none_or(|it| it == namespace))
            && self.selector.as_ref().is_none_or(|selector| selector.matches(&labels))
            && (names.is_empty() || names.iter().map(|name| bare(name)).any(is_named))
    }
}

pub(super) const KIND: [&str; 3] = ["pod", "pods", "po"];

fn bare(name: &str) -> &str {
    name.split_once('/').filter(|(kind, _)| KIND.contains(kind)).map_or(name, |(_, name)| name)
}

/// A static pod's name ends with the node's.
fn name_in_manifest(pod: &Value) -> Option<&str> {
    full_name(pod).1.strip_suffix(text(&pod["spec"]["nodeName"]))?.strip_suffix('-')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_found_by_its_whole_name_before_its_name_in_a_manifest() {
        let pods = [("b", "web-n"), ("a", "web-n"), ("a", "db-n"), ("b", "db")].map(|(namespace, name)| {
            json!({"metadata": {"namespace": namespace, "name": name}, "spec": {"nodeName": "n"}})
        });
        let find = |namespace: Option<&str>, name: &str| {
            let selection =
                Selection { namespace: namespace.map(Into::into), ..Default::default() };
            let found = selection.choose(&pods, &[name.into()]);
            found.map(|pods| Vec::from_iter(pods.into_iter().map(full_name)))
        };
        assert_eq!(find(None, "db").unwrap(), [("b", "db")]);
        assert_eq!(find(Some("b"), "pod/web").unwrap(), [("b", "web-n")]);
        assert_eq!(find(None, "web").unwrap(), [("a", "web-n"), ("b", "web-n")]);
        assert!(find(None, "we").is_err() && find(None, "deployment/web").is_err());
    }
}
