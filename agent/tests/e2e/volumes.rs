//! What a comparison with the kubelet cannot show of volumes: speed, safety, and the node's disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::{
    Lab, Namespace, figure, is_ready_again, main_status, stdout_of, wait_until, wait_within,
};
use crate::swap::{self, claim_disk};

const IDLE: &str = "trap exit TERM; sleep 3600 & wait";

/// A pod for the scheduler that runs `script`, with each volume at `/NAME`.
fn pod(name: &str, script: &str, volumes: Value) -> Value {
    let mut pod = swap::pod(name, volumes);
    pod["spec"].as_object_mut().expect("a spec").remove("nodeName");
    pod["spec"]["containers"][0]["command"][2] = script.into();
    pod["spec"]["terminationGracePeriodSeconds"] = 1.into();
    pod
}

/// Sets the keys `a` and `b` of both the ConfigMap and the Secret `settings`.
async fn set_settings(namespace: &Namespace, value: &str) {
    let object = |kind: &str, field: &str| {
        let metadata = json!({"name": "settings"});
        json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, field: {"a": value, "b": value}})
    };
    namespace
        .apply(&format!("{}\n{}", object("ConfigMap", "data"), object("Secret", "stringData")))
        .await;
}

fn config() -> Value {
    json!({"name": "config", "configMap": {"name": "settings"}})
}

fn secret() -> Value {
    json!({"name": "secret", "secret": {"secretName": "settings"}})
}

fn scratch() -> Value {
    json!({"name": "scratch", "emptyDir": {}})
}

async fn shell(namespace: &Namespace, pod: &str, script: &str) -> String {
    namespace.kubectl(&["exec", pod, "--", "sh", "-c", script]).await
}

fn pod_dir(pod: &Pod) -> PathBuf {
    Path::new("/var/lib/kubelet/pods").join(pod.uid().expect("a UID"))
}

fn mounts_of(pod: &Pod) -> Vec<String> {
    let (all, dir) = (read("/proc/self/mounts"), format!(" {}", pod_dir(pod).display()));
    all.lines().filter(|line| line.contains(&dir)).map(str::to_owned).collect()
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{:?}: {error}", path.as_ref()))
}

/// A folder of the node that holds the file `keep`.
fn host_dir(lab: &Lab) -> TempDir {
    let dir = TempDir::new_in(lab.path("run")).expect("a folder");
    fs::write(dir.path().join("keep"), "precious").expect("a file");
    dir
}

async fn wait_until_nothing_is_left(pod: &Pod) {
    wait_until("the pod's folder has gone", async || !pod_dir(pod).exists()).await;
    assert_eq!(mounts_of(pod), Vec::<String>::new());
}

/// kubernetes/kubernetes#104309
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn edits_arrive_without_a_periodic_sync_and_switch_all_files_together() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("edits").await;
    set_settings(&namespace, "0").await;
    // Notes each pair of values that it sees in one version.
    let script = "while sleep 0.02; do for dir in config secret; do
        (cd -P /$dir/..data && a=$$(cat a) && b=$$(cat b) && touch /scratch/$dir-$a$b); done; done";
    namespace.start(&pod("reader", script, json!([config(), secret(), scratch()]))).await;

    // The kubelet's periodic sync comes a minute apart or more, so it could not serve all three.
    for value in ["1", "2", "3"] {
        set_settings(&namespace, value).await;
        let seen = wait_within(Duration::from_secs(45), async || {
            let seen = shell(&namespace, "reader", "ls /scratch").await;
            (seen.matches(&value.repeat(2)).count() == 2).then_some(seen)
        });
        for note in seen.await.expect("the edit arrives").lines() {
            assert!(["00", "11", "22", "33"].iter().any(|pair| note.ends_with(pair)), "{note}");
        }
    }
}

/// kubernetes/kubernetes#68211
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_container_restarts_with_the_new_content_of_a_sub_path() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("sub-path-edit").await;
    set_settings(&namespace, "old").await;
    let script = "until rm /scratch/crash 2>/dev/null; do sleep 0.1; done; exit 1";
    let mut app = pod("app", script, json!([config(), scratch()]));
    app["spec"]["containers"][0]["volumeMounts"][0]["subPath"] = json!("a");
    let app = namespace.start(&app).await;

    set_settings(&namespace, "new").await;
    let key = pod_dir(&app).join("volumes/kubernetes.io~configmap/config/a");
    wait_until("the volume has the edit", async || read(&key) == "new").await;
    assert_eq!(shell(&namespace, "app", "cat /config").await, "old");

    fs::write(pod_dir(&app).join("volumes/kubernetes.io~empty-dir/scratch/crash"), "").unwrap();
    namespace.wait_for_pod("app", is_ready_again).await;
    assert_eq!(shell(&namespace, "app", "cat /config").await, "new");
}

/// kubernetes/kubernetes#61545
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn keys_of_a_secret_are_mounted_inside_a_config_map() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("nested-key").await;
    set_settings(&namespace, "old").await;
    let mut app = pod("app", IDLE, json!([config(), secret()]));
    let key = |path| json!({"name": "secret", "mountPath": path, "subPath": "a"});
    let main = &mut app["spec"]["containers"][0];
    main["volumeMounts"] = json!([main["volumeMounts"][0], key("/config/pin"), key("/config/b")]);
    main["terminationMessagePath"] = json!("/config/in/message");
    namespace.start(&app).await;
    let script = "cd /config; cat a b pin; echo bye >in/message";
    assert_eq!(shell(&namespace, "app", script).await, "oldoldold");

    set_settings(&namespace, "new").await;
    wait_until("the edit arrives", async || {
        shell(&namespace, "app", "cat /config/a; ls -d /config/..2* | wc -l").await == "new1\n"
    })
    .await;
    assert_eq!(shell(&namespace, "app", script).await, "newoldold");
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_pod_with_the_longest_name_runs_has_logs_and_leaves_nothing() {
    let lab = Lab::shared().await;
    let (namespace, name) = (lab.namespace("long-name").await, "n".repeat(253));
    let app = namespace.start(&pod(&name, &format!("echo up; {IDLE}"), json!([scratch()]))).await;
    wait_until("it has logs", async || namespace.kubectl(&["logs", &name]).await == "up\n").await;
    let logs = || {
        let all = ["/var/log/pods", "/var/log/containers"].map(|it| fs::read_dir(it).unwrap());
        let names = all.into_iter().flatten().map(|it| it.unwrap().file_name());
        names.filter(|it| it.to_string_lossy().contains(namespace.name())).count()
    };
    assert_eq!(logs(), 2);

    namespace.kubectl(&["delete", "pod", &name]).await;
    wait_until_nothing_is_left(&app).await;
    wait_until("its logs have gone", async || logs() == 0).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn volumes_of_one_config_map_hold_no_copies_of_it() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("many-volumes").await;
    set_settings(&namespace, &"x".repeat(500_000)).await;
    let status = format!("/proc/{}/status", lab.script(&["pid", "node"]).await.trim());
    let peak_kib = || figure(&status, "VmHWM:");
    let before = peak_kib();
    let volume = |index| json!({"name": format!("v{index}"), "configMap": {"name": "settings"}});
    namespace.start(&pod("app", IDLE, (0..150).map(volume).collect())).await;
    assert!(peak_kib() < before + (75 << 10), "from {before} to {} KiB", peak_kib());
}

/// kubernetes/kubernetes#60987
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn an_orphaned_folder_is_unmounted_before_it_is_removed() {
    let lab = Lab::exclusive().await;
    let (namespace, host) = (lab.namespace("orphan").await, host_dir(&lab));
    let orphan = namespace.start(&pod("orphan", IDLE, json!([scratch()]))).await;

    lab.kill("node").await;
    namespace.kubectl(&["delete", "pod", "orphan", "--force"]).await;
    for place in ["kubernetes.io~empty-dir/scratch/inside", "kubernetes.io~local-volume/disk"] {
        let place = pod_dir(&orphan).join("volumes").join(place);
        fs::create_dir_all(&place).unwrap();
        stdout_of(Command::new("mount").arg("--bind").arg(host.path()).arg(place), b"").await;
    }
    lab.again("node").await;

    wait_until_nothing_is_left(&orphan).await;
    assert_eq!(read(host.path().join("keep")), "precious");
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_sub_path_does_not_follow_a_link_out_of_its_volume() {
    let lab = Lab::shared().await;
    let (namespace, host) = (lab.namespace("sub-path-link").await, host_dir(&lab));
    let outside = host.path().display().to_string();
    let climb = format!("{}{outside}", "../".repeat(16));
    let cases = [
        ("folder", &outside, "link"),
        ("file", &climb, "link/keep"),
        ("new", &outside, "link/new"),
    ];
    for (name, target, sub_path) in cases {
        let mut pod = pod(name, IDLE, json!([scratch()]));
        let mut linker = pod["spec"]["containers"][0].clone();
        linker["name"] = json!("linker");
        linker["command"] = json!(["ln", "-s", target, "/scratch/link"]);
        pod["spec"]["initContainers"] = json!([linker]);
        pod["spec"]["containers"][0]["volumeMounts"][0]["subPath"] = json!(sub_path);
        namespace.apply(&pod.to_string()).await;
    }
    for (name, ..) in cases {
        let refused = namespace.wait_for_pod(name, |pod| {
            main_status(pod)["state"]["waiting"]
                == json!({
                    "reason": "CreateContainerConfigError",
                    "message": r#"failed to prepare subPath for volumeMount "scratch" of container "main""#,
                })
        });
        assert!(!mounts_of(&refused.await).iter().any(|mount| mount.contains("volume-subpaths")));
    }
    assert!(!host.path().join("new").exists());
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn secrets_stay_in_memory_and_deletion_leaves_only_persistent_data() {
    let lab = Lab::shared().await;
    let (namespace, host) = (lab.namespace("deletion").await, host_dir(&lab));
    set_settings(&namespace, "1").await;
    claim_disk(&namespace, json!({"local": {"path": host.path()}})).await;
    let disk = json!({"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}});
    let mut app = pod("app", IDLE, json!([disk, config(), secret(), scratch()]));
    app["spec"]["containers"][0]["volumeMounts"][0]["subPath"] = json!("part");
    let app = namespace.start(&app).await;

    let script =
        "echo -n written > /disk/file; stat -f -c %T /secret /var/run/secrets/*/serviceaccount";
    assert_eq!(shell(&namespace, "app", script).await, "tmpfs\ntmpfs\n");
    // The two above, the local volume and its subPath.
    assert_eq!(mounts_of(&app).len(), 4);

    namespace.kubectl(&["delete", "pod", "app"]).await;
    wait_until_nothing_is_left(&app).await;
    assert_eq!(read(host.path().join("part/file")), "written");
    lab.kubectl(&["delete", "persistentvolume", namespace.name(), "--wait=false"]).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_restart_of_the_agent_disturbs_no_volume() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("volume-restart").await;
    set_settings(&namespace, "1").await;
    let app = namespace.start(&pod("app", IDLE, json!([secret(), scratch()]))).await;
    shell(&namespace, "app", "touch /scratch/file").await;
    let script = "ls /scratch; readlink /var/run/secrets/*/serviceaccount/..data";
    let before = (shell(&namespace, "app", script).await, mounts_of(&app));

    // kubernetes/kubernetes#47154
    namespace.kubectl(&["create", "secret", "generic", "gone", "--from-literal=a=kept"]).await;
    let gone = json!({"name": "gone", "secret": {"secretName": "gone"}});
    let crash = "until rm /scratch/crash 2>/dev/null; do sleep 0.1; done; exit 1";
    let bereft = namespace.start(&pod("bereft", crash, json!([gone, scratch()]))).await;
    namespace.kubectl(&["delete", "secret", "gone"]).await;

    lab.kill("node").await;
    lab.again("node").await;
    fs::write(pod_dir(&bereft).join("volumes/kubernetes.io~empty-dir/scratch/crash"), "").unwrap();
    namespace.wait_for_pod("bereft", is_ready_again).await;
    assert_eq!(shell(&namespace, "bereft", "cat /gone/a").await, "kept");

    // The second edit shows that the sync which brought the first has ended.
    let key = pod_dir(&app).join("volumes/kubernetes.io~secret/secret/a");
    for value in ["2", "3"] {
        set_settings(&namespace, value).await;
        wait_until("the edit arrives", async || read(&key) == value).await;
    }
    assert_eq!((shell(&namespace, "app", script).await, mounts_of(&app)), before);
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn an_ephemeral_container_gets_a_volume_that_no_other_mounts() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("late-volume").await;
    set_settings(&namespace, "1").await;
    let mut app = pod("app", IDLE, json!([config()]));
    let mut debugger = app["spec"]["containers"][0].clone();
    app["spec"]["containers"][0]["volumeMounts"] = json!([]);
    namespace.start(&app).await;

    debugger["name"] = json!("debugger");
    debugger["command"] = json!(["test", "-s", "/config/a"]);
    let patch = json!({"spec": {"ephemeralContainers": [debugger]}}).to_string();
    namespace
        .kubectl(&["patch", "pod", "app", "--subresource=ephemeralcontainers", "-p", &patch])
        .await;
    let succeeded = |pod: &Pod| {
        json!(pod.status)["ephemeralContainerStatuses"][0]["state"]["terminated"]["exitCode"] == 0
    };
    namespace.wait_for_pod("app", succeeded).await;
}

/// The API server's count of open watches on single Secrets.
async fn secret_watches(lab: &Lab) -> u32 {
    let metrics = lab.kubectl(&["get", "--raw", "/metrics"]).await;
    let parts = ["apiserver_longrunning_requests{", r#"resource="secrets",scope="resource""#];
    let lines = metrics.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
    lines.filter_map(|line| line.rsplit(' ').next()?.parse::<u32>().ok()).sum()
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn pods_share_one_watch_which_ends_with_the_last_of_them() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("one-watch").await;
    wait_until("other tests' pods have gone", async || secret_watches(&lab).await == 0).await;
    set_settings(&namespace, "1").await;
    for name in ["one", "two", "three"] {
        let mut pod = pod(name, IDLE, json!([secret()]));
        pod["spec"]["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "settings"}}]);
        namespace.start(&pod).await;
    }
    wait_until("a watch is open", async || secret_watches(&lab).await > 0).await;
    assert_eq!(secret_watches(&lab).await, 1);

    namespace.kubectl(&["delete", "pods", "--all"]).await;
    wait_until("the watch has ended", async || secret_watches(&lab).await == 0).await;
}
