//! kubectl's sessions, which the node serves by itself for this runtime.

use std::fs;

use futures_util::future::join_all;
use runtime_process::TAINT_KEY;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use super::host::Host;
use crate::{
    node_api::{
        Dialogue,
        sessions::{Protocol, check_cp, check_exec, check_terminal},
    },
    support::{DEADLINE, Lab, NODE_IP, Namespace, wait_until},
};

const NODE: &str = "sessions-node";
const PORT: u16 = 10277;
const PROTOCOLS: [Protocol; 3] = [Protocol::WebSocket, Protocol::Spdy, Protocol::Direct(PORT)];

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn kubectl_has_sessions_with_a_process() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("process-sessions").await;
    let mut host = Host::unprivileged();
    host.write("kubeconfig", &lab.kubectl(&["config", "view", "--raw", "--flatten"]).await);
    host.write("ca.crt", &fs::read_to_string(lab.path("pki/ca.crt")).unwrap());
    let flags = format!(
        "--kubeconfig=kubeconfig --client-ca-file=ca.crt --hostname-override={NODE} \
         --node-ip={NODE_IP} --port={PORT}"
    );
    host.start(&Vec::from_iter(flags.split(' ')));
    let spec = json!({
        "nodeName": NODE,
        "hostNetwork": true,
        "hostPID": true,
        "terminationGracePeriodSeconds": 1,
        "tolerations": [{"key": TAINT_KEY, "operator": "Exists"}],
        "containers": [host.script("main", "while sleep 0.1; do echo tick; done")],
    });
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": spec});
    namespace.apply(&pod.to_string()).await;
    namespace.wait_for_ready("app").await;

    let home = host.path("").components().as_path().display().to_string();
    tokio::join!(
        check_exec(&namespace, PROTOCOLS),
        check_terminal(&namespace, PROTOCOLS),
        check_cp(&namespace, PROTOCOLS, &home),
    );
    for protocol in PROTOCOLS {
        let talk = |args| Dialogue::start(&mut protocol.kubectl(&namespace, args));
        talk(&["attach", "-q", "app"]).line_with("tick").await;
        let mut client = talk(&["exec", "app", "--", "sh", "-c", "echo up; sleep 876; :"]);
        client.line_with("up").await;
        let is_running = || host.processes().iter().any(|it| it.contains("sleep 876"));
        assert!(is_running());
        drop(client);
        wait_until("a command ends with its client", async || !is_running()).await;
        check_port_forward(&namespace, protocol).await;
    }

    namespace.kubectl(&["delete", "pod", "app"]).await;
    host.end_agent("TERM").await;
    lab.kubectl(&["delete", "node", NODE]).await;
}

/// Several connections at once, each answered only after it has been half closed.
async fn check_port_forward(namespace: &Namespace, protocol: Protocol) {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
    let port = format!(":{}", listener.local_addr().expect("its address").port());
    let args = ["port-forward", "--address=127.0.0.1", "app", &port];
    let mut forward = Dialogue::start(&mut protocol.kubectl(namespace, &args));
    let line = forward.line_with("Forwarding from").await;
    let exchange = async |byte| {
        let (sent, mut back) = (vec![byte; 200_000], Vec::new());
        let mut socket = TcpStream::connect(line.split(' ').nth(2).expect("an address")).await?;
        socket.write_all(&sent).await?;
        socket.shutdown().await?;
        socket.read_to_end(&mut back).await?;
        std::io::Result::Ok(back == sent)
    };
    let echo = async |_| {
        let (mut socket, mut all) = (listener.accept().await?.0, Vec::new());
        socket.read_to_end(&mut all).await?;
        socket.write_all(&all).await.map(|()| true)
    };
    let both = async { tokio::join!(join_all((0..8).map(exchange)), join_all((0..8).map(echo))) };
    let (clients, servers) = timeout(DEADLINE, both).await.expect("no hang");
    for result in clients.into_iter().chain(servers) {
        assert!(result.expect("a connection"), "{protocol:?}");
    }
}
