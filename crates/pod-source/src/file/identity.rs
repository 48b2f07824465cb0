//! Makes a manifest's pod one node's static pod.

use std::time::SystemTime;

use k8s_openapi::{
    api::core::v1::{Pod, PodStatus, Toleration},
    jiff::Timestamp,
};
use serde_json::Value;

use super::fields::{self, QUANTITIES};
use crate::Source;

/// The switches that are off unless set.
const SWITCHES: [&str; 7] =
    ["hostNetwork", "hostPID", "hostIPC", "readOnly", "stdin", "stdinOnce", "tty"];

/// The fields for which `0`, `""` or `false` is the same as no value. They go by their place, since
/// other zeros have a meaning: a label's, `runAsUser`'s, or a container's `runAsNonRoot`.
const ZERO_IS_UNSET: [&str; 16] = [
    "spec.hostname|subdomain|setHostnameAsFQDN|shareProcessNamespace",
    "spec.serviceAccountName|serviceAccount|priorityClassName|priority",
    "spec.securityContext.runAsNonRoot",
    "spec.securityContext.seLinuxOptions.*",
    "spec.tolerations.key|operator|value|effect",
    "spec.volumes.emptyDir.medium",
    "spec.CONTAINER.workingDir",
    "spec.CONTAINER.env.value",
    "spec.CONTAINER.env.valueFrom.resourceFieldRef.containerName",
    "spec.CONTAINER.ports.name|hostIP|hostPort",
    "spec.CONTAINER.volumeMounts.subPath|subPathExpr",
    "spec.CONTAINER.securityContext.privileged|readOnlyRootFilesystem",
    "spec.CONTAINER.securityContext.seLinuxOptions.*",
    "spec.CONTAINER.PROBE.initialDelaySeconds",
    "spec.CONTAINER.PROBE.httpGet|tcpSocket|grpc.host|service",
    "spec.CONTAINER.lifecycle.*.httpGet|tcpSocket.host",
];

/// The defaults that the API server does not fill in.
const IMPLIED: [(&str, &str); 10] = [
    ("spec.preemptionPolicy", "PreemptLowerPriority"),
    ("spec.securityContext.fsGroupChangePolicy", "Always"),
    ("spec.securityContext.supplementalGroupsPolicy", "Merge"),
    ("spec.tolerations.operator", "Equal"),
    ("spec.volumes.downwardAPI.items.resourceFieldRef.divisor", "0"),
    ("spec.volumes.projected.sources.downwardAPI.items.resourceFieldRef.divisor", "0"),
    ("spec.CONTAINER.env.valueFrom.resourceFieldRef.divisor", "0"),
    ("spec.CONTAINER.volumeMounts.mountPropagation", "None"),
    ("spec.CONTAINER.volumeMounts.recursiveReadOnly", "Disabled"),
    ("spec.CONTAINER.securityContext.procMount", "Default"),
];

/// Follows from what the pod means, and must be the same in every release. It is therefore taken
/// from the manifest's own values, and not from a type that gains fields.
pub(super) fn uid(mut pod: Value, node: &str, source: Source) -> String {
    for quantity in QUANTITIES {
        fields::each(&mut pod, quantity, &mut |_, value| *value = fields::millis(value).into());
    }
    for field in ZERO_IS_UNSET {
        unset_if(&mut pod, field, &|value| *value == 0 || *value == "" || *value == false);
    }
    for (field, default) in IMPLIED {
        unset_if(&mut pod, field, &|value| *value == default);
    }
    unset_if(&mut pod, "spec.hostUsers", &|value| *value == true);
    fields::prune(&mut pod, &|name, value| match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        value => *value == false && SWITCHES.contains(&name),
    });
    pod.sort_all_objects();
    // No two sources may have one UID. The URL is left out, as Talos serves on a new port each time.
    let of_url = if source == Source::Http { "\nhttp" } else { "" };
    format!("{:032x}", digest(format!("{node}\n{pod}{of_url}").as_bytes()))
}

fn unset_if(pod: &mut Value, pattern: &str, is_default: &dyn Fn(&Value) -> bool) {
    fields::each(pod, pattern, &mut |_, value| {
        if is_default(value) {
            *value = Value::Null;
        }
    });
}

/// FNV-1a. Whoever can write a manifest owns the node, so only accidents need to be ruled out.
pub(super) fn digest(bytes: &[u8]) -> u128 {
    const BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
    const PRIME: u128 = (1 << 88) + 0x13b;
    bytes.iter().fold(BASIS, |hash, byte| (hash ^ u128::from(*byte)).wrapping_mul(PRIME))
}

pub(super) fn set_uid(pod: &mut Pod, uid: String) {
    let annotations = pod.metadata.annotations.get_or_insert_default();
    annotations.insert("kubernetes.io/config.hash".into(), uid.clone());
    pod.metadata.uid = Some(uid);
}

/// Adds what the kubelet adds.
pub(super) fn bind(pod: &mut Pod, uid: String, node: &str, source: Source) {
    let seen = Timestamp::try_from(SystemTime::now()).unwrap_or_default();
    let annotations = pod.metadata.annotations.get_or_insert_default();
    annotations.insert("kubernetes.io/config.seen".into(), format!("{seen:.9}"));
    annotations.insert("kubernetes.io/config.source".into(), source.as_str().into());
    set_uid(pod, uid);
    pod.metadata.name.get_or_insert_default().push_str(&format!("-{node}"));
    pod.status = Some(PodStatus { phase: Some("Pending".into()), ..PodStatus::default() });

    let spec = pod.spec.get_or_insert_default();
    spec.node_name = Some(node.into());
    if source != Source::File {
        return;
    }
    // No taint evicts the pod of a file.
    let any_eviction = Toleration {
        operator: Some("Exists".into()),
        effect: Some("NoExecute".into()),
        ..Toleration::default()
    };
    let tolerations = spec.tolerations.get_or_insert_default();
    if !tolerations.contains(&any_eviction) {
        tolerations.push(any_eviction);
    }
}
