//! Troubles that are known from other node agents.

use std::{fs, time::Duration};

use super::*;

/// The number that follows `name` in a file of /proc.
fn figure(file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(file).expect("a file of /proc");
    let rest = text.lines().find_map(|line| line.strip_prefix(name)).expect("the figure");
    rest.split_whitespace().next().and_then(|word| word.parse().ok()).expect("a number")
}

/// k3s-io/k3s#2278. The budget is in docs/faults.md.
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn an_idle_agent_keeps_to_its_budget() {
    const WINDOW: Duration = Duration::from_secs(20);
    let lab = Lab::exclusive().await;
    wait_until("earlier tests' pods are gone", async || {
        fs::read_dir("/var/lib/kubelet/pods").into_iter().flatten().next().is_none()
    })
    .await;
    lab.stop("node").await;
    lab.again("node").await;
    wait_for_renewal(&lab).await;
    wait_for_renewal(&lab).await;
    let process = format!("/proc/{}", lab.script(&["pid", "node"]).await.trim());
    let memory_kb = || figure(&format!("{process}/status"), "RssAnon:");
    let cpu = || {
        let stat = fs::read_to_string(format!("{process}/stat")).unwrap();
        let ticks = stat.split(' ').skip(13).take(2).map(|it| it.parse::<u64>().unwrap());
        Duration::from_millis(10 * ticks.sum::<u64>())
    };

    let (memory_before, cpu_before) = (memory_kb(), cpu());
    tokio::time::sleep(WINDOW).await;
    let (memory, cpu) = (memory_kb(), cpu() - cpu_before);
    println!("{memory_before} kB, then {memory} kB; {cpu:?} of CPU");
    assert!(memory <= 8 * 1024 && memory <= memory_before + 256);
    assert!(cpu <= WINDOW / 200);
}

/// kubernetes/kubernetes#110070
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_probe_script_that_hangs_fails_and_does_not_pile_up() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("hung-probe").await;
    // It passes once, and hangs from then on.
    let script = "echo >>/tmp/tries; mkdir /tmp/passed && exit; exec sleep 7777";
    let mut probed = pod("probed", "sleep 3600");
    probed["spec"]["containers"][0]["readinessProbe"] =
        json!({"exec": {"command": ["sh", "-c", script]}, "periodSeconds": 1, "timeoutSeconds": 2});
    namespace.apply(&probed.to_string()).await;
    let count = async |script: &str| {
        let output = namespace.kubectl(&["exec", "probed", "--", "sh", "-c", script]).await;
        output.trim().parse::<u32>().unwrap()
    };

    namespace.wait_for_phase("probed", "Running").await;
    wait_until("five tries have hung", async || count("cat /tmp/tries | wc -l").await > 5).await;
    let stuck = count("ps | grep 'sleep 777[7]$' | wc -l").await;
    assert!(stuck <= 2, "{stuck} probes are stuck");
    namespace
        .wait_for_pod("probed", |pod| condition(&json!(pod), "Ready")["status"] == "False")
        .await;
}

/// kubernetes/kubernetes#136962
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_leftover_beside_a_manifest_gets_a_warning_that_names_both() {
    let lab = Lab::shared().await;
    let log = follow_log(&lab);
    let [manifest, leftover] =
        ["", ".bak"].map(|end| lab.path(&format!("manifests/kept.yaml{end}")));
    fs::write(&leftover, pod("stale", "true").to_string()).unwrap();
    let warning = format!("skipping {leftover:?}: it looks like a leftover of {manifest:?}");
    wait_until("both are named", async || {
        log().lines().any(|line| line.contains("WARN") && line.contains(&warning))
    })
    .await;
    fs::remove_file(leftover).unwrap();
}
