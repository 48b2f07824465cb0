//! `kubectl logs`.

use std::fs;

use k8s_openapi::{api::core::v1::ContainerStatus, api::core::v1::Pod, jiff::Timestamp};
use serde_json::json;
use tokio::process::Command;

use super::{Dialogue, create};
use crate::support::{CONTAINERD, Lab, Namespace, output_of};

fn main_status(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.first()
}

async fn logs(namespace: &Namespace, flags: &[&str]) -> Vec<u8> {
    let output = namespace.try_kubectl(&[&["logs", "app"], flags].concat()).await;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn logs_are_what_was_written_and_each_option_narrows_them() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("logs").await;
    let script = r"head -c 100000 /dev/zero | tr '\0' x; printf '\n\377\376\n'; sleep 2; echo late";
    create(&namespace, "Never", script, json!({})).await;
    namespace.wait_for_phase("app", "Succeeded").await;

    let written = [&[b'x'; 100_000][..], b"\n\xff\xfe\nlate\n"].concat();
    assert!(logs(&namespace, &[]).await == written);
    assert!(logs(&namespace, &["--follow", "--since=1h"]).await == written);
    assert_eq!(logs(&namespace, &["--tail=2"]).await, b"\xff\xfe\nlate\n");
    assert_eq!(logs(&namespace, &["--limit-bytes=3"]).await, b"xxx");

    let stamped = logs(&namespace, &["--timestamps"]).await;
    let stamped = String::from_utf8_lossy(&stamped);
    let lines: Vec<_> = stamped.lines().map(|line| line.split_once(' ').unwrap()).collect();
    let [(_, long), _, (time, "late")] = lines[..] else { panic!("{} lines", lines.len()) };
    assert_eq!(long.len(), 100_000);
    let since = format!("--since-time={:.0}", time.parse::<Timestamp>().unwrap());
    assert_eq!(logs(&namespace, &[&since]).await, b"late\n");
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn previous_shows_the_run_before() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("logs-previous").await;
    let script = "[ -e /dev/shm/ran ] && echo second && exec sleep 999; >/dev/shm/ran; echo first";
    create(&namespace, "Always", script, json!({})).await;
    let runs_again = |pod: &Pod| main_status(pod).is_some_and(|c| c.restart_count == 1 && c.ready);
    namespace.wait_for_pod("app", runs_again).await;
    assert_eq!(logs(&namespace, &["--previous"]).await, b"first\n");
    assert_eq!(logs(&namespace, &["--follow", "--limit-bytes=6"]).await, b"second");
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_container_that_never_ran_says_why() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("logs-waiting").await;
    let absent = json!({"image": "127.0.0.1:5000/absent:1", "imagePullPolicy": "Never"});
    create(&namespace, "Never", "true", absent).await;
    let waits =
        |pod: &Pod| json!(main_status(pod))["state"]["waiting"]["reason"] == "ErrImageNeverPull";
    namespace.wait_for_pod("app", waits).await;
    assert_eq!(
        String::from_utf8_lossy(&namespace.try_kubectl(&["logs", "app"]).await.stderr),
        "Error from server (BadRequest): \
         container \"main\" in pod \"app\" is waiting to start: ErrImageNeverPull\n"
    );
}

/// Rotates as a node agent does: a rename, then CRI's `ReopenContainerLog`.
async fn rotate(log: &str, round: usize, container_id: &str) {
    fs::rename(log, format!("{log}.20260101-00000{round}")).expect("the log exists");
    let length = u8::try_from(container_id.len()).expect("a short ID");
    let message = [&[0, 0, 0, 0, length + 2, 0x0a, length], container_id.as_bytes()].concat();
    let mut curl = Command::new("curl");
    curl.args(["-sS", "--http2-prior-knowledge", "--data-binary", "@-", "--unix-socket"])
        .arg(CONTAINERD.trim_start_matches("unix://"))
        .args(["-H", "content-type: application/grpc", "-H", "te: trailers"])
        .arg("http://localhost/runtime.v1.RuntimeService/ReopenContainerLog");
    let reply = output_of(&mut curl, &message).await;
    assert!(fs::exists(log).expect("a readable folder"), "not reopened: {reply:?}");
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn following_loses_and_repeats_no_line_across_rotations() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("logs-rotation").await;
    let script = "i=0; until [ -e /dev/shm/stop ]; do echo $((i+=1)); usleep 2000; done; echo end";
    create(&namespace, "Never", script, json!({})).await;
    let pod = namespace.wait_for_ready("app").await;
    let id = main_status(&pod).unwrap().container_id.as_ref().unwrap();
    let uid = pod.metadata.uid.as_ref().unwrap();
    let log = format!("/var/log/pods/{}_app_{uid}/main/0.log", namespace.name());

    let mut follower = Dialogue::start(&mut namespace.kubectl_command(&["logs", "-f", "app"]));
    let mut lines = Vec::new();
    for round in 0..3 {
        for _ in 0..20 {
            lines.push(follower.line().await.expect("the stream goes on"));
        }
        rotate(&log, round, id.trim_start_matches("containerd://")).await;
    }
    // The container may exit before the command that ends it has reported back.
    namespace.try_kubectl(&["exec", "app", "--", "touch", "/dev/shm/stop"]).await;
    while let Some(line) = follower.line().await {
        lines.push(line);
    }
    // kubernetes/kubernetes#11046
    let tail = logs(&namespace, &[&format!("--tail={}", lines.len() - 1)]).await;
    assert!(String::from_utf8_lossy(&tail).lines().eq(&lines[1..]));
    assert_eq!(lines.pop().as_deref(), Some("end"));
    for (index, line) in lines.iter().enumerate() {
        assert_eq!(*line, (index + 1).to_string());
    }
    assert_eq!(follower.exit_code().await, Some(0));
}
