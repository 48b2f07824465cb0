use std::{
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
};

use podwright_core::compute;

use super::*;

fn is_v2() -> bool {
    Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

/// A setting of a cgroup below the lab's, by its names in both versions.
fn setting(cgroup: &str, [v1, v2]: [&str; 2]) -> Option<i64> {
    let (tree, file) = if is_v2() { ("", v2) } else { (v1.split('.').next()?, v1) };
    let root = std::env::var("LAB_CGROUP").ok()?;
    fs::read_to_string(format!("/sys/fs/cgroup/{tree}{root}/{cgroup}/{file}"))
        .ok()?
        .trim()
        .parse()
        .ok()
}

fn weighs(cgroup: &str, millis: i64) -> bool {
    let shares = compute::cpu_shares(millis);
    let expected = if is_v2() { compute::cpu_weight(shares) } else { shares };
    setting(cgroup, ["cpu.shares", "cpu.weight"]) == Some(expected)
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn reservations_and_limits_reach_the_kernel() {
    const MEMORY: [&str; 2] = ["memory.limit_in_bytes", "memory.max"];
    let lab = Lab::exclusive().await;
    let (namespace, capacity) = (lab.namespace("cgroups").await, memory_capacity(&lab).await);
    let settings =
        "kubeReserved: {memory: 256Mi}\nsystemReserved: {memory: 256Mi}\npodPidsLimit: 40";
    let _tuned = Tuned::start(&lab, settings).await;
    let is_bound = async || setting("kubepods", MEMORY) == Some(capacity - (512 << 20));
    wait_until("all pods are bound to what is not reserved", is_bound).await;

    let resources = json!({"requests": {"cpu": "500m"}, "limits": {"memory": "64Mi"}});
    let forks = "(for i in $(seq 60); do sleep 5 & done) 2>&1";
    create(&namespace, "forker", forks, resources, json!({})).await;
    let uid = namespace.wait_for_phase("forker", "Running").await.metadata.uid.unwrap();
    let pod = format!("kubepods/burstable/pod{uid}");
    assert_eq!([MEMORY, ["pids.max"; 2]].map(|it| setting(&pod, it)), [Some(64 << 20), Some(40)]);
    assert!(weighs(&pod, 500) && weighs("kubepods/besteffort", 0));
    let is_stopped = async || namespace.kubectl(&["logs", "forker"]).await.contains("can't fork");
    wait_until("a fork is refused", is_stopped).await;

    // Pods of earlier tests may still be going.
    wait_until("the class weighs as its pod", async || weighs("kubepods/burstable", 500)).await;
    namespace.kubectl(&["delete", "pod", "forker"]).await;
    wait_until("the class is empty", async || weighs("kubepods/burstable", 0)).await;
    assert_eq!(setting(&pod, MEMORY), None);
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_process_that_the_runtime_has_forgotten_ends_with_its_pod() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("forgotten").await;
    create(&namespace, "host", "", json!({}), json!({})).await;
    let uid = namespace.wait_for_phase("host", "Running").await.metadata.uid.unwrap();
    let mut stray =
        tokio::process::Command::new("sleep").arg("600").kill_on_drop(true).spawn().unwrap();
    let root = std::env::var("LAB_CGROUP").unwrap();
    let trees: &[_] = if is_v2() { &[""] } else { &["cpu", "freezer"] };
    for tree in trees {
        let cgroup = PathBuf::from(format!(
            "/sys/fs/cgroup/{tree}{root}/kubepods/besteffort/pod{uid}/stray"
        ));
        fs::create_dir(&cgroup).unwrap();
        fs::write(cgroup.join("cgroup.procs"), stray.id().unwrap().to_string()).unwrap();
        if *tree == "freezer" {
            fs::write(cgroup.join("freezer.state"), "FROZEN").unwrap();
        }
    }
    namespace.kubectl(&["delete", "pod", "host", "--timeout=100s"]).await;
    assert_eq!(stray.wait().await.unwrap().signal(), Some(9));
}
