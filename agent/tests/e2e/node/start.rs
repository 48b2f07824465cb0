//! A start that cannot succeed says why.

use std::{path::Path, process::Stdio};

use tokio::process::Command;

use super::*;
use crate::support::{NODE_IP, PODWRIGHT, output_of};

fn run(root_dir: &Path, node_ip: &str) -> Command {
    let mut command = Command::new(PODWRIGHT);
    command.args(["run", "--fail-swap-on=false", "--node-ip", node_ip, "--root-dir"]).arg(root_dir);
    command.kill_on_drop(true);
    command
}

async fn refusal(command: &mut Command) -> String {
    let output = output_of(command, b"").await;
    let message = String::from_utf8(output.stderr).expect("text");
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
    message
}

#[tokio::test]
async fn bad_input_gets_one_line_and_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let root_dir = folder.path().join("root");
    for (args, expected) in [
        (&[][..], "--kubeconfig is missing"),
        (&["--kubeconfig=nowhere"], "/nowhere: No such file"),
        (&["--config=nowhere"], "cannot read the config file"),
        (&["--max-pods=-1"], "--max-pods: -1 is not a whole number"),
    ] {
        let mut command = run(&root_dir, "127.0.0.1");
        let message =
            refusal(command.arg("--hostname-override=n").args(args).current_dir(&folder)).await;
        assert!(message.contains(expected), "{message}");
    }
    assert!(!root_dir.exists());
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_second_agent_is_kept_out_of_the_root_folder() {
    let lab = Lab::shared().await;
    wait_for_renewal(&lab).await;
    let mut second = run(Path::new("/var/lib/kubelet"), NODE_IP);
    let message = refusal(second.arg("--kubeconfig").arg(lab.path("node.kubeconfig"))).await;
    assert!(message.contains("another podwright is using /var/lib/kubelet"), "{message}");
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_dead_socket_and_the_wrong_name_are_waited_out_with_their_causes_in_the_log() {
    let lab = Lab::shared().await;
    let folder = tempfile::tempdir().unwrap();
    let (log, socket) = (folder.path().join("log"), folder.path().join("dead.sock"));
    let mut agent = run(&folder.path().join("root"), NODE_IP)
        .args(["--hostname-override=not-mine", "--port=10251", "--kubeconfig"])
        .arg(lab.path("node.kubeconfig"))
        .arg("--container-runtime-endpoint")
        .arg(&socket)
        .stdin(Stdio::null())
        .stderr(std::fs::File::create(&log).unwrap())
        .spawn()
        .unwrap();
    wait_until("the log names both causes", async || {
        let log = std::fs::read_to_string(&log).unwrap();
        log.contains(socket.to_str().unwrap()) && log.contains("--hostname-override")
    })
    .await;
    assert_eq!(agent.try_wait().unwrap(), None);
}
