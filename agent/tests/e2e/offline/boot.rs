//! A boot with no API server.

use std::os::unix::fs::PermissionsExt;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::{support::wait_for, swap::claim_disk};

const COPY: &str = "/var/lib/kubelet/podwright/offline";
const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

/// Ends the pod's processes and empties its tmpfs, as a power cut does.
async fn cut_power(pod: &Pod) {
    let uid = pod.uid().expect("a UID");
    sh(&format!(
        r#"export CONTAINERD_NAMESPACE=k8s.io
        for id in $(ctr containers list --quiet 'labels."io.kubernetes.pod.uid"=={uid}'); do
          ctr tasks kill --signal KILL "$id" || true
        done
        grep -o '/var/lib/kubelet/pods/{uid}[^ ]*' /proc/mounts | sort -ru | xargs -r umount"#
    ))
    .await;
}

/// kubeedge/kubeedge#3618
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_last_known_pods_start_and_then_the_api_server_wins() {
    let lab = Lab::exclusive().await;
    let namespace = &lab.namespace("offline").await;
    let (ns, disk) = (namespace.name(), TempDir::new_in(lab.path("run")).unwrap());
    set_settings(namespace, "old").await;
    namespace
        .kubectl(&["create", "secret", "generic", "variables", "--from-literal=WORD=hush"])
        .await;
    namespace.kubectl(&["create", "service", "clusterip", "db", "--tcp=5432"]).await;
    claim_disk(namespace, json!({"local": {"path": disk.path()}})).await;
    let mut kept = pod(
        "kept",
        json!([
            {"name": "config", "configMap": {"name": "settings"}},
            {"name": "secret", "secret": {"secretName": "settings"}},
            {"name": "optional", "secret": {"secretName": "missing", "optional": true}},
            {"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}},
        ]),
    );
    let main = &mut kept["spec"]["containers"][0];
    main["envFrom"] = json!([{"secretRef": {"name": "variables"}}]);
    main["command"][2] = json!(format!(
        "echo run >>/disk/runs; test -s {TOKEN} && echo $$(cat /config/a /secret/a) $WORD \
         $DB_SERVICE_PORT $KUBERNETES_SERVICE_PORT $$(cat /disk/runs); trap exit TERM; sleep 3600 & wait"
    ));
    namespace.apply(&format!("{kept}\n{}", pod("moved", json!([])))).await;
    let (kept, moved) =
        (namespace.wait_for_ready("kept").await, namespace.wait_for_ready("moved").await);

    // The flag comes to pods that already run, so the agent has no need of its own for what it saves.
    let agent = start_agent(&lab, &[]).await;
    let copy = Path::new(COPY);
    let of_ours = |file: &&PathBuf| {
        let name = file.to_string_lossy();
        [ns, &kept.uid().unwrap(), &moved.uid().unwrap()].iter().any(|part| name.contains(part))
    };
    // Two pods and their tokens, two ConfigMaps, three Secrets, the claim and the Services.
    wait_until("the copy is whole", async || {
        files_in(copy).iter().filter(of_ours).filter(|it| it.extension().unwrap() == "json").count()
            == 11
    })
    .await;
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert!(
        mode(copy) == 0o700 && files_in(copy).iter().filter(of_ours).all(|it| mode(it) == 0o600)
    );

    lab.kill("node").await;
    namespace.kubectl(&["delete", "pod", "moved", "--force"]).await;
    set_settings(namespace, "new").await;
    lab.kill("apiserver").await;
    cut_power(&kept).await;
    cut_power(&moved).await;
    lab.again("node").await;
    wait_until("both pods run again", async || {
        ask(ns, &["logs", "kept"]).await == "oldold hush 5432 443 run run\n"
            && ask(ns, &["pods"]).await.matches("1/1").count() == 2
    })
    .await;
    let volumes = format!("/var/lib/kubelet/pods/{}/volumes", kept.uid().unwrap());
    let read_token = format!("cat {volumes}/kubernetes.io~projected/*/token");
    let saved_token = sh(&read_token).await;

    lab.again("apiserver").await;
    let moved_dir = Path::new("/var/lib/kubelet/pods").join(moved.uid().unwrap());
    wait_until("the pod that has moved is gone", async || !moved_dir.exists()).await;
    wait_until("the edits have come", async || {
        shell(namespace, "kept", "cat /config/a /secret/a").await == "newnew"
    })
    .await;
    wait_until("the token is new", async || sh(&read_token).await != saved_token).await;
    let restarts = wait_for("the status is written", async || {
        Some(identity(&namespace.wait_for_ready("kept").await)[2].clone()).filter(|it| *it != 0)
    });
    assert_eq!(restarts.await, 1);
    assert_eq!(fs::read_to_string(disk.path().join("runs")).unwrap(), "run\nrun\n");

    assert!(
        files_in(copy).iter().any(|file| file.ends_with(format!("secret_{ns}_variables.json")))
    );
    drop(agent);
    wait_until("the copy goes with the flag", async || !copy.exists()).await;
    namespace.kubectl(&["delete", "pod", "kept"]).await;
    lab.kubectl(&["delete", "persistentvolume", ns, "--wait=false"]).await;
}
