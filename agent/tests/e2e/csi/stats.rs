//! What the node tells of a driver's volumes.

use std::fs;

use serde_json::{Value, json};

use crate::{
    support::{CsiDriver, Lab, NODE, wait_for},
    swap::pod,
};

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_drivers_figures_reach_the_summary_and_the_metrics() {
    let lab = Lab::shared().await;
    let namespace = &lab.namespace("csi-stats").await;
    let mut driver = CsiDriver::running(&lab, namespace, "--attach --stage --stats").await;
    driver.claim(namespace, "disk", json!({})).await;
    fs::create_dir(driver.path("volumes/disk")).unwrap();
    fs::write(driver.path("volumes/disk/file"), [0; 1234]).unwrap();
    fs::write(driver.path("abnormal"), "a bad sector").unwrap();
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "disk"}}]);
    namespace.apply(&pod("app", volumes).to_string()).await;
    namespace.wait_for_ready("app").await;
    let get = async |path| {
        lab.kubectl(&["get", "--raw", &format!("/api/v1/nodes/{NODE}/proxy/{path}")]).await
    };

    let mut volume = wait_for("the volume is measured", async || {
        let summary: Value = serde_json::from_str(&get("stats/summary").await).unwrap();
        let pods = summary["pods"].as_array()?.iter();
        let mut all = pods.flat_map(|pod| pod["volume"].as_array()).flatten();
        all.find(|it| it["pvcRef"]["namespace"] == namespace.name()).cloned()
    })
    .await;
    volume.as_object_mut().unwrap().remove("time").expect("a time");
    // No file system has these figures: they can only be the driver's.
    let size = 1 << 30;
    let expected = json!({
        "name": "data", "pvcRef": {"name": "disk", "namespace": namespace.name()},
        "capacityBytes": size, "usedBytes": 1234, "availableBytes": size - 1234,
        "inodes": 1000, "inodesUsed": 1, "inodesFree": 999,
        "volumeHealthStats": {"abnormal": true},
    });
    assert_eq!(volume, expected);

    let (page, name) = (get("metrics").await, namespace.name());
    for (series, figure) in [
        ("capacity_bytes", size),
        ("used_bytes", 1234),
        ("available_bytes", size - 1234),
        ("inodes", 1000),
        ("inodes_used", 1),
        ("inodes_free", 999),
        ("health_status_abnormal", 1),
    ] {
        let labels = [("namespace", name), ("persistentvolumeclaim", "disk")];
        let found = sample(&page, &format!("kubelet_volume_stats_{series}"), &labels);
        assert_eq!(found, Some(f64::from(figure)), "{series}");
    }

    namespace.kubectl(&["delete", "pod", "app"]).await;
    driver.assert_released().await;
    let (page, plugin) = (get("metrics").await, format!("kubernetes.io/csi:{name}"));
    for operation in ["volume_mount", "volume_unmount", "unmount_device"] {
        let labels =
            [("operation_name", operation), ("volume_plugin", &plugin), ("status", "success")];
        let total =
            |part| sample(&page, &format!("storage_operation_duration_seconds_{part}"), &labels);
        assert_eq!(total("count"), Some(1.0), "{operation}");
        // The driver takes 20 ms over each call.
        assert!(total("sum") >= Some(0.02), "{operation}");
    }
}

fn sample(page: &str, series: &str, labels: &[(&str, &str)]) -> Option<f64> {
    let is_wanted = |line: &&str| {
        line.starts_with(&format!("{series}{{"))
            && labels.iter().all(|(key, value)| line.contains(&format!("{key}=\"{value}\"")))
    };
    let (_, numbers) = page.lines().find(is_wanted)?.rsplit_once('}')?;
    numbers.split_whitespace().next()?.parse().ok()
}
