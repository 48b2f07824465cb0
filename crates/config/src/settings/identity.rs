//! The node's name, addresses, labels and taints.

use std::{collections::BTreeMap, net::IpAddr};

use k8s_openapi::api::core::v1::Taint;
use podwright_core::names;
use podwright_host::{MachineInfo, node_ip::NodeIp};
use serde_json::Value;

use super::keys::Keys;
use crate::flags::{Flags, RuntimeKind};

#[derive(Debug)]
pub(super) struct Identity {
    pub(super) name: String,
    pub(super) node_ip: NodeIp,
    /// A guess at them could differ from what a cloud controller will say.
    pub(super) publishes_ips: bool,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) taints: Vec<Taint>,
    pub(super) is_schedulable: bool,
    pub(super) provider_id: Option<String>,
    pub(super) external_cloud: bool,
    pub(super) controller_attaches_volumes: bool,
}

impl Identity {
    pub(super) fn read(keys: &mut Keys, flags: &Flags, machine: &MachineInfo) -> Self {
        let chosen = flags.hostname_override.as_deref().filter(|name| !name.is_empty());
        let name = chosen.unwrap_or(&machine.host_name).trim().to_lowercase();
        if !names::is_dns_subdomain(&name) {
            let what = format!("{name:?} is no name for a Node; use letters, digits, - and .");
            keys.problem("--hostname-override", &what);
        }
        let external_cloud = match flags.cloud_provider.as_deref() {
            None | Some("") => false,
            Some("external") => true,
            Some(other) => {
                keys.expect("--cloud-provider", &other.into(), "external", None).unwrap_or(false)
            }
        };
        Self {
            name,
            node_ip: node_ip(keys, flags),
            publishes_ips: !external_cloud || given(&flags.node_ip).next().is_some(),
            labels: labels(keys, flags),
            taints: taints(keys, flags),
            is_schedulable: keys.boolean("--register-schedulable") != Some(false),
            provider_id: keys.text("providerID"),
            external_cloud,
            controller_attaches_volumes: keys
                .boolean("enableControllerAttachDetach")
                .unwrap_or(true),
        }
    }
}

fn given(list: &[String]) -> impl Iterator<Item = &str> {
    list.iter().map(|item| item.trim()).filter(|item| !item.is_empty())
}

fn node_ip(keys: &mut Keys, flags: &Flags) -> NodeIp {
    const FLAG: &str = "--node-ip";
    let ips: Vec<_> = given(&flags.node_ip).filter_map(|ip| keys.ip(FLAG, &ip.into())).collect();
    // `0.0.0.0` and `::` only say which family is preferred.
    if ips.iter().all(IpAddr::is_unspecified) {
        return NodeIp::Detected {
            prefer_v6: ips.first().is_some_and(IpAddr::is_ipv6),
            // Host processes with no cluster can do with loopback.
            or_loopback: flags.runtime != RuntimeKind::Cri && flags.kubeconfig.is_none(),
        };
    }
    if ips.len() > 2
        || (ips.len() == 2 && ips[0].is_ipv4() == ips[1].is_ipv4())
        || ips.iter().any(|ip| ip.is_unspecified() || ip.is_multicast())
    {
        keys.problem(FLAG, "give one address of this machine, or one IPv4 and one IPv6 address");
    }
    NodeIp::Given(ips)
}

fn labels(keys: &mut Keys, flags: &Flags) -> BTreeMap<String, String> {
    let parse = |label: &str| {
        let pair = label.split_once('=').filter(|(key, value)| is_label(key, value));
        let (key, value) =
            keys.expect("--node-labels", &label.into(), "a label such as disk=ssd", pair)?;
        if is_reserved(key) {
            let what = format!(
                "a node may not give itself the label {key}; set it with `kubectl label node`, \
                 or use a prefix such as node.kubernetes.io"
            );
            keys.problem("--node-labels", &what);
        }
        Some((key.to_owned(), value.to_owned()))
    };
    given(&flags.node_labels).filter_map(parse).collect()
}

/// Whether the key belongs to Kubernetes, and is not among those that it leaves to nodes.
fn is_reserved(key: &str) -> bool {
    let Some((prefix, name)) = key.split_once('/') else { return false };
    let is_under = |domain: &str| {
        prefix.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    let is_well_known = matches!(
        (prefix, name),
        ("kubernetes.io", "hostname" | "os" | "arch")
            | ("beta.kubernetes.io", "instance-type" | "os" | "arch")
            | ("topology.kubernetes.io" | "failure-domain.beta.kubernetes.io", "zone" | "region")
    );
    (is_under("kubernetes.io") || is_under("k8s.io"))
        && !(is_well_known || is_under("kubelet.kubernetes.io") || is_under("node.kubernetes.io"))
}

fn taints(keys: &mut Keys, flags: &Flags) -> Vec<Taint> {
    let in_file = keys.list("registerWithTaints");
    if given(&flags.register_with_taints).next().is_some() {
        let parse = |text: &str| {
            let (label, effect) = text.rsplit_once(':').unwrap_or_default();
            let (key, value) = label.split_once('=').unwrap_or((label, ""));
            let expected = "a taint such as dedicated=db:NoSchedule";
            keys.expect("--register-with-taints", &text.into(), expected, taint(key, value, effect))
        };
        return given(&flags.register_with_taints).filter_map(parse).collect();
    }
    let parse = |item: &Value| {
        let parsed = match ["key", "value", "effect"].map(|field| &item[field]) {
            [Value::String(key), Value::String(value), Value::String(effect)] => {
                taint(key, value, effect)
            }
            [Value::String(key), Value::Null, Value::String(effect)] => taint(key, "", effect),
            _ => None,
        };
        let expected = "a taint such as {key: dedicated, value: db, effect: NoSchedule}";
        keys.expect("registerWithTaints", item, expected, parsed)
    };
    in_file.iter().filter_map(parse).collect()
}

fn taint(key: &str, value: &str, effect: &str) -> Option<Taint> {
    let has_effect = ["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect);
    (has_effect && is_label(key, value)).then(|| Taint {
        key: key.into(),
        value: (!value.is_empty()).then(|| value.into()),
        effect: effect.into(),
        time_added: None,
    })
}

fn is_label(key: &str, value: &str) -> bool {
    names::is_qualified_name(key) && names::is_label_value(value)
}
