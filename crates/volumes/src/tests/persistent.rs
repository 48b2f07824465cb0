use super::*;

/// Its pod claims the persistent volume `pv`, which is yet to be made.
pub(super) fn with_claim() -> Node {
    let node = Node::with_volume(json!({"persistentVolumeClaim": {"claimName": "claim"}}));
    node.cluster.claims.put("claim", bound_claim());
    node
}

fn bound_claim() -> Value {
    json!({"metadata": {"uid": "c-1"}, "spec": {"volumeName": "pv"}, "status": {"phase": "Bound"}})
}

pub(super) fn provide(node: &Node, mut spec: Value) {
    spec["claimRef"] = json!({"uid": "c-1"});
    node.cluster.volumes.put("pv", json!({"spec": spec}));
}

#[tokio::test]
async fn a_claim_that_cannot_be_used_says_why() {
    let node = with_claim();
    node.cluster.node.put("", json!({"metadata": {"labels": {"zone": "a"}}}));
    let terms = json!([{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}]);
    let missing = node.root.path().join("none");
    let cases = [
        (
            json!({"iscsi": {}}),
            r#"SetUp failed for volume "pv" : persistent volumes of kind iscsi are"#,
        ),
        (json!({"volumeMode": "Block"}), "volume data has volumeMode Block"),
        (json!({"local": {"path": missing}}), "NewMounter initialization failed"),
        (
            json!({"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}),
            r#"NodeAffinity check failed for volume "pv" : no matching NodeSelectorTerms"#,
        ),
    ];
    for (spec, part) in cases {
        provide(&node, spec);
        let message = node.sync().await.unwrap_err().concat();
        assert!(message.contains(part), "{message}");
    }

    node.cluster.volumes.put("pv", json!({"spec": {"claimRef": {"uid": "c-0"}}}));
    assert!(node.sync().await.unwrap_err()[0].ends_with("(c-0) does not point to claim.UID (c-1)"));
    node.cluster.claims.put("claim", json!({}));
    assert!(node.sync().await.unwrap_err()[0].ends_with("PVC default/claim: PVC is not bound"));
}

#[tokio::test]
async fn an_ephemeral_volume_takes_only_a_claim_that_the_pod_owns() {
    let node = Node::with_volume(json!({"ephemeral": {}}));
    provide(&node, json!({"hostPath": {"path": node.host_dir()}}));
    let mut claim = bound_claim();
    node.cluster.claims.put("web-data", claim.clone());
    assert!(node.sync().await.unwrap_err()[0].ends_with("(pod is not owner)"));
    claim["metadata"]["ownerReferences"] = json!([{"uid": "uid-1", "controller": true}]);
    node.cluster.claims.put("web-data", claim);
    assert_eq!(node.start().await, node.host_dir());
}

#[test]
#[ignore = "needs root"]
fn a_local_volume_is_bound_once_and_outlives_the_pod() {
    with_claim().with_own_mounts(async |mut node| {
        let host = node.host_dir();
        provide(&node, json!({"local": {"path": host}}));
        node.set("/spec/volumes/0/persistentVolumeClaim/readOnly", json!(true));
        node.start().await;
        node.restart();
        let dir = node.start().await;
        assert_eq!(dir, node.in_pod_dir("volumes/kubernetes.io~local-volume/pv"));
        assert_eq!(read(dir.join("keep")), "precious");
        assert!(fs::write(dir.join("new"), "").is_err());
        let mounts = read("/proc/thread-self/mountinfo");
        assert_eq!(mounts.matches(dir.to_str().unwrap()).count(), 1);

        node.remove().await.unwrap();
        assert!(!dir.exists());
        assert_eq!(read(host.join("keep")), "precious");
    });
}

#[test]
#[ignore = "needs root"]
fn the_fs_group_gets_a_local_volume_and_nothing_that_it_links_to() {
    with_claim().with_own_mounts(async |mut node| {
        let (outside, disk) = (node.host_dir().join("keep"), node.root.path().join("disk"));
        let file = disk.join("deep/file");
        write(&file, "");
        disk::set_mode(&file, 0o600).unwrap();
        symlink(&outside, disk.join("link")).unwrap();
        provide(&node, json!({"local": {"path": disk}}));
        let before = access(&outside);

        let steps = [("OnRootMismatch", "660"), ("OnRootMismatch", "600"), ("Always", "660")];
        for (policy, expected) in steps {
            node.set(
                "/spec/securityContext",
                json!({"fsGroup": 2000, "fsGroupChangePolicy": policy}),
            );
            node.restart();
            node.start().await;
            assert_eq!(access(&file), format!("{expected} 0:2000"));
            assert_eq!(mode(disk.join("deep")) & 0o2770, 0o2770);
            disk::set_mode(&file, 0o600).unwrap();
            node.remove().await.unwrap();
        }
        assert_eq!(access(&outside), before);
    });
}
