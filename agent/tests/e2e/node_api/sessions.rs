//! `kubectl exec`, `cp`, `attach`, `port-forward` and `debug`, over WebSocket and over SPDY.

mod front_door;

use std::fs;

use serde_json::{Value, json};
use tokio::process::Command;

use super::{Dialogue, create};
use crate::support::{BUSYBOX, Lab, Namespace, output_of, stdout_of, wait_until};

const PROTOCOLS: [Protocol; 3] = [Protocol::WebSocket, Protocol::Spdy, Protocol::Direct(10250)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Protocol {
    WebSocket,
    Spdy,
    /// A WebSocket all the way to the node with this port.
    Direct(u16),
}

impl Protocol {
    fn choose(self, mut command: Command) -> Command {
        if let Self::Direct(port) = self {
            command.env("KUBECONFIG", front_door::kubeconfig(port));
        }
        let is_on = (self != Self::Spdy).to_string();
        command.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", &is_on);
        command.env("KUBECTL_PORT_FORWARD_WEBSOCKETS", &is_on);
        command
    }

    pub(crate) fn kubectl(self, namespace: &Namespace, args: &[&str]) -> Command {
        self.choose(namespace.kubectl_command(args))
    }
}

async fn running(lab: &Lab, prefix: &str, script: &str, fields: Value) -> Namespace {
    let namespace = lab.namespace(prefix).await;
    create(&namespace, "Never", script, fields).await;
    namespace.wait_for_ready("app").await;
    namespace
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn exec_carries_three_streams_and_the_exit_code() {
    let lab = Lab::shared().await;
    let namespace = running(&lab, "exec", "exec sleep 999", json!({})).await;
    check_exec(&namespace, PROTOCOLS).await;
}

/// This and the other checks need a pod named `app`.
pub(crate) async fn check_exec(namespace: &Namespace, protocols: [Protocol; 3]) {
    let script = r#"cat; echo "$0" >&2; exit 7"#;
    for protocol in protocols {
        let args = ["exec", "-i", "app", "--", "sh", "-c", script, "a & b=é%20+"];
        let output = output_of(&mut protocol.kubectl(namespace, &args), b"\0\xff in").await;
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(7), "{protocol:?}: {stderr}");
        assert_eq!(output.stdout, b"\0\xff in");
        assert!(stderr.starts_with("a & b=é%20+\n"), "{protocol:?}: {stderr}");
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_terminal_follows_the_size_of_its_window() {
    let lab = Lab::shared().await;
    let namespace = running(&lab, "exec-tty", "exec sleep 999", json!({})).await;
    check_terminal(&namespace, PROTOCOLS).await;
}

pub(crate) async fn check_terminal(namespace: &Namespace, protocols: [Protocol; 3]) {
    let remote = r#"for size in "30 100" "40 120"; do
        until [ "$(stty size)" = "$size" ]; do sleep 0.05; done; echo "now $size"; done; exit 5"#;
    let local = r#"stty rows 30 cols 100; tty; kubectl -n "$NS" exec -it app -- sh -c "$REMOTE""#;
    for protocol in protocols {
        // `script` gives kubectl a terminal.
        let mut script = protocol.choose(Command::new("script"));
        script.args(["--quiet", "--return", "--command", local, "/dev/null"]);
        script.envs([("SHELL", "/bin/sh"), ("NS", namespace.name()), ("REMOTE", remote)]);
        let mut session = Dialogue::start(&mut script);
        let terminal = session.line_with("/dev/pts/").await;
        session.line_with("now 30 100").await;
        let resize = ["-F", &terminal, "rows", "40", "cols", "120"];
        stdout_of(Command::new("stty").args(resize), b"").await;
        session.line_with("now 40 120").await;
        assert_eq!(session.exit_code().await, Some(5), "{protocol:?}");
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn cp_copies_a_large_file_in_and_out() {
    let lab = Lab::shared().await;
    let namespace = running(&lab, "cp", "exec sleep 999", json!({})).await;
    check_cp(&namespace, PROTOCOLS, "/dev/shm").await;
}

pub(crate) async fn check_cp(namespace: &Namespace, protocols: [Protocol; 3], pods_folder: &str) {
    let folder = tempfile::tempdir().expect("a folder");
    let content: Vec<u8> = (0..1_000_000_u32).flat_map(u32::to_le_bytes).collect();
    fs::write(folder.path().join("sent"), &content).expect("a file");
    for protocol in protocols {
        let (remote, back) = (format!("app:{pods_folder}/{protocol:?}"), format!("{protocol:?}"));
        for args in [["cp", "sent", &remote], ["cp", &remote, &back]] {
            stdout_of(protocol.kubectl(namespace, &args).current_dir(&folder), b"").await;
        }
        assert!(fs::read(folder.path().join(back)).expect("a copy") == content, "{protocol:?}");
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn attach_talks_to_the_first_process_until_it_exits() {
    let lab = Lab::shared().await;
    for protocol in PROTOCOLS {
        let script = r#"read -r line; echo "got $line"; read -r line"#;
        let namespace = running(&lab, "attach", script, json!({"stdin": true})).await;
        let mut session =
            Dialogue::start(&mut protocol.kubectl(&namespace, &["attach", "-qi", "app"]));
        session.say("hello").await;
        assert_eq!(session.line().await.as_deref(), Some("got hello"), "{protocol:?}");
        session.say("bye").await;
        assert_eq!(session.exit_code().await, Some(0), "{protocol:?}");
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn port_forward_reaches_the_pods_loopback() {
    let lab = Lab::shared().await;
    let script = "cd /dev/shm; echo served >page; httpd -p 127.0.0.1:8080; >up; exec sleep 999";
    let probe = json!({"exec": {"command": ["ls", "/dev/shm/up"]}, "periodSeconds": 1});
    let namespace = running(&lab, "port-forward", script, json!({"readinessProbe": probe})).await;
    for protocol in PROTOCOLS {
        let args = ["port-forward", "--address=127.0.0.1", "app", ":8080"];
        let mut forward = Dialogue::start(&mut protocol.kubectl(&namespace, &args));
        let line = forward.line_with("Forwarding from").await;
        let url = format!("http://{}/page", line.split(' ').nth(2).unwrap());
        let pages = stdout_of(Command::new("curl").args(["-sS", &url, &url]), b"").await;
        assert_eq!(pages, "served\nserved\n", "{protocol:?}");
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn debug_gives_a_shell_beside_the_target() {
    let lab = Lab::shared().await;
    let namespace = running(&lab, "debug", "exec sleep 987", json!({})).await;
    for (index, protocol) in PROTOCOLS.into_iter().enumerate() {
        let name = format!("debug-{index}");
        let args =
            ["debug", "-qi", "app", "--target=main", "--profile=general", "--image", BUSYBOX];
        let mut command = protocol.kubectl(&namespace, &args);
        let mut shell = Dialogue::start(command.args(["--container", &name, "--", "sh"]));
        shell.say("ps").await;
        shell.line_with("sleep 987").await;
        shell.say("exit").await;
        assert_eq!(shell.exit_code().await, Some(0), "{protocol:?}");
        wait_until("the debug container's log has the listing", async || {
            namespace.kubectl(&["logs", "app", "-c", &name]).await.contains("sleep 987")
        })
        .await;
    }
}
