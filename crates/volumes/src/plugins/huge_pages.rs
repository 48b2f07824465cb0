//! The emptyDir whose medium is huge pages.

use std::path::Path;

use k8s_openapi::api::core::v1::Pod;
use nix::{errno::Errno, mount::MsFlags};
use podwright_core::{huge_pages, quantity};

use crate::{error::Error, mount::mount};

const MEDIUM: &str = "HugePages";

/// Whether it is `HugePages`, or has a size as `HugePages-2Mi` does.
pub(super) fn is_medium(medium: &str) -> bool {
    medium.strip_prefix(MEDIUM).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}

/// The size of the medium's pages, which the pod must request.
pub(super) fn page_size(medium: &str, pod: &Pod) -> Result<i64, Error> {
    let mut sizes = Vec::from_iter(huge_pages::of_pod(pod).into_keys());
    if let Some((_, named)) = medium.split_once('-') {
        sizes.retain(|size| quantity::value(named) == Ok(*size));
    }
    let why = match sizes[..] {
        [size] => return Ok(size),
        [] => "the pod requests no huge pages of its size",
        _ => "the pod requests several sizes; name one, as in HugePages-2Mi",
    };
    Err(Error::Invalid(format!("medium {medium:?} cannot be used: {why}")))
}

/// The pod's cgroup bounds it, so it has no size of its own.
pub(super) fn mount_hugetlbfs(dir: &Path, page_size: i64) -> Result<(), Errno> {
    mount("nodev", dir, "hugetlbfs", MsFlags::empty(), &format!("pagesize={page_size},mode=0777"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_size_is_the_one_that_the_pod_requests() {
        let (small, large) = (("hugepages-2Mi", "4Mi"), ("hugepages-1Gi", "1Gi"));
        for (medium, requests, expected) in [
            ("HugePages", &[small][..], Some(2 << 20)),
            ("HugePages-1Gi", &[small, large], Some(1 << 30)),
            ("HugePages", &[small, large], None),
            ("HugePages-1Gi", &[small], None),
            ("HugePages-,size=1", &[small], None),
            ("HugePages", &[], None),
        ] {
            let requests = serde_json::Value::from_iter(requests.iter().copied());
            let containers = json!([{"name": "c", "resources": {"requests": requests}}]);
            let pod = serde_json::from_value(json!({"spec": {"containers": containers}})).unwrap();
            assert!(is_medium(medium));
            assert_eq!(page_size(medium, &pod).ok(), expected, "{medium} {requests}");
        }
    }
}
