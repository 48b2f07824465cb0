//! A root folder that is full, and files in it that are cut short.

use std::{io::Write, time::Duration};

use kube::ResourceExt;
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use super::*;
use crate::{
    support::{NODE, mount_tmpfs},
    swap::static_pod,
};

/// Keeps a disk of 2 MiB full during `work`, since the agent frees room as earlier tests' pods go.
async fn while_full(disk: &Path, work: impl Future<Output = ()>) {
    let mut filler = NamedTempFile::new_in(disk).expect("a file");
    let page = [0; 4096];
    let mut fill = || {
        let error = (0..=512).try_for_each(|_| filler.write_all(&page)).expect_err("it has room");
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    };
    fill();
    let refill = async {
        loop {
            tokio::time::sleep(Duration::from_millis(2)).await;
            fill();
        }
    };
    tokio::select! {
        () = work => {}
        () = refill => {}
    }
}

fn is_whole(file: &Path) -> bool {
    fs::read(file).is_ok_and(|json| serde_json::from_slice::<Value>(&json).is_ok())
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_full_disk_and_damaged_files_harm_no_running_pod() {
    let lab = Lab::exclusive().await;
    let namespace = &lab.namespace("full").await;
    let disk = TempDir::new_in(lab.path("run")).unwrap();
    let root = disk.path();
    let _mounted = mount_tmpfs(root.to_str().unwrap(), "2m").await;
    let _agent = start_agent(&lab, &["--root-dir", root.to_str().unwrap()]).await;
    let await_log = async |parts: &[&str]| {
        wait_until(&parts.join(" "), async || {
            let log = fs::read_to_string(lab.path("log/node.log")).unwrap();
            log.lines().any(|line| parts.iter().all(|part| line.contains(part)))
        })
        .await;
    };

    let manifest = static_pod(&lab, namespace, "plane");
    set_settings(namespace, "old").await;
    let volumes = json!([{"name": "config", "configMap": {"name": "settings"}}]);
    namespace.apply(&pod("web", volumes).to_string()).await;
    let plane = &format!("plane-{NODE}");
    let pods = [namespace.wait_for_ready("web").await, namespace.wait_for_ready(plane).await];
    let assert_unharmed = async || {
        for before in &pods {
            assert_eq!(shell(namespace, &before.name_any(), "echo here").await, "here\n");
            assert_eq!(
                identity(&namespace.wait_for_ready(&before.name_any()).await),
                identity(before)
            );
        }
    };
    let static_uid = &pods[1].annotations()["kubernetes.io/config.mirror"];
    let copy = root.join("podwright/offline");
    let settings = copy.join(format!("configmap_{}_settings.json", namespace.name()));
    let stored = [
        root.join("podwright/manifests.json"),
        root.join(format!("pods/{static_uid}/podwright-status.json")),
        copy.join(format!("pod_{}.json", pods[0].uid().unwrap())),
        settings.clone(),
    ];
    wait_until("all is stored", async || stored.iter().all(|file| is_whole(file))).await;
    wait_until("it is stored as ready", async || holds(&stored[1], r#""ready":true"#)).await;

    // Each of the three kinds of file gets something new to say.
    lab.kill("node").await;
    while_full(root, async {
        lab.again("node").await;
        set_settings(namespace, "new").await;
        shell(namespace, plane, "touch /unready").await;
        for file in [&stored[0], &stored[1], &copy] {
            await_log(&[file.to_str().unwrap(), "No space left on device"]).await;
        }
        assert!(stored.iter().all(|file| is_whole(file)) && holds(&settings, r#""old""#));
        assert_eq!(shell(namespace, "web", "cat /config/a").await, "old");
        shell(namespace, plane, "rm /unready").await;
        assert_unharmed().await;
    })
    .await;
    wait_until("the copy and the volume catch up", async || {
        holds(&settings, r#""new""#) && shell(namespace, "web", "cat /config/a").await == "new"
    })
    .await;

    lab.kill("node").await;
    for file in &stored {
        let whole = fs::read(file).unwrap();
        fs::write(file, &whole[..whole.len() / 2]).unwrap();
    }
    lab.again("node").await;
    for file in &stored {
        await_log(&[file.to_str().unwrap(), "damaged; it is set aside"]).await;
        assert!(file.with_added_extension("bad").exists());
        wait_until("it is written anew", async || is_whole(file)).await;
    }
    assert_unharmed().await;

    drop(manifest);
    namespace.kubectl(&["delete", "pod", "web"]).await;
    wait_until("nothing of the pods is stored", async || {
        let is_ours = |file: &PathBuf| file.to_string_lossy().contains(namespace.name());
        !files_in(&copy).iter().any(is_ours) && !root.join("pods").join(static_uid).exists()
    })
    .await;
}
