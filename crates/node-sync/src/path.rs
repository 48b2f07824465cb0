//! Where the API server serves an object.
//!
//! `kube::core::Request` would refuse some names that the server should judge, and would compile
//! its builders once more for each kind of body.

use kube::Resource;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// All objects of a kind. One that has no namespaces takes `None`.
pub(crate) fn collection<K: Resource<DynamicType = ()>>(namespace: Option<&str>) -> String {
    // kube escapes the namespace, save for one that is only dots.
    K::url_path(&(), namespace).replace("/../", "/%2E%2E/").replace("/./", "/%2E/")
}

pub(crate) fn object<K: Resource<DynamicType = ()>>(namespace: Option<&str>, name: &str) -> String {
    collection::<K>(namespace) + "/" + &escape(name)
}

/// A name as one segment of a path. The names of the offline copy's files depend on it.
pub(crate) fn escape(name: &str) -> String {
    const IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    let only_dots = name.bytes().all(|byte| byte == b'.');
    utf8_percent_encode(name, if only_dots { NON_ALPHANUMERIC } else { IN_NAMES }).collect()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Node, Pod};

    use super::*;

    #[test]
    fn a_name_stays_one_segment() {
        assert_eq!(object::<Pod>(Some("x-1"), "y.z"), "/api/v1/namespaces/x-1/pods/y.z");
        assert_eq!(object::<Node>(None, ".."), "/api/v1/nodes/%2E%2E");
        assert_eq!(object::<Node>(None, "x/y?z={}"), "/api/v1/nodes/x%2Fy%3Fz%3D%7B%7D");
        assert_eq!(collection::<Pod>(Some("..")), "/api/v1/namespaces/%2E%2E/pods");
    }
}
