//! Addresses that come late, change, or are a cloud controller's to set.

use super::{neighbour::Neighbour, *};
use crate::support::NODE_IP;

fn addresses(ip: &str, name: &str) -> Value {
    json!([{"type": "InternalIP", "address": ip}, {"type": "Hostname", "address": name}])
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn static_pods_run_until_the_given_address_is_up_and_then_it_is_published_and_served() {
    const IP: &str = "10.200.7.1";
    let lab = Lab::shared().await;
    let mut node = Neighbour::new(&lab, "late");
    node.start(&["env"], &["--node-ip", IP, "--address", IP, "--enable-server", "--port=10267"]);
    node.wait_for_host_ip(None).await;
    let only_name = json!([{"type": "Hostname", "address": "late"}]);
    node.wait_for_node("it is registered", |it| it["status"]["addresses"] == only_name).await;

    sh(&format!("ip address add {IP}/32 dev lo")).await;
    node.wait_for_host_ip(Some(IP)).await;
    node.wait_for_node("it has it", |it| it["status"]["addresses"] == addresses(IP, "late")).await;
    std::net::TcpStream::connect((IP, 10267)).unwrap();
    node.remove().await;
    sh(&format!("ip address delete {IP}/32 dev lo")).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_address_of_the_default_route_is_waited_for_and_followed() {
    let lab = Lab::shared().await;
    // A name that is an address is resolved without a name server.
    let mut node = Neighbour::new(&lab, "192.0.2.200");
    let agent = node.start(&["unshare", "--net"], &[]);
    node.wait_for_host_ip(None).await;
    let ip = async |commands: &str| {
        sh(&format!("echo '{commands}' | tr , '\\n' | nsenter -t {agent} -n ip -batch -")).await
    };
    ip("link add eth0 type veth peer eth1,link set eth0 up,link set eth1 up").await;
    ip("address add 192.0.2.1/24 dev eth0,route add default dev eth0").await;
    node.wait_for_host_ip(Some("192.0.2.1")).await;
    ip("address flush dev eth0,address add 192.0.2.2/24 dev eth0,route replace default dev eth0")
        .await;
    node.wait_for_host_ip(Some("192.0.2.2")).await;
    node.remove().await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_given_address_stands_in_until_a_cloud_controller_has_set_others() {
    let lab = Lab::shared().await;
    let mut node = Neighbour::new(&lab, "cloudy");
    node.start(&["env"], &["--cloud-provider=external", "--node-ip", NODE_IP]);
    let ours = addresses(NODE_IP, "cloudy");
    node.wait_for_node("it has an address", |it| it["status"]["addresses"] == ours).await;
    node.wait_for_host_ip(Some(NODE_IP)).await;

    // The lost condition makes the agent write its status.
    let theirs = addresses("10.200.0.77", "cloudy");
    let lost = json!([{"type": "Ready", "status": "Unknown"}]);
    patch_status(&lab, &["node", "cloudy"], json!({"addresses": theirs, "conditions": lost})).await;
    node.wait_for_host_ip(Some("10.200.0.77")).await;
    let after = node
        .wait_for_node("it is ready", |it| condition(&it["status"], "Ready")["status"] == "True");
    assert_eq!(after.await["status"]["addresses"], theirs);
    node.remove().await;
}
