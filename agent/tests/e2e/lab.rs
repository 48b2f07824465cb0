//! The lab keeps the promises that other tests rely on.

use serde_json::json;

use crate::support::{Lab, NODE, pod_with, script};

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_pod_reaches_the_api_at_its_service_address() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("service-address").await;
    let main = script("nc -w 10 10.202.0.1 443 -e true");
    let client = pod_with("client", json!({"restartPolicy": "Never", "containers": [main]}));
    namespace.apply(&client.to_string()).await;
    namespace.wait_for_phase("client", "Succeeded").await;

    let cidr = lab.kubectl(&["get", "node", NODE, "-o", "jsonpath={.spec.podCIDR}"]).await;
    assert!(cidr.starts_with("10.201."), "the node's pod CIDR is {cidr:?}");
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn what_a_test_stops_runs_again_after_it() {
    let lab = Lab::exclusive().await;
    let before = lab.script(&["pid", "private-registry"]).await;
    lab.kill("private-registry").await;
    drop(lab);

    let lab = Lab::shared().await;
    assert_ne!(lab.script(&["pid", "private-registry"]).await, before);
}
