//! The host IPs of pods, where a cloud controller sets the Node's addresses.

use std::{net::IpAddr, time::Duration};

use k8s_openapi::api::core::v1::Node;
use pod_manager::{Lookup, Subscription};
use podwright_host::node_ip::publish;
use tokio::{sync::watch, time::timeout};

/// How long static pods wait for an API server that does not answer.
const FIRST_ANSWER: Duration = Duration::from_secs(3);

/// The Node's addresses or, while it has none, the machine's `own`.
pub async fn follow_host_ips(
    mut node: Subscription<Node>,
    mut own: watch::Receiver<Vec<IpAddr>>,
) -> watch::Receiver<Vec<IpAddr>> {
    // Otherwise a restart would give the pods the machine's address for a moment.
    let has_answer = |node: &Lookup<Node>| !matches!(node, Lookup::Pending);
    let _unanswered = timeout(FIRST_ANSWER, node.wait_for(has_answer)).await.is_err();
    let mut of_node = Vec::new();
    let mut choose = move |node: &Lookup<Node>, own: &[IpAddr]| {
        if let Lookup::Present(node) = node {
            of_node = host_ips(node);
        }
        if of_node.is_empty() { own.to_vec() } else { of_node.clone() }
    };
    let (sender, ips) = watch::channel(choose(&node.borrow(), &own.borrow()));
    tokio::spawn(async move {
        loop {
            tokio::select! {
                Ok(()) = node.changed() => {}
                Ok(()) = own.changed() => {}
                else => return,
            }
            publish(&sender, choose(&node.borrow(), &own.borrow()));
        }
    });
    ips
}

/// The first internal address or else external one, and then the first of the other family.
fn host_ips(node: &Node) -> Vec<IpAddr> {
    let addresses = || node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    let of_type = |type_| addresses().filter(move |address| address.type_ == type_);
    let mut ips = of_type("InternalIP")
        .chain(of_type("ExternalIP"))
        .filter_map(|address| address.address.parse::<IpAddr>().ok());
    let Some(primary) = ips.next() else { return Vec::new() };
    [primary].into_iter().chain(ips.find(|ip| ip.is_ipv4() != primary.is_ipv4())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(addresses: &[(&str, &str)]) -> Lookup<Node> {
        let list = addresses.iter().map(|(type_, ip)| json!({"type": type_, "address": ip}));
        let node = json!({"status": {"addresses": Vec::from_iter(list)}});
        Lookup::Present(serde_json::from_value(node).unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn pods_have_the_machines_address_until_the_node_has_its_own() {
        let nodes = watch::Sender::new(Lookup::Pending);
        let own = watch::channel(vec![[192, 0, 2, 1].into()]).1;
        let ips = follow_host_ips(nodes.subscribe(), own).await;
        let after = async |change| {
            nodes.send_replace(change);
            tokio::time::sleep(FIRST_ANSWER).await;
            format!("{:?}", *ips.borrow())
        };
        assert_eq!(format!("{:?}", *ips.borrow()), "[192.0.2.1]");
        assert_eq!(after(node(&[("Hostname", "192.0.2.9")])).await, "[192.0.2.1]");
        let set = node(&[
            ("ExternalIP", "203.0.113.1"),
            ("ExternalIP", "2001:db8::1"),
            ("InternalIP", "nonsense"),
            ("InternalIP", "192.0.2.2"),
            ("InternalIP", "192.0.2.3"),
        ]);
        assert_eq!(after(set).await, "[192.0.2.2, 2001:db8::1]");
        assert_eq!(after(Lookup::Absent).await, "[192.0.2.2, 2001:db8::1]");
    }
}
