//! Volumes of a kind that podwright does not manage, and folders that no pod claims.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use tokio::process::Command;

use super::*;
use crate::{
    join::check::Report,
    support::{NODE_IP, output_of, stdout_of},
};

const ROOT: &str = "/var/lib/kubelet";

/// A FlexVolume driver, which is the least that makes a kubelet mount something of its own kind.
const DRIVER: &str = r#"#!/bin/sh
case $1 in
  init) ;;
  mount) mkdir -p "$2" && mount -t tmpfs -o size=1m flex "$2" ;;
  unmount) umount "$2" ;;
  *) echo '{"status": "Not supported"}'; exit ;;
esac
echo '{"status": "Success", "capabilities": {"attach": false}}'
"#;

/// Every path in the root folder with its time, and every mount there.
async fn root_folder() -> String {
    let list = format!("find {ROOT} -printf '%p %C@\\n' | sort; grep {ROOT} /proc/mounts");
    stdout_of(Command::new("sh").args(["-c", &list]), b"").await
}

/// The complaints of a `podwright run` that fails.
async fn failed_run(lab: &Lab) -> String {
    let mut run = Command::new(PODWRIGHT);
    run.args(["run", "--hostname-override", NODE, "--node-ip", NODE_IP]);
    run.arg("--config").arg(lab.path("kubelet.yaml"));
    let output = output_of(run.arg("--kubeconfig").arg(lab.path("node.kubeconfig")), b"").await;
    assert!(!output.status.success());
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_first_run_names_what_it_cannot_take_over_and_changes_nothing() {
    let lab = Lab::exclusive().await;
    let namespace = &lab.namespace("refuse").await;
    let turns = Turns { lab: &lab, namespace };
    let driver = lab.path("flex/example.com~memory/memory");
    fs::create_dir_all(driver.parent().unwrap()).unwrap();
    fs::write(&driver, DRIVER).unwrap();
    fs::set_permissions(&driver, fs::Permissions::from_mode(0o755)).unwrap();
    turns.kubelet().await;
    let flex = json!({"driver": "example.com/memory"});
    claim_disk(namespace, json!({"flexVolume": flex})).await;
    let pods = [
        ("inline", json!([{"name": "disk", "flexVolume": flex}])),
        ("claimed", json!([{"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}])),
        ("plain", json!([])),
    ];
    for (name, volumes) in &pods {
        namespace.apply(&pod(name, volumes.clone()).to_string()).await;
    }
    let mut before = Vec::new();
    for (name, _) in &pods {
        before.push(identity(&namespace.wait_for_ready(name).await));
    }
    let said = failed_run(&lab).await;
    assert!(said.contains("a kubelet is using /var/lib/kubelet; stop it first"), "{said}");
    Report::of_node(&lab, &[])
        .await
        .assert_problems(&["/claimed is running", "/inline is running"]);

    lab.stop("node").await;
    let found = root_folder().await;
    let (said, ns) = (failed_run(&lab).await, namespace.name());
    for part in [
        format!("{ns}/inline is running, and spec.volumes[0].flexVolume: not supported"),
        format!(
            "{ns}/claimed is running, and this node does not support its volumes {ns} (example.com/memory)"
        ),
        "nothing has been changed".into(),
    ] {
        assert!(said.contains(&part), "{said}");
    }
    assert!(!said.contains("/plain"), "{said}");
    assert_eq!(root_folder().await, found);

    lab.again("node").await;
    namespace.kubectl(&["delete", "pod", "inline", "claimed"]).await;
    turns.podwright().await;
    assert_eq!(shell(namespace, "plain", "echo here").await, "here\n");
    assert_eq!(identity(&namespace.wait_for_ready("plain").await), before[2]);
    fs::remove_dir_all(driver.parent().unwrap()).unwrap();
    lab.kubectl(&["delete", "persistentvolume", ns, "--wait=false"]).await;
}

async fn bind(from: &Path, at: &Path) {
    fs::create_dir_all(at).expect("a mount point");
    stdout_of(Command::new("mount").arg("--bind").args([from, at]), b"").await;
}

/// kubernetes/kubernetes#60987, where the runtime has forgotten the pods too.
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_folder_of_no_pod_goes_unless_it_holds_a_foreign_volume() {
    let lab = Lab::exclusive().await;
    let host = TempDir::new_in(lab.path("run")).unwrap();
    fs::write(host.path().join("keep"), "precious").unwrap();
    lab.kill("node").await;
    let [ours, mixed, lost] = ["orphan-ours", "orphan-mixed", "lost+found"]
        .map(|it| PathBuf::from(format!("{ROOT}/pods/{it}")));
    let (local, iscsi) =
        ("volumes/kubernetes.io~local-volume/pv", "volumes/kubernetes.io~iscsi/pv-2/mount");
    for place in [ours.join(local), mixed.join(local), mixed.join(iscsi)] {
        bind(host.path(), &place).await;
    }
    fs::create_dir(&lost).unwrap();
    lab.again("node").await;

    wait_until("our volumes have gone", async || !ours.exists() && !mixed.join(local).exists())
        .await;
    wait_until("the log names the foreign volume", async || {
        fs::read_to_string(lab.path("log/node.log"))
            .unwrap()
            .contains("iscsi/pv-2 is a volume of a kind")
    })
    .await;
    assert_eq!(fs::read_to_string(mixed.join(iscsi).join("keep")).unwrap(), "precious");

    // As its driver would.
    stdout_of(Command::new("umount").arg(mixed.join(iscsi)), b"").await;
    fs::remove_dir_all(mixed.join("volumes/kubernetes.io~iscsi")).unwrap();
    wait_until("the folder has gone", async || !mixed.exists()).await;
    assert_eq!(fs::read_to_string(host.path().join("keep")).unwrap(), "precious");
    fs::remove_dir(lost).expect("the file system's own folder is no pod's");
}
