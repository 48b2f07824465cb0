//! A probe that hangs, and a runtime that hangs for one pod.

use std::{fs, path::PathBuf, time::Duration};

use k8s_openapi::api::core::v1::Pod;

use super::*;
use crate::support::{Namespace, container_id, kill, try_kill};

/// Runs a pod whose readiness probe passes once, and from then on waits for `child`.
async fn run_with_hanging_probe(namespace: &Namespace, first_process: &str, child: &str) {
    run_with_hanging_probes(namespace, first_process, child, &["readinessProbe"]).await;
}

async fn run_with_hanging_probes(
    namespace: &Namespace,
    first_process: &str,
    child: &str,
    kinds: &[&str],
) {
    let script = format!("echo >>/tmp/tries; mkdir /tmp/passed && exit; {child}; true");
    let mut probed = pod("probed", first_process);
    for kind in kinds {
        probed["spec"]["containers"][0][kind] = json!({"exec": {"command": ["sh", "-c", script]}, "periodSeconds": 1, "timeoutSeconds": 1});
    }
    if let Some(liveness) = probed["spec"]["containers"][0].get_mut("livenessProbe") {
        liveness["failureThreshold"] = 900.into();
    }
    namespace.apply(&probed.to_string()).await;
    namespace.wait_for_phase("probed", "Running").await;
}

async fn lines_printed(namespace: &Namespace, script: &str) -> usize {
    let script = format!("{script}; true");
    namespace.kubectl(&["exec", "probed", "--", "sh", "-c", &script]).await.lines().count()
}

/// kubernetes/kubernetes#110070
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_probe_script_that_hangs_fails_and_does_not_pile_up() {
    // A starved agent can miss a try, which then takes two minutes.
    let lab = Lab::exclusive().await;
    let play = async |child| {
        let namespace = lab.namespace("hung-probe").await;
        run_with_hanging_probe(&namespace, "sleep 8888 & wait", child).await;
        wait_until("six tries have hung", async || {
            lines_printed(&namespace, "cat /tmp/tries").await > 6
        })
        .await;
        let stuck = lines_printed(&namespace, "ps | grep 'sleep 777[7]$'").await;
        assert!(stuck <= 2, "{stuck} of `{child}` are stuck");
        assert_eq!(lines_printed(&namespace, "ps | grep 'sleep 888[8]$'").await, 1);
        namespace
            .wait_for_pod("probed", |pod| {
                condition(&json!(pod.status), "Ready")["status"] == "False"
            })
            .await;
    };
    let two_at_once = async {
        let namespace = lab.namespace("hung-probes").await;
        let kinds = ["readinessProbe", "livenessProbe"];
        run_with_hanging_probes(&namespace, "sleep 8888 & wait", "sleep 7777", &kinds).await;
        wait_until("eight tries have hung", async || {
            lines_printed(&namespace, "cat /tmp/tries").await > 8
        })
        .await;
        assert!(lines_printed(&namespace, "ps | grep 'sleep 777[7]$'").await <= 2);
    };
    tokio::join!(
        play("exec sleep 7777"),
        play("sleep 7777"),
        play("sleep 7777 >/dev/null 2>&1"),
        two_at_once
    );
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_users_job_that_begins_while_a_probe_hangs_is_spared() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("bystander").await;
    // A child out of reach keeps the agent searching for as long as it ever does.
    run_with_hanging_probe(&namespace, "sleep 3600 & wait", "setsid sleep 7777").await;
    wait_until("a try hangs", async || lines_printed(&namespace, "cat /tmp/tries").await > 1).await;

    // Like a probe that hangs, this outlasts the time-out and leaves a child that holds its output.
    let holder = lines_printed(&namespace, "sleep 9999 & sleep 1.5");
    let check = async {
        lines_printed(&namespace, "sleep 8888 >/dev/null 2>&1 & sleep 1.5").await;
        wait_for_renewal(&lab).await;
        wait_for_renewal(&lab).await;
        for job in ["888[8]", "999[9]"] {
            assert_eq!(lines_printed(&namespace, &format!("ps | grep 'sleep {job}$'")).await, 1);
        }
        lines_printed(&namespace, "kill $(ps | awk '/sleep 999[9]$/ {print $1}')").await;
    };
    tokio::join!(holder, check);
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_hanging_probe_does_not_fill_a_container_that_reaps_nothing_with_zombies() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("zombies").await;
    run_with_hanging_probe(&namespace, "exec sleep 3600", "sleep 7777").await;
    let orphans = async |state: &str| {
        lines_printed(&namespace, &format!("grep -s '(sleep) {state} 1 ' /proc/[0-9]*/stat")).await
    };

    wait_until("the bound is reached", async || orphans("Z").await >= 16).await;
    wait_until("a child is left alive", async || orphans("S").await == 1).await;
    wait_for_renewal(&lab).await;
    assert_eq!((orphans("Z").await, orphans("S").await), (16, 1));
}

/// A process that is stopped for as long as this lives.
struct Frozen(String);

/// The PID of the first process of a pod's container.
fn first_process(pod: &Pod) -> String {
    let task =
        format!("/run/containerd/io.containerd.runtime.v2.task/k8s.io/{}", container_id(pod));
    fs::read_to_string(format!("{task}/init.pid")).expect("the container's PID")
}

impl Frozen {
    /// The runtime's shim for a pod, through which each call about that pod goes.
    fn shim_of(pod: &Pod) -> Self {
        let first = first_process(pod);
        let shim = Self(figure(&format!("/proc/{first}/status"), "PPid:").to_string());
        kill("STOP", &shim.0);
        shim
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let has_thawed = try_kill("CONT", &self.0);
        // A second panic would abort all the tests.
        assert!(has_thawed || std::thread::panicking(), "the shim has gone");
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_probe_that_passes_while_the_runtime_is_frozen_has_not_timed_out() {
    const LIMIT: Duration = Duration::from_secs(3);
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("frozen").await;
    let script = "cd /tmp; echo >>tries; rm hold || exit 0; until rm go; do sleep 0.05; done";
    let mut probed = pod("probed", "sleep 3600");
    probed["spec"]["containers"][0]["livenessProbe"] = json!({
        "exec": {"command": ["sh", "-c", script]},
        "periodSeconds": 1, "timeoutSeconds": LIMIT.as_secs(), "failureThreshold": 1,
    });
    let probed = namespace.start(&probed).await;
    let file = |name| PathBuf::from(format!("/proc/{}/root/tmp/{name}", first_process(&probed)));
    let [hold, go, tries] = ["hold", "go", "tries"].map(file);
    let tries = || fs::read(&tries).expect("the container runs").len();
    let pass_unheard = async || {
        fs::write(&go, "").expect("the container runs");
        // It is the runtime's own timer that has to run out.
        tokio::time::sleep(LIMIT + Duration::from_millis(200)).await;
    };

    for is_shim in [true, false] {
        fs::write(&hold, "").expect("the container runs");
        wait_until("a try is under way", async || !hold.exists()).await;
        let before = tries();
        if is_shim {
            let _frozen = Frozen::shim_of(&probed);
            pass_unheard().await;
        } else {
            lab.signal("containerd", "STOP").await;
            pass_unheard().await;
            lab.signal("containerd", "CONT").await;
        }
        wait_until("the probes go on", async || tries() > before).await;
    }
}

/// kubernetes/kubernetes#94829
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_node_stays_ready_and_runs_other_pods_while_the_runtime_hangs_for_one() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("hung-pod").await;
    let frozen = Frozen::shim_of(&namespace.start(&pod("hung", "sleep 3600")).await);
    let ready = async || {
        condition(&lab.wait_for_condition("Ready", "True").await["status"], "Ready").clone()
    };
    let before = ready().await;

    namespace.kubectl(&["delete", "pod", "hung", "--wait=false"]).await;
    // Longer than the runtime as a whole may be silent.
    for round in 0..4 {
        let name = format!("other-{round}");
        namespace.apply(&pod(&name, "true").to_string()).await;
        namespace.wait_for_phase(&name, "Succeeded").await;
        wait_for_renewal(&lab).await;
    }
    assert_eq!(ready().await["lastTransitionTime"], before["lastTransitionTime"]);
    let phase = namespace.kubectl(&["get", "pod", "hung", "-o=jsonpath={.status.phase}"]).await;
    assert_eq!(phase, "Running");

    drop(frozen);
    wait_until("the pod is gone", async || {
        namespace.kubectl(&["get", "pod", "hung", "--ignore-not-found"]).await.is_empty()
    })
    .await;
}
