//! A pod whose volumes are there lives as before, whatever the next agent finds.

use std::sync::atomic::Ordering::Relaxed;

use super::{
    files::with_config_map,
    persistent::{provide, with_claim},
    *,
};

#[tokio::test]
async fn files_serve_on_when_their_object_or_key_has_gone() {
    for (rest, why) in [
        (None, r#"configmap "map" not found"#),
        (Some(Arc::default()), "configmap references non-existent config key: a"),
    ] {
        let items = json!([{"key": "a", "path": "a"}]);
        let mut node = with_config_map(json!({"items": items}), json!({"a": "1"}));
        node.start().await;
        node.cluster.config_maps.set("map", rest);
        node.restart();
        assert_eq!(node.sync().await, Ok(Some(Duration::ZERO)));
        assert_eq!(read(node.mounts().await.unwrap()[0].host_path.join("a")), "1");
        assert_eq!(node.failure().await, why);

        node.cluster.config_maps.put("map", json!({"data": {"a": "2"}}));
        assert_eq!(read(node.start().await.join("a")), "2");
    }
}

#[tokio::test]
async fn a_host_path_is_checked_once_in_a_pods_life() {
    let mut node = Node::with_volume(json!({"hostPath": {"path": "", "type": "File"}}));
    let file = node.host_dir().join("keep");
    node.set("/spec/volumes/0/hostPath/path", json!(file));
    node.start().await;
    fs::remove_file(&file).unwrap();
    node.restart();
    assert_eq!(node.start().await, file);

    release(&node.pods_dir(), "uid-1").await.unwrap();
    node.restart();
    assert!(node.failure().await.starts_with("hostPath type check failed"));
}

#[test]
#[ignore = "needs root"]
fn a_claim_is_not_needed_while_its_volume_is_mounted() {
    with_claim().with_own_mounts(async |mut node| {
        provide(&node, json!({"local": {"path": node.host_dir()}}));
        let dir = node.start().await;
        let before = node.mounts().await;
        node.cluster.claims.fail("claim");
        node.restart();
        node.start().await;
        assert_eq!(node.mounts().await, before);

        rustix::mount::unmount(&dir, rustix::mount::UnmountFlags::empty()).unwrap();
        node.restart();
        assert!(node.sync().await.unwrap_err()[0].contains("failed to fetch PVC"));
    });
}

#[test]
#[ignore = "needs root"]
fn a_token_serves_on_without_its_account_and_its_ca() {
    let sources =
        json!([{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "ca"}}]);
    Node::with_volume(json!({"projected": {"sources": sources}})).with_own_mounts(
        async |mut node| {
            node.cluster.config_maps.put("ca", json!({}));
            fs::write(node.start().await.join("token"), "overdue").unwrap();
            node.cluster.refuses_tokens.store(true, Relaxed);
            node.cluster.config_maps.set("ca", None);
            node.restart();
            assert_eq!(read(node.start().await.join("token")), "overdue");
        },
    );
}

#[tokio::test]
async fn a_stray_file_or_an_impossible_name_does_not_hold_up_the_cleanup() {
    let node = with_empty_dir();
    node.start().await;
    for stray in ["volumes/stray", "volume-subpaths/stray", "volumeDevices"] {
        write(&node.in_pod_dir(stray), "");
    }
    node.remove().await.unwrap();
    assert!(!node.in_pod_dir("").exists());
    remove_pod_dir(&node.pods_dir(), &"u".repeat(256)).await.unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_sub_path_serves_on_when_its_key_has_gone() {
    with_config_map(json!({}), json!({"a": "1"})).with_own_mounts(async |mut node| {
        node.set("/spec/containers/0/volumeMounts/0/subPath", json!("a"));
        node.start().await;
        for (data, expected) in
            [(json!({}), "1"), (json!({"b": ""}), "1"), (json!({"a": "2"}), "2")]
        {
            node.cluster.config_maps.put("map", json!({"data": data}));
            node.restart();
            let file = node.start().await;
            assert_eq!((&*read(&file), mode(&file)), (expected, 0o644));
            // As a runtime does.
            let view = node.host_dir().join("keep");
            rustix::mount::mount_bind(&file, &view).unwrap();
            rustix::mount::unmount(&view, rustix::mount::UnmountFlags::empty()).unwrap();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn an_immutable_file_does_not_hold_up_the_cleanup() {
    use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
    with_empty_dir().with_own_mounts(async |node| {
        let dir = node.start().await;
        write(&dir.join("folder/file"), "");
        for (name, flag) in [("folder/file", IFlags::IMMUTABLE), ("folder", IFlags::APPEND)] {
            let file = fs::File::open(dir.join(name)).unwrap();
            ioctl_setflags(&file, ioctl_getflags(&file).unwrap() | flag).unwrap();
        }
        node.remove().await.unwrap();
    });
}
