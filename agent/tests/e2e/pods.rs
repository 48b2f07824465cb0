//! Real workloads in real containers, and agents that come and go under them.

use std::path::Path;

use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::ListParams};
use serde_json::json;
use tokio::process::Command;

use crate::support::{
    BUSYBOX, Lab, Namespace, PAUSE, PODWRIGHT, container_id, ctr, deployment, has_restarted,
    is_ready_again, kill, pod_with, script, wait_until,
};

async fn start_idle(namespace: &Namespace, name: &str) -> Pod {
    let spec = json!({"containers": [{"name": "main", "image": PAUSE}]});
    namespace.start(&pod_with(name, spec)).await
}

async fn is_running(pod: &Pod) -> bool {
    ctr(&["tasks", "list"])
        .await
        .lines()
        .any(|line| line.starts_with(&container_id(pod)) && line.contains("RUNNING"))
}

async fn wait_until_no_trace_of(pod: &Pod) {
    let uid = pod.uid().expect("a UID");
    let filter = format!(r#"labels."io.kubernetes.pod.uid"=={uid}"#);
    wait_until("containerd has nothing of the pod", async || {
        ctr(&["containers", "list", "--quiet", &filter]).await.is_empty()
    })
    .await;

    let folders =
        ["/var/lib/kubelet/pods", "/var/log/pods", "/var/log/containers", "/sys/fs/cgroup"];
    let (by_uid, by_id) = (format!("*{uid}*"), format!("*{}*", container_id(pod)));
    let mut find = Command::new("find");
    // Other tests' pods come and go meanwhile, so find's complaints and exit code mean nothing.
    find.args(folders).args(["-name", &by_uid, "-o", "-name", &by_id]);
    let left = find.output().await.expect("find runs").stdout;
    assert_eq!(String::from_utf8_lossy(&left), "");
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_deployment_of_three_rolls_to_a_new_version() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("roll").await;
    for image in [BUSYBOX, "127.0.0.1:5000/busybox:2"] {
        let mut container = script("trap exit TERM; httpd -f -p 8080 -h /etc & wait");
        container["image"] = image.into();
        container["readinessProbe"] =
            json!({"httpGet": {"port": 8080, "path": "/passwd"}, "periodSeconds": 1});
        namespace.apply(&deployment(3, json!({"containers": [container]})).to_string()).await;
        namespace.kubectl(&["rollout", "status", "deployment/web"]).await;

        wait_until("three pods of this version are all that is left", async || {
            let pods =
                namespace.api::<Pod>().list(&ListParams::default()).await.expect("a list").items;
            let images = pods
                .iter()
                .flat_map(|pod| &pod.spec)
                .flat_map(|spec| spec.containers[0].image.as_deref());
            images.eq([image; 3])
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_job_completes() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("job").await;
    let once = json!({"restartPolicy": "Never", "containers": [script("true")]});
    let spec = json!({"completions": 2, "template": {"spec": once}});
    namespace.apply(&json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "work"}, "spec": spec}).to_string()).await;
    namespace.kubectl(&["wait", "--for=condition=Complete", "--timeout=120s", "job/work"]).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_deleted_pod_leaves_nothing_behind() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("cleanup").await;
    let pod = start_idle(&namespace, "idle").await;
    let link =
        format!("/var/log/containers/idle_{}_main-{}.log", namespace.name(), container_id(&pod));
    assert!(Path::new(&link).exists(), "{link} leads to no log");

    namespace.kubectl(&["delete", "pod", "idle"]).await;
    wait_until_no_trace_of(&pod).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_new_agent_adopts_what_runs_and_stops_what_went_away() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("adopt").await;
    let kept = start_idle(&namespace, "kept").await;
    for signal in ["KILL", "TERM"] {
        let doomed = start_idle(&namespace, "doomed").await;
        if signal == "KILL" {
            lab.kill("node").await
        } else {
            lab.stop("node").await
        }
        namespace.kubectl(&["delete", "pod", "doomed", "--force"]).await;
        assert!(is_running(&doomed).await, "SIG{signal} stopped a container");

        lab.again("node").await;
        wait_until_no_trace_of(&doomed).await;
        let after = namespace.wait_for_ready("kept").await;
        assert_eq!(
            after.resource_version(),
            kept.resource_version(),
            "the status was written again"
        );
        assert!(is_running(&kept).await);
    }

    // It watches what it adopted.
    ctr(&["tasks", "kill", "--signal", "KILL", &container_id(&kept)]).await;
    namespace.wait_for_pod("kept", has_restarted).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_stuck_pull_and_a_slow_stop_delay_no_other_pod() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("stuck").await;
    let stubborn =
        json!({"terminationGracePeriodSeconds": 600, "containers": [script("sleep 3600")]});
    let stubborn = namespace.start(&pod_with("stubborn", stubborn)).await;
    start_idle(&namespace, "first").await;

    lab.signal("registry", "STOP").await;
    namespace.kubectl(&["delete", "pod", "stubborn", "--wait=false"]).await;
    let pulling =
        json!({"containers": [{"name": "main", "image": BUSYBOX, "imagePullPolicy": "Always"}]});
    namespace.apply(&pod_with("pulling", pulling).to_string()).await;
    let events = ["get", "events", "--field-selector=involvedObject.name=pulling"];
    wait_until("the pull has begun", async || namespace.kubectl(&events).await.contains("Pulling"))
        .await;

    start_idle(&namespace, "second").await;
    namespace.kubectl(&["delete", "pod", "pulling", "second"]).await;
    assert!(is_running(&stubborn).await);
    namespace.kubectl(&["delete", "pod", "stubborn", "--grace-period=1"]).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn an_exit_while_containerd_is_down_is_counted() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("outage").await;
    let (kept, killed) =
        (start_idle(&namespace, "kept").await, start_idle(&namespace, "killed").await);
    let tasks = ctr(&["tasks", "list"]).await;
    let pid = tasks
        .lines()
        .find_map(|line| line.strip_prefix(&container_id(&killed))?.split_whitespace().next());

    lab.kill("containerd").await;
    kill("KILL", pid.expect("a task"));
    lab.again("containerd").await;
    namespace.wait_for_pod("killed", is_ready_again).await;
    assert!(is_running(&kept).await);
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_kubelet_and_podwright_adopt_each_others_containers() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("swap").await;
    // An agent starts an ephemeral container only after it has stopped all that it finds outdated.
    let await_sync = async |pod: &str| {
        namespace.kubectl(&["debug", pod, "--image", PAUSE, "--profile=general"]).await;
        let has_started = |pod: &Pod| {
            json!(pod.status)["ephemeralContainerStatuses"][0]["state"]["running"].is_object()
        };
        namespace.wait_for_pod(pod, has_started).await
    };

    let ours = start_idle(&namespace, "ours").await;
    lab.script(&["kubelet"]).await;
    let theirs = start_idle(&namespace, "theirs").await;
    let ours_after = await_sync("ours").await;
    lab.script(&["agent", PODWRIGHT]).await;
    let theirs_after = await_sync("theirs").await;

    for (before, after) in [(&ours, &ours_after), (&theirs, &theirs_after)] {
        assert_eq!(container_id(before), container_id(after));
        assert!(is_running(before).await);
    }
    assert_eq!(
        namespace.kubectl(&["exec", "theirs", "-c", "main", "--", "echo", "here"]).await,
        "here\n"
    );
    namespace.kubectl(&["delete", "pod", "theirs"]).await;
    wait_until_no_trace_of(&theirs).await;
}
