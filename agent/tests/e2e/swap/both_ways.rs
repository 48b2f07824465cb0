//! From the kubelet to podwright and back, under running pods.

use std::{fs, path::Path};

use kube::ResourceExt;
use tempfile::TempDir;
use tokio::process::Command;

use super::*;
use crate::{
    csi::Writer,
    join::check::Report,
    support::{CsiDriver, PAUSE, stdout_of},
};

const WRITE: &str = "for dir in scratch memory host disk part; do echo $dir >/$dir/$HOSTNAME; done";
const READ: &str = "cat /scratch/$HOSTNAME /memory/$HOSTNAME /host/$HOSTNAME /disk/$HOSTNAME \
                    /part/$HOSTNAME /scratch/part/$HOSTNAME /key /facts/name";

fn with_every_volume(name: &str, host: &Path, on_resize: &str) -> String {
    let facts = json!({"items": [{"path": "name", "fieldRef": {"fieldPath": "metadata.name"}}]});
    let mut pod = pod(
        name,
        json!([
            {"name": "scratch", "emptyDir": {}},
            {"name": "memory", "emptyDir": {"medium": "Memory"}},
            {"name": "host", "hostPath": {"path": host}},
            {"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}},
            {"name": "config", "configMap": {"name": "settings"}},
            {"name": "secret", "secret": {"secretName": "settings"}},
            {"name": "facts", "downwardAPI": facts},
            {"name": "fixed", "configMap": {"name": "fixed"}},
        ]),
    );
    let main = &mut pod["spec"]["containers"][0];
    main["volumeMounts"][7] = json!({"name": "fixed", "mountPath": "/key", "subPath": "a"});
    let part = json!({"name": "scratch", "mountPath": "/part", "subPath": "part"});
    main["volumeMounts"].as_array_mut().expect("a list").push(part);
    main["resources"] = json!({"requests": {"cpu": "10m"}, "limits": {"memory": "64Mi"}});
    main["resizePolicy"] = json!([{"resourceName": "memory", "restartPolicy": on_resize}]);
    main["readinessProbe"] = json!({"exec": {"command": ["true"]}, "timeoutSeconds": 60});
    pod["spec"]["securityContext"] = json!({"fsGroup": 2000});
    pod.to_string()
}

async fn start(namespace: &Namespace, name: &str, host: &Path, on_resize: &str) -> Pod {
    namespace.apply(&with_every_volume(name, host, on_resize)).await;
    let pod = namespace.wait_for_ready(name).await;
    assert_eq!(shell(namespace, name, WRITE).await, "");
    pod
}

/// The agent refreshes the pod's files, and has neither restarted it nor lost its data.
async fn assert_adopted(namespace: &Namespace, before: &Pod, setting: &str) {
    let name = &before.name_any();
    // The kubelet would wait for its periodic sync.
    namespace.kubectl(&["annotate", "pod", name, "--overwrite", &format!("at={setting}")]).await;
    // An agent starts an ephemeral container only after it has stopped all that it finds outdated.
    namespace.kubectl(&["debug", name, "--image", PAUSE, "--profile=general", "-c", setting]).await;
    let has_synced = |pod: &Pod| {
        let all = pod.status.iter().flat_map(|it| it.ephemeral_container_statuses.iter().flatten());
        all.filter(|it| it.name == setting).flat_map(|it| &it.state).any(|it| it.running.is_some())
    };
    namespace.wait_for_pod(name, has_synced).await;
    wait_until("the files have the edit", async || {
        shell(namespace, name, "cat /config/a /secret/a").await == setting.repeat(2)
    })
    .await;
    assert_eq!(identity(&namespace.wait_for_ready(name).await), identity(before));
    assert_has_its_data(namespace, name).await;
    assert_eq!(namespace.kubectl(&["logs", name, "-c=main"]).await, "began\n");
}

async fn assert_has_its_data(namespace: &Namespace, name: &str) {
    let data = format!("scratch\nmemory\nhost\ndisk\npart\npart\nfixed{name}");
    assert_eq!(shell(namespace, name, READ).await, data);
    let token = shell(namespace, name, "cat /var/run/secrets/kubernetes.io/*/token").await;
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
    let mut ask =
        namespace.kubectl_command(&["create", "-f=-", "-o=jsonpath={.status.authenticated}"]);
    assert_eq!(stdout_of(&mut ask, review.to_string().as_bytes()).await, "true");
}

async fn assert_static_adopted(namespace: &Namespace, before: &Pod) {
    let name = &before.name_any();
    assert_eq!(shell(namespace, name, "cat /scratch/note").await, "kept\n");
    assert_eq!(namespace.kubectl(&["logs", name]).await, "began\n");
    assert_eq!(identity(&namespace.wait_for_ready(name).await), identity(before));
}

/// Sets or, with `false`, removes what another controller would.
async fn mark_node(lab: &Lab, is_set: bool) {
    let mut condition = json!({"type": "ExampleProblem", "status": "False", "reason": "Fine"});
    if !is_set {
        condition["$patch"] = "delete".into();
    }
    let seats = json!({"example.com/seat": is_set.then_some("3")});
    let patch =
        json!({"status": {"conditions": [condition], "capacity": seats, "allocatable": seats}});
    lab.kubectl(&["patch", "node", NODE, "--subresource=status", "-p", &patch.to_string()]).await;
}

async fn marks(lab: &Lab) -> String {
    let marks = r#"{.status.conditions[?(@.type=="ExampleProblem")].reason} {.status.capacity.example\.com/seat} {.status.allocatable.example\.com/seat}"#;
    lab.kubectl(&["get", "node", NODE, &format!("-o=jsonpath={marks}")]).await
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn pods_keep_their_containers_and_data_from_the_kubelet_to_podwright_and_back() {
    let lab = Lab::exclusive().await;
    let namespace = &lab.namespace("swap").await;
    let mut driver = CsiDriver::running(&lab, namespace, "--attach --stage").await;
    driver.claim(namespace, "csi-theirs", json!({})).await;
    driver.claim(namespace, "csi-ours", json!({})).await;
    let turns = Turns { lab: &lab, namespace };
    let [host, disk] = [(); 2].map(|()| TempDir::new_in(lab.path("run")).unwrap());
    turns.kubelet().await;
    let their_writer = Writer::create(namespace, "their-writer", "csi-theirs").await;
    mark_node(&lab, true).await;
    let manifest = static_pod(&lab, namespace, "plane");
    namespace.kubectl(&["create", "configmap", "fixed", "--from-literal=a=fixed"]).await;
    set_settings(namespace, "one").await;
    claim_disk(namespace, json!({"local": {"path": disk.path()}})).await;
    let theirs = start(namespace, "theirs", host.path(), "RestartContainer").await;
    let plane = namespace.wait_for_ready(&format!("plane-{NODE}")).await;
    shell(namespace, &plane.name_any(), "echo kept >/scratch/note").await;
    let their_writer = their_writer.started(&driver).await;
    let report = Report::of_node(&lab, &[]).await;
    report.assert_problems(&[]);
    let lists_driver = |line: &str| line.starts_with("ok") && line.contains(namespace.name());
    assert!(report.0.lines().any(lists_driver), "{}", report.0);

    turns.podwright().await;
    set_settings(namespace, "two").await;
    assert_adopted(namespace, &theirs, "two").await;
    assert_static_adopted(namespace, &plane).await;
    their_writer.assert_undisturbed(&driver).await;
    assert_eq!(marks(&lab).await, "Fine 3 3");
    let ready_since = |pod: &Pod| {
        let mut conditions = pod.status.iter().flat_map(|it| it.conditions.iter().flatten());
        conditions.find(|it| it.type_ == "Ready").unwrap().last_transition_time.clone()
    };
    for before in [&theirs, &plane] {
        let after = namespace.wait_for_ready(&before.name_any()).await;
        assert_eq!(ready_since(&after), ready_since(before), "{} flapped", before.name_any());
    }

    // Only the alias on disk can vouch for a manifest that is now newer than its pod.
    fs::write(&manifest, fs::read(&manifest).unwrap()).unwrap();
    lab.kill("node").await;
    lab.again("node").await;
    let our_writer = Writer::create(namespace, "our-writer", "csi-ours").await;
    let ours = start(namespace, "ours", host.path(), "NotRequired").await;
    // A kubelet restarts this one unless it knows its size.
    let rigid = start(namespace, "rigid", host.path(), "RestartContainer").await;
    assert_static_adopted(namespace, &plane).await;
    let our_writer = our_writer.started(&driver).await;

    set_settings(namespace, "three").await;
    turns.kubelet().await;
    for pod in [&theirs, &ours, &rigid] {
        assert_adopted(namespace, pod, "three").await;
    }
    assert_static_adopted(namespace, &plane).await;
    their_writer.assert_undisturbed(&driver).await;
    our_writer.assert_undisturbed(&driver).await;
    // Each agent takes down a CSI volume that the other set up.
    namespace.kubectl(&["delete", "pod", "our-writer"]).await;
    wait_until("the kubelet has unstaged the volume", async || {
        driver.calls().iter().any(|call| call.name == "NodeUnstageVolume")
    })
    .await;

    // What the kubelet set up serves a new container, and is taken down.
    turns.podwright().await;
    shell(namespace, "theirs", "kill 1").await;
    let has_restarted = |pod: &Pod| json!(pod.status)["containerStatuses"][0]["restartCount"] == 1;
    namespace.wait_for_pod("theirs", has_restarted).await;
    assert_has_its_data(namespace, "theirs").await;
    their_writer.assert_undisturbed(&driver).await;
    drop(manifest);
    namespace.kubectl(&["delete", "pod", "theirs", "ours", "rigid", "their-writer"]).await;
    driver.assert_released().await;
    our_writer.assert_nothing_lost(&driver);
    their_writer.assert_nothing_lost(&driver);
    let static_uid = plane.annotations()["kubernetes.io/config.mirror"].clone();
    for uid in [theirs.uid().unwrap(), ours.uid().unwrap(), rigid.uid().unwrap(), static_uid] {
        let folder = Path::new("/var/lib/kubelet/pods").join(&uid);
        wait_until("the pod's folder has gone", async || !folder.exists()).await;
        assert!(!stdout_of(&mut Command::new("mount"), b"").await.contains(&uid));
    }
    assert_eq!(fs::read_to_string(disk.path().join("theirs")).unwrap(), "disk\n");
    mark_node(&lab, false).await;
    lab.kubectl(&["delete", "persistentvolume", namespace.name(), "--wait=false"]).await;
}
