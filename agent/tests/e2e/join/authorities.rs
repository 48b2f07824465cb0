//! Certificates and CAs that are damaged or replaced on the node's disk.

use std::{fs, process::Stdio};

use k8s_openapi::jiff::Timestamp;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdout, Command},
    time::timeout,
};

use super::newcomer::Newcomer;
use crate::support::{DEADLINE, Lab, NODE_IP};

/// One connection to a node's API, with the admin's certificate.
struct Caller(Child, BufReader<ChildStdout>);

impl Caller {
    fn new(lab: &Lab) -> Self {
        let mut openssl = Command::new("openssl");
        openssl.args(["s_client", "-quiet", "-connect", &format!("{NODE_IP}:10272")]);
        openssl.args(["-cert", "admin.crt", "-key", "admin.key"]).current_dir(lab.path("pki"));
        openssl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = openssl.kill_on_drop(true).spawn().expect("openssl runs");
        let answers = BufReader::new(child.stdout.take().expect("a pipe"));
        Self(child, answers)
    }

    async fn is_let_in(&mut self) -> bool {
        let requests = self.0.stdin.as_mut().expect("a pipe");
        let _closed = requests.write_all(b"GET /healthz HTTP/1.1\r\nHost: node\r\n\r\n").await;
        let mut head = String::new();
        while self.1.read_line(&mut head).await.expect("text") > 2 {}
        head.contains("HTTP/1.1 200")
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_client_ca_that_is_taken_out_lets_nobody_in_on_any_connection() {
    let lab = Lab::shared().await;
    let mut node = Newcomer::new(&lab, "warden");
    node.write_certificate(-3600, 3600);
    let own = fs::read_to_string(lab.path("pki/ca.crt")).unwrap();
    let other = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    fs::write(node.path("cas.pem"), &own).unwrap();
    node.start(&["--port=10272", "--client-ca-file=cas.pem"]);
    node.await_heartbeat_after(Timestamp::MIN).await;

    let (mut busy, mut quiet) = (Caller::new(&lab), Caller::new(&lab));
    assert!(quiet.is_let_in().await);
    // Half a file takes nothing out.
    for content in [&(other.clone() + &own), &own[..100]] {
        fs::write(node.path("cas.pem"), content).unwrap();
        assert!(busy.is_let_in().await);
    }
    fs::write(node.path("cas.pem"), other).unwrap();
    assert!(!busy.is_let_in().await);
    assert!(!Caller::new(&lab).is_let_in().await);
    // Well before an idle connection's own end.
    timeout(DEADLINE / 2, quiet.0.wait()).await.expect("the connection is closed").unwrap();

    fs::write(node.path("cas.pem"), own).unwrap();
    assert!(Caller::new(&lab).is_let_in().await);
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_node_outlasts_an_empty_key_and_follows_its_kubeconfig_to_another_ca() {
    let lab = Lab::shared().await;
    let mut node = Newcomer::new(&lab, "mender");
    fs::create_dir(node.path("pki")).unwrap();
    for file in ["pki/kubelet.crt", "pki/kubelet.key"] {
        fs::write(node.path(file), "").unwrap();
    }
    node.write_certificate(-3600, 3600);
    let right = node.read("kubelet.conf");
    fs::write(node.path("kubelet.conf"), right.replace("ca.crt", "admin.crt")).unwrap();
    node.start(&["--port=10273"]);
    node.await_log("UnknownIssuer").await;
    assert!(node.read("pki/kubelet.key").contains("PRIVATE KEY"));

    fs::write(node.path("kubelet.conf"), right).unwrap();
    node.await_heartbeat_after(Timestamp::MIN).await;
}
