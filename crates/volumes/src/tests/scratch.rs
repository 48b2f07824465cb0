use super::*;

#[tokio::test]
async fn an_empty_dir_is_the_pods_own_once_it_is_ready() {
    let mut node = with_empty_dir();
    let dir = node.start().await;
    assert_eq!(dir, node.in_pod_dir("volumes/kubernetes.io~empty-dir/data"));
    assert!(node.in_pod_dir("plugins/kubernetes.io~empty-dir/data/ready").is_file());
    assert_eq!(mode(&dir), 0o777);
    disk::set_mode(&dir, 0o700).unwrap();
    node.restart();
    assert_eq!(mode(node.start().await), 0o700);
}

#[tokio::test]
async fn usage_counts_each_file_once_and_nothing_behind_links() {
    let node = Node::with_volume(json!({"emptyDir": {"sizeLimit": "1Mi"}}));
    assert!(has_size_limits(&node.pod));
    // Random, or a file system that compresses would store less.
    let mut random = fastrand::Rng::with_seed(1);
    let content: String = (0..900_000).map(|_| random.alphanumeric()).collect();
    let (dir, outside) = (node.start().await, node.host_dir());
    write(&dir.join("deep/one"), &content);
    write(&outside.join("two"), &content);
    fs::hard_link(dir.join("deep/one"), dir.join("twin")).unwrap();
    symlink(outside, dir.join("link")).unwrap();
    assert_eq!(over_limit(&node.pod, node.in_pod_dir("")).await, None);

    write(&dir.join("two"), &content);
    let message = r#"Usage of EmptyDir volume "data" exceeds the limit "1Mi". "#;
    assert_eq!(over_limit(&node.pod, node.in_pod_dir("")).await.unwrap(), message);
}

#[test]
#[ignore = "needs root"]
fn a_tmpfs_is_as_large_as_the_volume_the_pod_and_the_node_allow() {
    Node::with_volume(json!({"emptyDir": {"medium": "Memory"}})).with_own_mounts(
        async |mut node| {
            let limits = |memory| json!({"limits": {"memory": memory}});
            let sidecar = json!({"restartPolicy": "Always", "resources": limits("8Mi")});
            let steps = [
                ("/spec/initContainers", json!([sidecar, {"resources": limits("32Mi")}]), 1024),
                ("/spec/containers/0/resources", limits("16Mi"), 40),
                ("/spec/containers/0/resources", limits("64Mi"), 72),
                ("/spec/volumes/0/emptyDir/sizeLimit", json!("4Mi"), 4),
            ];
            for (field, value, mebibytes) in steps {
                node.set(field, value);
                node.restart();
                let stat = rustix::fs::statvfs(node.start().await).unwrap();
                assert_eq!(stat.f_blocks * stat.f_frsize, mebibytes << 20, "{field}");
                node.remove().await.unwrap();
            }
            assert!(!has_size_limits(&node.pod));
        },
    );
}

#[tokio::test]
async fn a_host_path_is_checked_against_its_type() {
    let mut node = with_empty_dir();
    let host = node.host_dir();
    let cases = [
        ("none", "", None),
        ("new/dir", "DirectoryOrCreate", None),
        ("new/file", "FileOrCreate", None),
        ("new/dir", "Directory", None),
        ("new/file", "File", None),
        ("none", "Directory", Some("directory")),
        ("keep", "DirectoryOrCreate", Some("directory")),
        ("new", "FileOrCreate", Some("file")),
        ("keep", "Socket", Some("socket file")),
        ("keep", "CharDevice", Some("character device")),
        ("keep", "BlockDevice", Some("block device")),
    ];
    for (name, kind, is_not) in cases {
        let path = host.join(name);
        node.set(
            "/spec/volumes",
            json!([{"name": "data", "hostPath": {"path": path, "type": kind}}]),
        );
        node.restart();
        match is_not {
            None => assert_eq!(node.start().await, path),
            Some(what) => assert_eq!(
                node.failure().await,
                format!("hostPath type check failed: {} is not a {what}", path.display())
            ),
        }
    }
    let orphan = host.join("none/file");
    node.set("/spec/volumes/0/hostPath", json!({"path": orphan, "type": "FileOrCreate"}));
    let expected = format!("open {}: no such file or directory", orphan.display());
    assert_eq!(node.failure().await, expected);
}
