//! Mounts inside a read-only mount.

use super::{
    files::{listing, with_config_map},
    *,
};

/// Mounts a file of the node at `path`.
fn add_file(node: &mut Node, name: &str, path: &str) {
    let file = json!({"hostPath": {"path": node.host_dir().join("keep")}});
    node.add(file, json!({"name": name, "mountPath": path}));
}

fn entry(path: impl AsRef<Path>) -> fs::Metadata {
    fs::symlink_metadata(path).unwrap()
}

#[tokio::test]
async fn a_mount_point_is_of_the_kind_that_is_mounted_on_it() {
    let mut node = with_config_map(json!({}), json!({}));
    for (name, path) in [("x", "/data/in/x/"), ("y", "/data/in/x/y"), ("z", "/database")] {
        node.add(json!({"emptyDir": {}}), json!({"name": name, "mountPath": path}));
    }
    add_file(&mut node, "file", "/data/file");
    node.set("/spec/containers/0/terminationMessagePath", json!("/data/in/message"));
    // As a kubelet leaves it.
    fs::create_dir_all(node.in_pod_dir("volumes/kubernetes.io~configmap/data/file")).unwrap();
    let dir = node.start().await;
    assert!(entry(dir.join("file")).is_file() && entry(dir.join("in/message")).is_file());
    assert_eq!(listing(&dir), ["..VERSION", "..data", "blob", "file", "in"]);
    assert!(listing(&dir.join("in/x")).is_empty() && dir.join("in/x").is_dir());
}

#[tokio::test]
async fn a_mount_point_outlasts_edits_and_hides_no_key() {
    let items = json!([{"key": "a", "path": "pin"}, {"key": "a", "path": "in/a"}]);
    let mut node = with_config_map(json!({"items": items}), json!({"a": "1"}));
    add_file(&mut node, "same-name", "/data/pin");
    add_file(&mut node, "beside", "/data/in/b");
    let dir = node.start().await;
    let points =
        || ["pin", "in/b"].map(|it| entry(dir.join(it))).map(|it| (it.is_file(), it.ino()));
    let before = points();
    assert!(before.iter().all(|(is_file, _)| *is_file));

    // Other containers may have the volume without these mounts.
    assert_eq!([read(dir.join("pin")), read(dir.join("in/a"))], ["1", "1"]);
    node.cluster.config_maps.put("map", json!({"data": {"a": "2"}}));
    node.sync().await.unwrap();
    assert_eq!([read(dir.join("pin")), read(dir.join("in/a"))], ["2", "2"]);
    assert_eq!(points(), before);
}

#[tokio::test]
async fn a_read_only_empty_dir_gets_mount_points_and_a_host_path_does_not() {
    let mut node = with_empty_dir();
    node.set("/spec/containers/0/volumeMounts/0/readOnly", json!(true));
    let host = json!({"hostPath": {"path": node.host_dir()}});
    node.add(host, json!({"name": "host", "mountPath": "/data/host", "readOnly": true}));
    add_file(&mut node, "a", "/data/in/a");
    add_file(&mut node, "b", "/data/host/b");
    let dir = node.start().await;
    assert!(dir.join("host").is_dir() && dir.join("in/a").is_file());
    assert_eq!(listing(&node.host_dir()), ["keep"]);

    fs::remove_dir_all(dir.join("in")).unwrap();
    symlink(node.host_dir(), dir.join("in")).unwrap();
    node.start().await;
    assert_eq!(listing(&node.host_dir()), ["keep"]);
}

#[tokio::test]
async fn a_mount_point_is_not_taken_from_under_another_container() {
    let mut node = with_config_map(json!({}), json!({}));
    node.add(json!({"emptyDir": {}}), json!({"name": "folder", "mountPath": "/data/x"}));
    let dir = node.start().await;
    node.set("/spec/initContainers", json!(node.pod.spec().containers));
    node.set("/spec/initContainers/0/name", json!("sidecar"));
    node.set("/spec/containers/0/volumeMounts", json!([{"name": "data", "mountPath": "/data"}]));
    add_file(&mut node, "file", "/data/x");
    node.sync().await.unwrap();
    assert!(node.mounts().await.unwrap_err().contains("another container"));
    assert!(dir.join("x").is_dir());
}

#[test]
#[ignore = "needs root"]
fn a_sub_path_gets_a_key_that_comes_late() {
    with_config_map(json!({}), json!({})).with_own_mounts(async |mut node| {
        node.set("/spec/containers/0/volumeMounts/0/subPath", json!("a"));
        assert!(node.start().await.is_dir());
        node.cluster.config_maps.put("map", json!({"data": {"a": "1"}}));
        assert_eq!(read(node.start().await), "1");
    });
}

/// Work that grew with the cube of their number would not end.
#[tokio::test]
async fn a_thousand_volumes_nest() {
    let mut node = with_config_map(json!({}), json!({}));
    for name in (0..1000).map(|number| number.to_string()) {
        let mount = json!({"name": name, "mountPath": format!("/data/in/{name}")});
        node.add(json!({"configMap": {"name": "map"}}), mount);
    }
    assert_eq!(listing(&node.start().await.join("in")).len(), 1000);
}
