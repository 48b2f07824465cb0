//! What the state folder carries over a restart.

use std::{fs, os::unix::fs::PermissionsExt};

use super::{Disk, Watcher, pod};
use crate::{ConfigError, PodSource};

const STATE: &str = "state/manifests.json";

#[tokio::test]
async fn a_broken_file_keeps_its_pod_and_a_deleted_one_does_not() {
    let disk = Disk::with_web();
    disk.write("pods/x.yaml", &pod("x", "deleted"));
    let before = disk.watch().next().await;
    assert_eq!(fs::metadata(disk.path(STATE)).unwrap().permissions().mode() & 0o777, 0o600);

    disk.write("pods/web.yaml", "apiVersion: v1\nkind: Po");
    fs::remove_file(disk.path("pods/x.yaml")).unwrap();
    let after = disk.watch().next().await;
    assert_eq!((before.pods.len(), after.pods.len()), (2, 1));
    assert_eq!(after.pods[0].pod, before.pods[0].pod);
}

#[tokio::test]
async fn of_two_files_with_one_pod_name_the_running_one_stays() {
    let disk = Disk::new();
    disk.write("pods/z.yaml", &pod("web", "first"));
    let mut watcher = disk.watch();
    watcher.expect(&["ADD first"]).await;
    disk.write("pods/a.yaml", &pod("web", "second"));
    let problem = watcher.problem("a.yaml: metadata.name: the pod default/web-n").await;
    assert!(problem.ends_with("z.yaml"), "{problem}");
    drop(watcher);

    let mut watcher = disk.watch();
    watcher.expect(&["ADD first"]).await;
    fs::remove_file(disk.path("pods/z.yaml")).unwrap();
    watcher.expect(&["REMOVE first", "ADD second"]).await;
}

#[tokio::test]
async fn version_1_of_the_state_is_read() {
    let disk = Disk::new();
    let folder = disk.path("pods");
    let state = include_str!("state-v1.json");
    disk.write(STATE, &state.replace("/etc/kubernetes/manifests", folder.to_str().unwrap()));
    disk.write("pods/web.yaml", "");
    disk.watch().expect(&["ADD saved:1"]).await;
}

#[tokio::test]
async fn what_the_first_release_wrote_gives_the_same_pod() {
    let (disk, state) = (Disk::new(), include_str!("recorded-v1.json"));
    let folder = disk.path("pods");
    disk.write(STATE, &state.replace("/etc/kubernetes/manifests", folder.to_str().unwrap()));
    disk.write("pods/web.yaml", "");
    let manifests = crate::Manifests::new(folder, "lab-node").state_dir(disk.path("state"));
    let pod = serde_json::json!(*Watcher::new(manifests).next().await.pods[0].pod);
    // It was taken over from a kubelet, and keeps the UID that it had there.
    let (own, alias) = ("8e7c4645e12d67b420b4e963ebb4e384", "38a76a86601af36dbf3867f9af738990");
    let state = state.replace(own, alias);
    assert_eq!(pod, serde_json::from_str::<serde_json::Value>(&state).unwrap()["pods"][0]["pod"]);
}

#[test]
fn a_newer_state_is_refused_by_name() {
    let disk = Disk::new();
    disk.write(STATE, r#"{"version": 2, "pods": "in another form"}"#);
    let error = PodSource::builder().files(disk.manifests("pods")).build().unwrap_err();
    assert_eq!(error, ConfigError::NewerState { path: disk.path(STATE), found: 2, known: 1 });
    assert!(error.to_string().contains("manifests.json\" has format version 2"), "{error}");
}

#[tokio::test]
async fn a_state_that_is_damaged_or_cannot_be_written_stops_no_pod() {
    for (file, content) in [(STATE, r#"{"version": 1, "po"#), ("state", "not a folder")] {
        let disk = Disk::with_web();
        disk.write(file, content);
        disk.watch().expect(&["ADD one"]).await;
        let aside = fs::read_to_string(disk.path("state/manifests.json.bad")).ok();
        assert_eq!(aside.as_deref(), (file == STATE).then_some(content));
    }
}
