//! The downward API: what a pod may learn about itself, in variables and in files.

use std::{collections::BTreeMap, net::IpAddr};

use k8s_openapi::{
    api::core::v1::{Container, Pod, ResourceFieldSelector},
    apimachinery::pkg::api::resource::Quantity,
};

use crate::{
    pod::{PodExt, text},
    quantity,
    resources::{ResourceList, limits, pod_limits, requests},
};

/// What a pod may learn about its node.
#[derive(Clone, Debug, Default)]
pub struct NodeInfo {
    /// The Node's name.
    pub name: String,
    /// Its addresses, the primary one first.
    pub ips: Vec<IpAddr>,
    /// Its allocatable CPU, in thousandths of a core.
    pub cpu_millis: i64,
    /// Its allocatable memory, in bytes.
    pub memory: i64,
    /// Its allocatable local storage, in bytes.
    pub ephemeral_storage: i64,
}

/// Why a reference has no value.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its variant is")]
pub enum Error {
    #[error("field label does not support subscript: {0}")]
    Subscript(String),
    #[error("field label not supported: {0}")]
    Field(String),
    #[error("host IP unknown; known addresses: []")]
    NoHostIp,
    #[error("container {0} not found")]
    Container(String),
    #[error("unsupported container resource : {0}")]
    Resource(String),
    #[error(transparent)]
    Quantity(#[from] quantity::InvalidQuantity),
}

/// The value of a `fieldRef`.
pub fn field(path: &str, pod: &Pod, pod_ips: &[IpAddr], node: &NodeInfo) -> Result<String, Error> {
    let (labels, annotations) = (&pod.metadata.labels, &pod.metadata.annotations);
    if let Some((map, key)) = path.strip_suffix("']").and_then(|path| path.split_once("['")) {
        let map = match map {
            "metadata.labels" => labels,
            "metadata.annotations" => annotations,
            _ => return Err(Error::Subscript(path.into())),
        };
        return Ok(map.as_ref().and_then(|map| map.get(key)).cloned().unwrap_or_default());
    }

    let host_ips = &node.ips;
    let mut pod_ips = if pod.uses_host_network() { host_ips.clone() } else { pod_ips.to_vec() };
    // The node's primary family comes first, as in the pod's status.
    if let Some(primary) = host_ips.first()
        && let Some(index) = pod_ips.iter().position(|ip| ip.is_ipv4() == primary.is_ipv4())
    {
        pod_ips.swap(0, index);
    }
    let list = |ips: &[IpAddr], most| {
        ips.iter().take(most).map(IpAddr::to_string).collect::<Vec<_>>().join(",")
    };
    Ok(match path {
        "metadata.name" => pod.name().to_owned(),
        "metadata.namespace" => pod.namespace().to_owned(),
        "metadata.uid" => pod.uid().to_owned(),
        "metadata.labels" => lines(labels),
        "metadata.annotations" => lines(annotations),
        "spec.nodeName" | "spec.host" => node.name.clone(),
        "spec.serviceAccountName" => text(&pod.spec().service_account_name).to_owned(),
        // A container keeps what it is started with, so it waits for the node's address.
        "status.hostIP" | "status.hostIPs" | "status.podIP" | "status.podIPs"
            if host_ips.is_empty()
                && (path.starts_with("status.host") || pod.uses_host_network()) =>
        {
            return Err(Error::NoHostIp);
        }
        "status.hostIP" => list(host_ips, 1),
        "status.hostIPs" => list(host_ips, 2),
        "status.podIP" => list(&pod_ips, 1),
        "status.podIPs" => list(&pod_ips, 2),
        _ => return Err(Error::Field(path.into())),
    })
}

/// The value of a `resourceFieldRef`, about `own` unless it names a container.
///
/// A limit that the container lacks is the pod's, or else all that the node has.
pub fn resource(
    selector: &ResourceFieldSelector,
    pod: &Pod,
    own: Option<&Container>,
    node: &NodeInfo,
) -> Result<String, Error> {
    let wanted = text(&selector.container_name);
    let container = own
        .filter(|_| wanted.is_empty())
        .or_else(|| pod.all_containers().find(|container| container.name == wanted))
        .ok_or_else(|| Error::Container(wanted.into()))?;

    let unsupported = || Error::Resource(selector.resource.clone());
    let (side, name) = selector.resource.split_once('.').ok_or_else(unsupported)?;
    let allocatable = match name {
        "cpu" => node.cpu_millis,
        "memory" => node.memory,
        "ephemeral-storage" => node.ephemeral_storage,
        _ if name.starts_with("hugepages-") => 0,
        _ => return Err(unsupported()),
    };
    let (parse, one): (fn(&str) -> _, _) =
        if name == "cpu" { (quantity::millis, 1000) } else { (quantity::value, 1) };
    let positive = |quantity: Option<&Quantity>| {
        let amount = quantity.map(|quantity| parse(&quantity.0)).transpose();
        amount.map(|amount| amount.filter(|amount| *amount > 0))
    };
    let listed = |list: Option<&ResourceList>| positive(list.and_then(|list| list.get(name)));
    let amount = match side {
        "limits" => listed(limits(container))?.or(listed(pod_limits(pod))?).unwrap_or(allocatable),
        "requests" => listed(requests(container))?.unwrap_or(0),
        _ => return Err(unsupported()),
    };
    let divisor = positive(selector.divisor.as_ref())?.unwrap_or(one);
    Ok(amount.unsigned_abs().div_ceil(divisor.unsigned_abs()).to_string())
}

fn lines(map: &Option<BTreeMap<String, String>>) -> String {
    let line = |(key, value): (&String, &String)| format!("{key}={}", go_quote(value));
    map.iter().flatten().map(line).collect::<Vec<_>>().join("\n")
}

/// Quotes as Go's `%q` does, which is what readers of these files undo.
fn go_quote(value: &str) -> String {
    // Rust and Go agree on what is printable, save for a combining mark at the start of a string.
    let is_printable = |c: char| String::from_iter(['a', c]).escape_debug().count() == 2;
    let mut quoted = String::from('"');
    for c in value.chars() {
        match (c, u32::from(c)) {
            ('"' | '\\', _) => quoted.extend(['\\', c]),
            (' '..='~', _) => quoted.push(c),
            (_, code @ 7..=13) => quoted.extend(['\\', b"abtnvfr"[code as usize - 7].into()]),
            (_, code @ ..0x80) => quoted += &format!("\\x{code:02x}"),
            _ if is_printable(c) => quoted.push(c),
            (_, code @ ..0x1_0000) => quoted += &format!("\\u{code:04x}"),
            (_, code) => quoted += &format!("\\U{code:08x}"),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_as_go_does() {
        assert_eq!(go_quote("it's \"a\"\\\n\t\x07\x1b\x7f"), r#""it's \"a\"\\\n\t\a\x1b\x7f""#);
        assert_eq!(go_quote("\u{301}é世🙂"), "\"\u{301}é世🙂\"");
        assert_eq!(go_quote("\u{a0}\u{200b}\u{f0000}"), r#""\u00a0\u200b\U000f0000""#);
    }
}
