//! Kubeconfigs as clouds and operators write them.

use std::fs;

use k8s_openapi::{ByteString, jiff::Timestamp};
use serde_json::json;
use tokio::process::Command;

use super::newcomer::Newcomer;
use crate::support::{Lab, NODE_IP, install, output_of, pod_with, wait_until};

/// What `podwright check` says of the cluster, and all else.
async fn check(node: &Newcomer<'_>, variables: &[(&str, &str)]) -> String {
    let mut check = Command::from(node.command("check"));
    check.envs(variables.iter().copied());
    String::from_utf8_lossy(&output_of(&mut check, b"").await.stdout).into()
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn static_pods_do_not_wait_for_a_credential_plugin_and_the_node_joins_once_it_works() {
    let lab = Lab::shared().await;
    let mut node = Newcomer::new(&lab, "plugin");
    let [expired, valid] = [-60, 3600].map(|until| {
        node.write_certificate(-3600, until);
        let pem = node.read("first.pem");
        json!({"status": {"clientCertificateData": pem, "clientKeyData": pem}}).to_string()
    });
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin"});
    node.write_kubeconfig("kubelet.conf", json!({"exec": exec}));
    assert!(check(&node, &[]).await.contains("plugin cannot be run: No such file"));

    let main = json!({"name": "main", "image": "none", "command": ["touch", node.path("ran")]});
    let pod = pod_with("early", json!({"restartPolicy": "Never", "containers": [main]}));
    fs::write(node.path("pod.json"), pod.to_string()).unwrap();
    node.start(&["--port=10271", "--pod-manifest-path=pod.json"]);
    wait_until("the static pod runs", async || node.path("ran").exists()).await;

    // The API server rejects its first certificate, on a connection that stays open.
    fs::write(node.path("expired"), expired).unwrap();
    fs::write(node.path("valid"), valid).unwrap();
    install(&node.path("draft"), "#!/bin/sh\nif mkdir once; then cat expired; else cat valid; fi")
        .await;
    fs::rename(node.path("draft"), node.path("plugin")).unwrap();
    node.await_heartbeat_after(Timestamp::MIN).await;
    assert!(node.path("once").exists() && !node.read("log").contains("PRIVATE KEY"));

    node.stop();
    let mirror = ["delete", "pod", "early-plugin", "--force", "--ignore-not-found"];
    lab.kubectl(&mirror).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn what_kubectl_accepts_reaches_the_api_server() {
    let lab = Lab::shared().await;
    let node = Newcomer::new(&lab, "reader");
    node.write_certificate(-3600, 3600);
    let (plain, ca) = (node.read("kubelet.conf"), lab.path("pki/ca.crt").display().to_string());
    let wrapped = |pem: String| {
        let mut base64 = json!(ByteString(pem.into())).as_str().unwrap().to_owned();
        base64.insert(76, '\n');
        json!(base64)
    };
    let (authority, pair) =
        (wrapped(fs::read_to_string(&ca).unwrap()), wrapped(node.read("first.pem")));
    let embedded = plain
        .replace(&format!("\":\"{ca}\""), &format!("-data\":{authority}"))
        .replace("\":\"first.pem\"", &format!("-data\":{pair}"));
    let by_address = plain.replace(
        r#""https://127.0.0.1:6443""#,
        &format!(r#""https://{NODE_IP}:6443", "tls-server-name": "127.0.0.1""#),
    );
    // Nothing listens there.
    let proxy = ("HTTPS_PROXY", "127.0.0.1:1");
    let exempt = format!("example,{NODE_IP}:6443,");

    let fine = "the credentials have the rights of the node";
    let cases: [(_, &[_], _); 6] = [
        // kube-rs/kube#1767
        (plain.replace("ca.crt", "apiserver.crt"), &[], fine),
        (embedded, &[], fine),
        (plain.clone(), &[proxy], fine),
        (by_address.clone(), &[proxy, ("NO_PROXY", &exempt)], fine),
        (by_address, &[proxy, ("NO_PROXY", "example,")], "by proxy: Connection refused"),
        (plain.replace("current-context", "other"), &[], "; set current-context to one of: lab"),
    ];
    let mut failures = Vec::new();
    for (index, (kubeconfig, variables, expected)) in cases.into_iter().enumerate() {
        fs::write(node.path("kubelet.conf"), kubeconfig).unwrap();
        let report = check(&node, variables).await;
        failures.extend((!report.contains(expected)).then(|| format!("case {index}: {report}")));
    }
    assert!(failures.is_empty(), "{}", failures.concat());
}
