//! What a kubelet has put on the Node, and podwright cannot serve.

use std::fs;

use runtime_process::TAINT_KEY;

use super::{neighbour::Neighbour, *};
use crate::support::CsiDriver;

const NAME: &str = "inherited";
const NODE_ID: &str = "csi.volume.kubernetes.io/nodeid";

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn devices_and_drivers_are_withdrawn_but_a_mounted_volume_stays_in_use() {
    let lab = Lab::shared().await;
    let mut node = Neighbour::new(&lab, NAME);
    let [mounted, unmounted] = ["a", "b"].map(|it| format!("kubernetes.io/csi/disk.a.io^{it}"));
    let resources = json!({"a.io/gpu": "2", "a.io/seat": "3", "hugepages-2Mi": "1Gi"});
    let objects = json!({"apiVersion": "v1", "kind": "List", "items": [{
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": NAME, "annotations": {NODE_ID: r#"{"disk.a.io":"1"}"#}},
        "spec": {"taints": [{"key": TAINT_KEY, "effect": "NoSchedule"}]},
        "status": {
            "capacity": resources,
            "volumesInUse": [mounted, unmounted],
            "runtimeHandlers": [{"name": "runc", "features": {"userNamespaces": true}}],
            "features": {"supplementalGroupsPolicy": true},
        },
    }, {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSINode",
        "metadata": {"name": NAME},
        "spec": {"drivers": [{"name": "disk.a.io", "nodeID": "1"}]},
    }]});
    let staged = "root/plugins/kubernetes.io/csi/disk.a.io/0f";
    let checkpoint = json!({"Data": {"RegisteredDevices": {"a.io/gpu": ["0", "1"]}}});
    for (file, content) in [
        ("objects.json", objects),
        ("root/device-plugins/kubelet_internal_checkpoint", checkpoint),
        (
            &format!("{staged}/vol_data.json"),
            json!({"driverName": "disk.a.io", "volumeHandle": "a"}),
        ),
    ] {
        fs::create_dir_all(node.path(file).parent().unwrap()).unwrap();
        fs::write(node.path(file), content.to_string()).unwrap();
    }
    lab.kubectl(&["create", "-f", node.path("objects.json").to_str().unwrap()]).await;
    let point = node.path(staged).join("globalmount").display().to_string();
    sh(&format!("mkdir {point}; mount -t tmpfs disk {point}")).await;

    node.start(&["env"], &["--node-ip=127.0.0.1", "--node-status-update-frequency=1s"]);
    let has_no_id = |it: &Value| {
        condition(&it["status"], "Ready")["status"] == "True"
            && it["metadata"]["annotations"][NODE_ID].is_null()
    };
    let status = &node.wait_for_node("the drivers' IDs have gone", has_no_id).await["status"];
    for list in [&status["capacity"], &status["allocatable"]] {
        assert_eq!(
            [&list["a.io/gpu"], &list["a.io/seat"], &list["hugepages-2Mi"]],
            ["0", "3", "0"]
        );
    }
    let has_one = |it: &Value| it["status"]["volumesInUse"] == json!([mounted]);
    node.wait_for_node("only the mounted volume is in use", has_one).await;
    assert!(status["runtimeHandlers"].is_null() && status["features"].is_null(), "{status}");
    let drivers = ["get", "csinode", NAME, "-o=jsonpath={.spec.drivers[*].name}"];
    wait_until("no driver is listed", async || lab.kubectl(&drivers).await.is_empty()).await;

    sh(&format!("umount {point}")).await;
    // It has a record, so it is in use until its driver has unstaged it.
    let options = format!("--stage --root-dir={}", node.path("root").display());
    let mut driver =
        CsiDriver::install(&lab, "disk.a.io", &node.path("driver"), &options, json!({})).await;
    driver.start("");
    node.wait_for_node("the volume is free", |it| it["status"]["volumesInUse"].is_null()).await;
    assert!(driver.calls().iter().any(|call| call.name == "NodeUnstageVolume"));
    driver.assert_released().await;
    patch_status(&lab, &["node", NAME], json!({"capacity": {"a.io/seat": "4"}})).await;
    node.wait_for_node("it is on offer", |it| it["status"]["allocatable"]["a.io/seat"] == "4")
        .await;
    node.remove().await;
    lab.kubectl(&["delete", "csinode", NAME, "--ignore-not-found"]).await;
}
