//! Image volumes, files that are read back, and the owners and modes of Kubernetes 1.37.

use podwright_runtime::ImageMount;

use super::*;

#[tokio::test]
async fn an_image_volume_is_left_to_the_runtime_with_its_sub_path() {
    let mut node = Node::with_volume(json!({"image": {"reference": "model:1"}}));
    node.set("/spec/containers/0/volumeMounts/0/subPathExpr", json!("$(DIR)/a"));
    node.add(json!({"emptyDir": {}}), json!({"name": "inner", "mountPath": "/data/inner"}));
    assert_eq!(refusal(&node.pod), None);
    node.sync().await.unwrap();
    let image =
        ImageMount { reference: "model:1".into(), sub_path: "logs/a".into(), id: String::new() };
    let expected = Mount {
        container_path: "/data".into(),
        read_only: true,
        image: Some(image),
        ..Mount::default()
    };
    assert_eq!(node.mounts().await.unwrap()[0], expected);
    assert_eq!(fs::read_dir(node.in_pod_dir("volumes")).unwrap().count(), 1);

    node.set("/spec/containers/0/volumeMounts/0/subPathExpr", json!("$(UP)"));
    assert!(node.mounts().await.unwrap_err().contains("must not contain '..'"));
}

#[tokio::test]
async fn only_a_small_regular_file_inside_an_empty_dir_is_read() {
    let node = with_empty_dir();
    let read = async |volume, path| {
        let file = read_file(&node.pods_dir(), &node.pod, volume, path).await;
        file.map(|it| it.map(|bytes| String::from_utf8(bytes).unwrap()))
            .map_err(|it| it.to_string())
    };
    assert_eq!(read("data", "a").await, Ok(None));
    let dir = node.start().await;
    write(&dir.join("sub/a"), "A=1");
    write(&dir.join("large"), &"x".repeat((1 << 20) + 1));
    symlink("sub/a", dir.join("inside")).unwrap();
    symlink(node.host_dir().join("keep"), dir.join("outside")).unwrap();
    nix::unistd::mkfifo(&dir.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();

    assert_eq!(read("data", "inside").await, Ok(Some("A=1".into())));
    assert_eq!(read("data", "none/a").await, Ok(None));
    assert!(!dir.join("none").exists());
    for (volume, path, why) in [
        ("data", "outside", "it leads out of the volume"),
        ("data", "../data/sub/a", "it leads out of the volume"),
        ("data", "pipe", "it is not a regular file"),
        ("data", "large", "the file is larger than 1 MiB"),
        ("other", "a", r#"the pod has no emptyDir volume "other""#),
    ] {
        assert_eq!(read(volume, path).await, Err(why.into()));
    }
}

#[tokio::test]
async fn an_empty_dir_has_the_mode_that_it_asks_for() {
    let node = Node::with_volume(json!({"emptyDir": {"mode": 0o1750}}));
    assert_eq!(refusal(&node.pod), None);
    assert_eq!(mode(node.start().await), 0o1750);
}

#[test]
#[ignore = "needs root"]
fn a_file_belongs_to_its_own_user_or_else_to_its_volumes() {
    let items = json!([{"key": "k", "path": "own", "user": 7}, {"key": "k", "path": "plain"}]);
    let sources = json!([
        {"configMap": {"name": "map", "items": items}},
        {"serviceAccountToken": {"path": "token"}},
        {"clusterTrustBundle": {"signerName": "a.io/b", "optional": true, "path": "ca", "user": 9}},
    ]);
    let node = Node::with_volume(json!({"projected": {"defaultUser": 8, "sources": sources}}));
    node.with_own_mounts(async |node| {
        node.cluster.config_maps.put("map", json!({"data": {"k": "v"}}));
        assert_eq!(refusal(&node.pod), None);
        let dir = node.start().await;
        let seen = ["own", "plain", "token", "ca"].map(|name| access(dir.join(name)));
        assert_eq!(seen, ["644 7:0", "644 8:0", "600 8:0", "600 9:0"]);
    });
}
