//! What the differential test cannot show, since the lab's containerd lacks it.

use serde_json::json;

use super::{Node, lab_without_node, named};
use crate::support::sh;

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_pod_has_its_bandwidth_and_a_pause_process_with_no_way_out() {
    let (_lab, mut node) = (lab_without_node().await, Node::new("features", 4));
    let script = "echo files: $(ls /proc/1/root /proc/1/cwd | xargs); \
        echo rights: $(grep -E '^(Uid|CapPrm|NoNewPrivs)' /proc/1/status | cut -f2); \
        exec 3</proc/1/exe; echo program: $(chmod u+r /proc/self/fd/3 2>&1); \
        (sleep 0 &); until ! grep -qs '^State:.Z' /proc/[0-9]*/status; do sleep 0.05; done; \
        echo reaped; exec sleep 999";
    let mut spy = named("spy", script);
    spy["securityContext"] = json!({"capabilities": {"add": ["SYS_PTRACE"]}});
    let mut server = named("server", "httpd -p 80 && echo listens; exec sleep 999");
    server["securityContext"] = json!({"runAsUser": 1000});
    let spec = json!({"shareProcessNamespace": true, "restartPolicy": "Always", "terminationGracePeriodSeconds": 0, "containers": [spy, server]});
    let annotations = json!({"kubernetes.io/ingress-bandwidth": "7M"});
    let metadata = json!({"name": "shared", "annotations": annotations});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    node.host.write("manifests/shared.json", &pod.to_string());
    node.start(&[]);
    node.host.await_line("spy", "reaped").await;
    let expected = [
        "files: /proc/1/cwd: /proc/1/root:",
        "rights: 65535 0000000000000000 1",
        "program: chmod: /proc/self/fd/3: Read-only file system",
        "reaped",
    ];
    assert_eq!(node.host.log("spy"), expected);
    node.host.await_line("server", "listens").await;
    assert!(sh("tc qdisc").await.contains("rate 7Mbit"));

    // The end of the pause process is that of the sandbox.
    let sandbox = node.sandbox_of("spy").await;
    sh(&format!("kill -KILL $(jq .pid /run/podwright-oci/{sandbox}/ready)")).await;
    node.host.await_status("spy", "/restartCount", 1.into()).await;
    node.empty(&[sandbox]).await;
}
