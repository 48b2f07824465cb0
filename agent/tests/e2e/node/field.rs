//! Troubles that are known from other node agents.

use std::{fs, time::Duration};

use super::*;

/// k3s-io/k3s#2278. The budget is in docs/reference/faults.md.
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

/// kubernetes/kubernetes#136962
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_leftover_beside_a_manifest_gets_a_warning_that_names_both() {
    let lab = Lab::shared().await;
    let log = lab.follow_log();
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
