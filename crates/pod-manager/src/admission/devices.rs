//! On a node that runs no device plugins, tells a device from an extended resource that is only counted.

use std::{collections::BTreeSet, io, path::Path};

use k8s_openapi::api::core::v1::{Node, Pod};
use podwright_core::pod::PodExt;
use podwright_resources::{NodeResources, devices::Devices};

use crate::runtime::Refusal;

const USUAL_ROOT: &str = "/var/lib/kubelet";

/// The extended resources that a pod asks for. Each has a limit, which equals its request.
pub(crate) fn extended_resources(pod: &Pod) -> impl Iterator<Item = &String> {
    let limits =
        pod.all_containers().filter_map(|container| container.resources.as_ref()?.limits.as_ref());
    limits
        .flatten()
        .filter(|(name, amount)| name.contains('/') && amount.0 != "0")
        .map(|(name, _)| name)
        .filter(|name| !podwright_resources::claims::is_met_by_claim(pod, name))
}

/// Blocks. The resources that device plugins have given an agent on this node, which its Node may still list.
pub(crate) fn plugin_resources(root_dir: &Path) -> io::Result<BTreeSet<String>> {
    let in_checkpoint = |root: &Path| Devices::resources_in(&root.join("device-plugins"));
    let mut resources = in_checkpoint(root_dir)?;
    // An agent with plugins has used this root folder, and kept them in the usual one all the same.
    if root_dir != Path::new(USUAL_ROOT) && root_dir.join("pod-resources").exists() {
        resources.extend(in_checkpoint(Path::new(USUAL_ROOT))?);
    }
    Ok(resources)
}

/// With no `node`, the pod has been admitted before, and keeps what the Node has ceased to list.
pub(crate) fn refusal(
    pod: &Pod,
    node: Option<&Node>,
    own: &NodeResources,
    plugin_resources: &BTreeSet<String>,
) -> Option<Refusal> {
    if own.devices.is_some() {
        return None;
    }
    let listed = node.map(|node| node.status.as_ref().and_then(|it| it.allocatable.as_ref()));
    let is_only_counted = |name: &String| {
        listed.is_none_or(|it| it.is_some_and(|it| it.contains_key(name)))
            && !plugin_resources.contains(name)
    };
    let device = extended_resources(pod)
        .find(|name| !own.extended.contains_key(*name) && !is_only_counted(name))?;
    Some(Refusal::new(format!("resources.limits[{device:?}]"), "this node runs no device plugins"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_cluster::test_pod;

    #[test]
    fn only_a_listed_resource_of_no_plugin_passes() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("device-plugins")).unwrap();
        let checkpoint = json!({"Data": {"RegisteredDevices": {"example.com/gpu": ["0"]}}});
        std::fs::write(
            root.path().join("device-plugins/kubelet_internal_checkpoint"),
            checkpoint.to_string(),
        )
        .unwrap();
        let plugins = plugin_resources(root.path()).unwrap();
        let node =
            json!({"status": {"allocatable": {"example.com/gpu": "1", "example.com/seat": "1"}}});
        let node = serde_json::from_value(node).unwrap();

        let is_refused = |resource: &str| {
            let pod = test_pod(
                json!({"containers": [{"name": "app", "resources": {"limits": {resource: "1"}}}]}),
            );
            refusal(&pod, Some(&node), &NodeResources::default(), &plugins).is_some()
        };
        assert_eq!(
            ["cpu", "example.com/seat", "example.com/gpu", "example.com/other"].map(is_refused),
            [false, false, true, true]
        );
    }
}
