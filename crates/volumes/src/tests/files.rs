use super::*;

pub(super) fn with_config_map(mut source: Value, data: Value) -> Node {
    source["name"] = json!("map");
    let node = Node::with_volume(json!({"configMap": source}));
    node.cluster.config_maps.put("map", json!({"data": data, "binaryData": {"blob": "AP8="}}));
    node
}

/// The names in a volume, with its versions as `..VERSION`.
pub(super) fn listing(dir: &Path) -> Vec<String> {
    let name = |path: PathBuf| match path.file_name().unwrap().to_str().unwrap() {
        name if name.starts_with("..2") => "..VERSION".to_owned(),
        name => name.to_owned(),
    };
    let mut names = Vec::from_iter(disk::children(dir).unwrap().into_iter().map(name));
    names.sort();
    names
}

#[tokio::test]
async fn a_config_map_is_laid_out_as_the_kubelet_does() {
    let node = with_config_map(json!({}), json!({"a": "1"}));
    let dir = node.start().await;
    assert_eq!(dir, node.in_pod_dir("volumes/kubernetes.io~configmap/data"));
    assert!(node.in_pod_dir("plugins/kubernetes.io~empty-dir/wrapped_data/ready").is_file());
    assert_eq!(listing(&dir), ["..VERSION", "..data", "a", "blob"]);
    assert_eq!(fs::read_link(dir.join("a")).unwrap(), Path::new("..data/a"));
    assert_eq!(fs::read(dir.join("blob")).unwrap(), [0, 255]);
    assert_eq!([mode(&dir), mode(dir.join("..data")), mode(dir.join("a"))], [0o777, 0o755, 0o644]);
    assert!(node.mounts().await.unwrap()[0].read_only);
}

#[tokio::test]
async fn an_edit_replaces_all_files_and_a_restart_touches_none() {
    let mut node = with_config_map(json!({}), json!({"a": "1"}));
    let dir = node.start().await;
    let first = fs::read_link(dir.join("..data")).unwrap();
    node.restart();
    node.start().await;
    assert_eq!(fs::read_link(dir.join("..data")).unwrap(), first);

    node.cluster.config_maps.put("map", json!({"data": {"a": "1"}}));
    node.start().await;
    assert_eq!(listing(&dir), ["..VERSION", "..data", "a"]);
    node.cluster.config_maps.put("map", json!({"data": {"b": "2"}}));
    node.start().await;
    assert_eq!(listing(&dir), ["..VERSION", "..data", "b"]);
    assert_eq!(read(dir.join("b")), "2");
}

#[tokio::test]
async fn what_a_crash_left_half_done_is_finished() {
    let mut node = with_config_map(json!({}), json!({"a": "1"}));
    let dir = node.start().await;
    write(&dir.join("..2020_01_01_00_00_00.1/a"), "old");
    symlink("..2020_01_01_00_00_00.1", dir.join("..data_tmp")).unwrap();
    fs::remove_file(dir.join("a")).unwrap();
    fs::write(dir.join("blob"), "").unwrap();
    node.restart();
    node.start().await;
    assert_eq!(listing(&dir), ["..VERSION", "..data", "a", "blob"]);
    assert_eq!(fs::read(dir.join("blob")).unwrap(), [0, 255]);
}

#[tokio::test]
async fn items_choose_keys_paths_and_modes() {
    let items = json!([
        {"key": "a", "path": "./deep//a", "mode": 0o755},
        {"key": "b", "path": "b"},
        {"key": "none", "path": "c"},
    ]);
    let source = json!({"items": items, "defaultMode": 0o400});
    let mut node = with_config_map(source, json!({"a": "1", "b": "2"}));
    assert_eq!(node.failure().await, "configmap references non-existent config key: none");
    node.set("/spec/volumes/0/configMap/optional", json!(true));
    let dir = node.start().await;
    assert_eq!(listing(&dir), ["..VERSION", "..data", "b", "deep"]);
    assert_eq!([mode(dir.join("deep/a")), mode(dir.join("b"))], [0o755, 0o400]);
}

#[tokio::test]
async fn no_path_leads_out_of_the_volume() {
    for path in ["", ".", "/absolute", "a/../../b", "..data", "./..data/a", &"n".repeat(256)] {
        let node =
            with_config_map(json!({"items": [{"key": "a", "path": path}]}), json!({"a": "1"}));
        assert!(node.failure().await.starts_with("invalid path: "), "{path}");
    }
}

#[tokio::test]
async fn a_failed_refresh_keeps_the_old_files() {
    let mut node = with_config_map(json!({}), json!({"a": "1"}));
    let dir = node.start().await;
    node.cluster.config_maps.set("map", None);
    assert_eq!(node.failure().await, r#"configmap "map" not found"#);
    assert_eq!(read(node.mounts().await.unwrap()[0].host_path.join("a")), "1");

    // With no answer, even an optional object is not taken for absent.
    node.set("/spec/volumes/0/configMap/optional", json!(true));
    node.cluster.config_maps.fail("map");
    node.restart();
    assert_eq!(read(node.start().await.join("a")), "1");
    node.remove().await.unwrap();
    assert_eq!(node.failure().await, "connection refused");

    node.cluster.config_maps.set("map", None);
    node.start().await;
    assert_eq!(listing(&dir), ["..VERSION", "..data"]);
}

#[tokio::test]
async fn a_projection_names_all_that_is_missing() {
    let sources = json!([{"secret": {"name": "a"}}, {"configMap": {"name": "b"}}]);
    let node = Node::with_volume(json!({"projected": {"sources": sources}}));
    assert_eq!(node.failure().await, r#"[secret "a" not found, configmap "b" not found]"#);
}

#[tokio::test]
async fn a_volume_whose_inputs_are_the_same_is_not_read_again() {
    let mut node = with_config_map(json!({}), json!({"a": "1"}));
    let dir = node.start().await;
    fs::write(dir.join("a"), "unseen").unwrap();
    node.set("/metadata/annotations", json!({"unrelated": "edit"}));
    node.start().await;
    assert_eq!(read(dir.join("a")), "unseen");

    node.cluster.config_maps.put("map", json!({"data": {"a": "1"}}));
    node.start().await;
    assert_eq!(read(dir.join("a")), "1");
}

#[test]
#[ignore = "needs root"]
fn a_secret_is_in_memory_and_readable_by_the_fs_group() {
    let secret = json!({"secret": {"secretName": "key", "defaultMode": 0o400}});
    Node::with_volume(secret).with_own_mounts(async |mut node| {
        node.set("/spec/securityContext", json!({"fsGroup": 2000}));
        node.cluster.secrets.put("key", json!({"data": {"a": "c2VjcmV0"}}));
        let dir = node.start().await;
        assert_eq!(read(dir.join("a")), "secret");
        let found = ["", "..data", "a"].map(|name| access(dir.join(name)));
        assert_eq!(found, ["3777 0:2000", "2755 0:2000", "440 0:2000"]);

        rustix::mount::unmount(&dir, rustix::mount::UnmountFlags::empty()).unwrap();
        assert!(listing(&dir).is_empty());
        // As after a reboot: the marker is there, and the mount is not.
        node.restart();
        assert!(is_mounted(&node.start().await));
    });
}

#[test]
#[ignore = "needs root"]
fn downward_files_follow_the_labels() {
    let cpu = json!({"containerName": "app", "resource": "limits.cpu", "divisor": "1m"});
    let items = json!([
        {"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}},
        {"path": "cpu", "resourceFieldRef": cpu},
    ]);
    Node::with_volume(json!({"downwardAPI": {"items": items}})).with_own_mounts(
        async |mut node| {
            let dir = node.start().await;
            assert_eq!([read(dir.join("labels")), read(dir.join("cpu"))], ["", "2000"]);
            node.set("/metadata/labels", json!({"b": "2", "a": "1"}));
            node.start().await;
            assert_eq!(read(dir.join("labels")), "a=\"1\"\nb=\"2\"");
        },
    );
}
