//! The sizes of huge pages, in bytes, and their names.
//!
//! ```
//! use podwright_core::huge_pages;
//!
//! assert_eq!(huge_pages::page_size("hugepages-2Mi"), Some(2 << 20));
//! assert_eq!(huge_pages::page_size("memory"), None);
//! assert_eq!(huge_pages::resource_name(1 << 30), "hugepages-1Gi");
//! assert_eq!(huge_pages::cgroup_name(64 << 10), "64KB");
//! ```

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, Pod};

use crate::{
    quantity,
    resources::{self, ResourceList},
};

/// Bytes of memory, by the size of its pages.
pub type HugePages = BTreeMap<i64, i64>;

/// The size of the pages that a resource counts, if it is one of huge pages.
pub fn page_size(resource: &str) -> Option<i64> {
    quantity::value(resource.strip_prefix("hugepages-")?).ok().filter(|size| *size > 0)
}

/// The resource that counts pages of this size.
pub fn resource_name(page_size: i64) -> String {
    format!("hugepages-{}i", scaled(page_size))
}

/// The size as the `hugetlb` controller spells it.
pub fn cgroup_name(page_size: i64) -> String {
    format!("{}B", scaled(page_size))
}

fn scaled(page_size: i64) -> String {
    let larger = [(30, 'G'), (20, 'M')].into_iter().find(|(bits, _)| page_size % (1 << bits) == 0);
    let (bits, unit) = larger.unwrap_or((10, 'K'));
    format!("{}{unit}", page_size >> bits)
}

/// What the pod requests, with its overhead. Huge pages cannot be overcommitted, so that is also
/// its limit.
pub fn of_pod(pod: &Pod) -> HugePages {
    let requests = resources::peak_requests(pod).into_iter();
    requests.filter_map(|(name, bytes)| Some((page_size(&name)?, bytes.try_into().ok()?))).collect()
}

/// What a container may use. For a size that it does not name, that is the pod's own limit.
pub fn of_container(pod: &Pod, container: &Container) -> HugePages {
    let lists = [resources::pod_limits(pod), resources::limits(container)];
    lists.into_iter().flatten().flat_map(listed).collect()
}

fn listed(list: &ResourceList) -> impl Iterator<Item = (i64, i64)> {
    list.iter().filter_map(|(name, it)| Some((page_size(name)?, quantity::value(&it.0).ok()?)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pod::PodExt;

    #[test]
    fn a_container_has_the_pods_pages_unless_it_names_its_own() {
        let own = json!({"hugepages-2Mi": "4Mi"});
        let pod: Pod = serde_json::from_value(json!({"spec": {
            "resources": {"limits": {"hugepages-2Mi": "8Mi", "hugepages-1Gi": "1Gi"}},
            "overhead": {"hugepages-2Mi": "2Mi"},
            "containers": [{"name": "a", "resources": {"limits": own, "requests": own}}],
        }}))
        .unwrap();
        let with_small = |bytes| HugePages::from([(2 << 20, bytes), (1 << 30, 1 << 30)]);
        assert_eq!(of_pod(&pod), with_small(10 << 20));
        assert_eq!(of_container(&pod, &pod.spec().containers[0]), with_small(4 << 20));
    }
}
