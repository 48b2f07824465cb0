//! From podwright to the kubelet and back, under pods that have devices.

use std::time::Duration;

use kube::ResourceExt;
use podwright_grpc::Client;
use podwright_plugins::pod_resources::*;
use tokio::process::Command;

use super::*;
use crate::support::{device_plugin, wait_for};

const RESOURCE: &str = "swap.lab.test/gpu";
const CHECKPOINT: &str = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint";
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Ends with `/restart`, and is then restarted.
async fn start(namespace: &Namespace, name: &str) -> Pod {
    let mut pod = pod(name, json!([]));
    let script = "trap exit TERM; until [ -e /restart ]; do sleep 0.2; done";
    pod["spec"]["containers"][0]["command"][2] = script.into();
    pod["spec"]["containers"][0]["resources"] = json!({"limits": {RESOURCE: "1"}});
    namespace.apply(&pod.to_string()).await;
    namespace.wait_for_ready(name).await
}

fn pod_resources() -> Client {
    Client::new(Path::new("/var/lib/kubelet").join(SOCKET))
}

/// Each of our devices as `ID@NUMA-NODE`.
fn shown(devices: &[ContainerDevices]) -> Vec<String> {
    let show = |it: &ContainerDevices| {
        let nodes = it.topology.iter().flat_map(|it| &it.nodes).map(|it| format!("@{}", it.id));
        it.device_ids.concat() + &String::from_iter(nodes)
    };
    let mut all =
        Vec::from_iter(devices.iter().filter(|it| it.resource_name == RESOURCE).map(show));
    all.sort();
    all
}

/// Waits until the agent has the plugin's devices, and until it lists the pods with these.
async fn assert_listed(namespace: &Namespace, expected: &[&str]) {
    wait_until("the plugin has registered", async || {
        let all = pod_resources().call(GET_ALLOCATABLE, &(), TIME_LIMIT).await;
        all.is_ok_and(|all| shown(&all.devices) == ["a", "b@0", "c@0", "c@1"])
    })
    .await;
    let show = |pod: &PodResources| {
        let [main] = &pod.containers[..] else { panic!("one container") };
        format!("{}/{} {}", pod.name, main.name, shown(&main.devices).join(" "))
    };
    let mut listed = wait_for("the agent has the pods", async || {
        let all = pod_resources().call(LIST, &(), TIME_LIMIT).await.ok()?.pod_resources;
        let ours =
            Vec::from_iter(all.iter().filter(|it| it.namespace == namespace.name()).map(show));
        (ours.len() == expected.len()).then_some(ours)
    })
    .await;
    listed.sort();
    assert_eq!(listed, expected);

    let get = async |name: &str| {
        let request = GetPodResourcesRequest {
            pod_name: name.into(),
            pod_namespace: namespace.name().into(),
        };
        let got = pod_resources().call(GET, &request, TIME_LIMIT).await;
        got.map(|it| show(&it.pod_resources.expect("a pod"))).map_err(|error| error.message)
    };
    assert_eq!(get("first").await.as_deref(), Ok(expected[0]));
    assert_eq!(
        get("none").await,
        Err(format!("pod none in namespace {} not found", namespace.name()))
    );
}

/// The container has not been restarted, and once it is, it has the same device.
async fn assert_keeps(namespace: &Namespace, before: &Pod, device: &str) {
    let name = &before.name_any();
    assert_eq!(shell(namespace, name, "echo $LAB_DEVICES").await.trim(), device);
    assert_eq!(identity(&namespace.wait_for_ready(name).await), identity(before));
    shell(namespace, name, "touch /restart").await;
    namespace
        .wait_for_pod(name, |pod| identity(pod)[2] == 1 && identity(pod)[3]["running"].is_object())
        .await;
    assert_eq!(shell(namespace, name, "ls /dev/lab-*").await.trim(), format!("/dev/lab-{device}"));
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn devices_stay_with_their_containers_both_ways_and_outlive_the_checkpoint() {
    let lab = Lab::exclusive().await;
    let (namespace, folder) = (lab.namespace("swap").await, tempfile::tempdir().unwrap());
    let turns = Turns { lab: &lab, namespace: &namespace };
    fs::write(folder.path().join("devices"), "a Healthy\nb Healthy 0\nc Healthy 0 1\nd Unhealthy")
        .unwrap();
    let mut plugin = Command::new(device_plugin());
    let _plugin = plugin.arg(RESOURCE).arg(folder.path()).kill_on_drop(true).spawn().unwrap();
    let ask = ["get", "node", NODE, "-o=jsonpath={.status.allocatable.swap\\.lab\\.test/gpu}"];
    wait_until("the Node has the devices", async || lab.kubectl(&ask).await == "3").await;
    let first = start(&namespace, "first").await;

    turns.kubelet().await;
    assert_listed(&namespace, &["first/main c@0 c@1"]).await;
    let second = start(&namespace, "second").await;
    assert_keeps(&namespace, &first, "c").await;

    turns.podwright().await;
    assert_listed(&namespace, &["first/main c@0 c@1", "second/main b@0"]).await;
    assert_keeps(&namespace, &second, "b").await;

    namespace.kubectl(&["delete", "pod", "first"]).await;
    start(&namespace, "first").await;
    lab.kill("node").await;
    fs::write(CHECKPOINT, "damaged").unwrap();
    lab.again("node").await;
    start(&namespace, "third").await;
    assert_listed(&namespace, &["first/main c@0 c@1", "second/main b@0", "third/main a"]).await;
    let calls = fs::read_to_string(folder.path().join("calls")).unwrap();
    let allocated = calls.lines().filter_map(|line| line.strip_prefix("Allocate "));
    assert_eq!(Vec::from_iter(allocated), ["c", "b", "c", "a"]);
    namespace.kubectl(&["delete", "pods", "--all"]).await;
}
