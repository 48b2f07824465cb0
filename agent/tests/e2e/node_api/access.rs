//! Direct calls to port 10250: who gets in, and how far.

use std::fs;

use serde_json::{Value, json};
use tokio::process::Command;

use super::create;
use crate::support::{Lab, NODE, NODE_IP, Namespace, output_of, stdout_of, wait_until};

const WEBSOCKET: [&str; 5] = [
    "-HConnection: Upgrade",
    "-HUpgrade: websocket",
    "-HSec-WebSocket-Version: 13",
    "-HSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
    "-HSec-WebSocket-Protocol: v4.channel.k8s.io",
];

/// The status, which is 0 if there is no answer, and the body.
pub(super) async fn call(credentials: &[String], path: &str, flags: &[&str]) -> (u16, String) {
    let mut curl = Command::new("curl");
    // It trusts only the node's self-signed certificate, where the kubelet keeps its own.
    curl.args([
        "-s",
        "--http1.1",
        "-w%{http_code}",
        "--cacert",
        "/var/lib/kubelet/pki/kubelet.crt",
    ])
    .args(["--resolve", &format!("{NODE}:10250:{NODE_IP}")])
    .args(credentials)
    .args(flags)
    .arg(format!("https://{NODE}:10250{path}"));
    let output = output_of(&mut curl, b"").await.stdout;
    let output = String::from_utf8_lossy(&output);
    let (body, status) = output.split_at(output.len() - 3);
    (status.parse().expect("a status"), body.to_owned())
}

fn certificate(stem: &std::path::Path) -> Vec<String> {
    let stem = stem.display();
    vec!["--cert".into(), format!("{stem}.crt"), "--key".into(), format!("{stem}.key")]
}

pub(super) fn bearer(token: &str) -> Vec<String> {
    vec![format!("-HAuthorization: Bearer {token}")]
}

/// The token of a new service account that may `get` one subresource of the Node.
pub(super) async fn token_with_get(namespace: &Namespace, subresource: &str) -> String {
    let name = format!("{}-{subresource}", namespace.name());
    let account = format!("{}:{subresource}", namespace.name());
    let rule = json!({"apiGroups": [""], "resources": [format!("nodes/{subresource}")],
        "resourceNames": [NODE], "verbs": ["get"]});
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
        "metadata": {"name": name}, "rules": [rule]});
    namespace.apply(&role.to_string()).await;
    namespace.kubectl(&["create", "serviceaccount", subresource]).await;
    let bind = ["create", "clusterrolebinding", &name, "--clusterrole", &name, "--serviceaccount"];
    namespace.kubectl(&[&bind[..], &[&account]].concat()).await;
    // The node would remember a denial from before the binding took effect.
    wait_until("the binding is in force", async || {
        let ask = ["auth", "can-i", "get", &format!("nodes/{NODE}"), "--subresource", subresource];
        let user = format!("--as=system:serviceaccount:{account}");
        namespace.try_kubectl(&[&ask[..], &[&user]].concat()).await.status.success()
    })
    .await;
    namespace.kubectl(&["create", "token", subresource]).await.trim().to_owned()
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn strangers_learn_nothing() {
    let lab = Lab::shared().await;
    for path in ["/healthz", "/pods", "/containerLogs/default/app/main", "/unknown"] {
        assert_eq!(call(&[], path, &[]).await.0, 401, "{path}");
    }
    assert_eq!(call(&bearer("made-up-token"), "/pods", &[]).await.0, 401);

    let folder = tempfile::tempdir().unwrap();
    let mut openssl = Command::new("openssl");
    openssl.args([
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
    ]);
    openssl.args(["-subj", "/O=system:masters/CN=admin", "-keyout", "own.key", "-out", "own.crt"]);
    stdout_of(openssl.current_dir(&folder), b"").await;
    let (status, _) = call(&certificate(&folder.path().join("own")), "/pods", &[]).await;
    assert!(matches!(status, 0 | 401), "a certificate from no known CA got {status}");

    // The lab's CA signed this one, but its user has no rights.
    assert_eq!(call(&certificate(&lab.path("pki/apiserver")), "/pods", &[]).await.0, 403);
    assert!(!fs::read_to_string(lab.path("log/node.log")).unwrap().contains("made-up-token"));
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_right_to_read_is_not_the_right_to_exec() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("rights").await;
    create(&namespace, "Never", "exec sleep 999", json!({})).await;
    let reader = bearer(&token_with_get(&namespace, "proxy").await);
    let lister = bearer(&token_with_get(&namespace, "pods").await);
    namespace.wait_for_ready("app").await;
    let pod = format!("{}/app", namespace.name());

    let logs = format!("/containerLogs/{pod}/main");
    assert_eq!(call(&reader, &logs, &[]).await.0, 200);
    assert_eq!(call(&lister, &logs, &[]).await.0, 403);
    assert_eq!(call(&lister, "/pods", &[]).await.0, 200);
    assert_eq!(call(&reader, "/logs/", &[]).await.0, 403);

    let exec = format!("/exec/{pod}/main?output=1&command=echo&command=it+ran");
    let (status, frames) = call(&certificate(&lab.path("pki/admin")), &exec, &WEBSOCKET).await;
    assert!(status == 101 && frames.contains("it ran"), "{status}: {frames:?}");
    for path in [exec, format!("/attach/{pod}/main?output=1"), format!("/portForward/{pod}?port=1")]
    {
        let (status, message) = call(&reader, &path, &WEBSOCKET).await;
        assert!(status == 403 && message.contains("verb=create"), "{path}: {status} {message}");
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn an_admin_sees_health_settings_and_pods_and_is_told_what_is_wrong() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("endpoints").await;
    create(&namespace, "Never", "exec sleep 999", json!({})).await;
    namespace.wait_for_ready("app").await;
    let admin = certificate(&lab.path("pki/admin"));
    let json =
        async |path| serde_json::from_str::<Value>(&call(&admin, path, &[]).await.1).unwrap();

    assert_eq!(call(&admin, "/healthz", &[]).await, (200, "ok".into()));
    let settings = &json("/configz").await["kubeletconfig"];
    assert_eq!(settings["maxPods"], 250);
    assert_eq!(settings["authorization"]["mode"], "Webhook");
    let list = json("/pods").await;
    let mut pods = list["items"].as_array().unwrap().iter();
    let pod = pods.find(|pod| pod["metadata"]["namespace"] == namespace.name()).unwrap();
    assert_eq!(pod["status"]["phase"], "Running");
    let running = json("/runningpods/").await;
    let mut running = running["items"].as_array().unwrap().iter();
    let running = running.find(|it| it["metadata"]["uid"] == pod["metadata"]["uid"]).unwrap();
    assert_eq!(running["spec"]["containers"][0]["name"], "main");
    let checks = call(&admin, "/healthz?verbose", &[]).await.1;
    assert!(checks.ends_with("[+]syncloop ok\nhealthz check passed\n"), "{checks}");

    let links = call(&admin, "/logs/containers/", &[]).await.1;
    let start = format!("app_{}_main-", namespace.name());
    let link = links.split('"').find(|it| it.starts_with(&start)).expect(&links);
    assert_eq!(call(&admin, &format!("/logs/containers/{link}"), &[]).await.0, 200);

    let pod = format!("{}/app", namespace.name());
    let cases = [
        (format!("/containerLogs/{pod}x/main"), &[][..], 404),
        (format!("/containerLogs/{pod}/other"), &[], 404),
        (format!("/containerLogs/{pod}/main?tailLines=few"), &[], 400),
        (format!("/exec/{pod}/another-uid/main?output=1&command=true"), &WEBSOCKET, 404),
        (format!("/exec/{pod}/main?command=true"), &WEBSOCKET, 400),
        (format!("/exec/{pod}/main?output=1&command=true"), &[], 400),
        ("/logs/absent".into(), &[], 404),
        ("/logs/?query=containerd".into(), &[], 405),
        ("/pods".into(), &["-XDELETE"], 405),
        ("/pods".into(), &["-XGET", "-dbody"], 413),
    ];
    for (path, flags, expected) in cases {
        let (status, message) = call(&admin, &path, flags).await;
        assert_eq!(status, expected, "{path}: {message:.200}");
    }
}
