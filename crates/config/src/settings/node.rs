//! The Node as this machine registers it.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{
        DaemonEndpoint, Node, NodeDaemonEndpoints, NodeSpec, NodeStatus, NodeSwapStatus,
        NodeSystemInfo, Taint,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use pod_manager::Allocatable;
use podwright_host::{MachineInfo, node_ip::NodeIp};

use super::identity::Identity;
use crate::version::{KUBELET_VERSION, go_architecture};

pub(super) fn new(
    identity: Identity,
    machine: &MachineInfo,
    capacity: Allocatable,
    allocatable: Allocatable,
    port: u16,
) -> Node {
    let Identity { name, node_ip, mut taints, .. } = identity;
    let mut labels = BTreeMap::new();
    for prefix in ["kubernetes.io", "beta.kubernetes.io"] {
        labels.insert(format!("{prefix}/os"), "linux".to_owned());
        labels.insert(format!("{prefix}/arch"), go_architecture().to_owned());
    }
    // A label's value is shorter than a name may be.
    let short_name = name[..name.floor_char_boundary(63)].trim_end_matches(['-', '.']);
    labels.insert("kubernetes.io/hostname".into(), short_name.into());
    labels.extend(identity.labels);

    let mut annotations = BTreeMap::new();
    if identity.controller_attaches_volumes {
        let key = "volumes.kubernetes.io/controller-managed-attach-detach";
        annotations.insert(key.into(), "true".into());
    }
    if identity.external_cloud {
        if let NodeIp::Given(ips) = node_ip {
            let ips: Vec<_> = ips.iter().map(ToString::to_string).collect();
            annotations.insert("alpha.kubernetes.io/provided-node-ip".into(), ips.join(","));
        }
        taints.push(Taint {
            key: "node.cloudprovider.kubernetes.io/uninitialized".into(),
            value: Some("true".into()),
            effect: "NoSchedule".into(),
            time_added: None,
        });
    }

    Node {
        metadata: ObjectMeta {
            name: Some(name),
            labels: Some(labels),
            annotations: Some(annotations),
            ..Default::default()
        },
        spec: Some(NodeSpec {
            provider_id: identity.provider_id,
            taints: Some(taints),
            unschedulable: (!identity.is_schedulable).then_some(true),
            ..Default::default()
        }),
        status: Some(NodeStatus {
            capacity: Some(capacity.quantities()),
            allocatable: Some(allocatable.quantities()),
            daemon_endpoints: Some(NodeDaemonEndpoints {
                kubelet_endpoint: Some(DaemonEndpoint { port: port.into() }),
            }),
            node_info: Some(NodeSystemInfo {
                architecture: go_architecture().into(),
                boot_id: machine.boot_id.clone(),
                kernel_version: machine.kernel_version.clone(),
                kubelet_version: KUBELET_VERSION.into(),
                machine_id: machine.machine_id.clone(),
                operating_system: "linux".into(),
                os_image: machine.os_image.clone(),
                swap: (machine.swap > 0).then_some(NodeSwapStatus { capacity: Some(machine.swap) }),
                system_uuid: machine.system_uuid.clone(),
                ..Default::default()
            }),
            ..Default::default()
        }),
    }
}
