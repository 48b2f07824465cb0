//! Lookups that read the node's files, which here are in a folder.

use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
    time::Duration,
};

use pod_source::{Feed, HostPaths, Lookup, PodSource, Reader};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{MINUTE, running, start, told};

const CONTAINERD: &str = "run/containerd/io.containerd.runtime.v2.task/k8s.io";
const CRI_O: &str = "run/containers/storage/overlay-containers";

/// It has the pods `a` and `b`, with no status.
struct Node {
    root: TempDir,
    reader: Reader,
    feed: Feed,
}

/// A whole ID that begins so.
fn id(start: &str) -> String {
    format!("{start:0<64}")
}

fn cgroup(uid: &str, start: &str) -> String {
    format!("/kubepods/burstable/pod{uid}/{}", id(start))
}

impl Node {
    fn new() -> Self {
        let (root, (reader, feed)) =
            (TempDir::new().expect("a folder"), start(PodSource::builder()));
        feed.replace(["a", "b"].map(|uid| running(uid, |pod| pod["status"] = json!({}))));
        let node = Self { reader: reader.with_host(HostPaths::under(&root)), root, feed };
        node.write("proc/self/cgroup", "0::/\n");
        node.write("sys/fs/cgroup/cgroup.controllers", "");
        node
    }

    /// Returns the inode number of the file's folder.
    fn write(&self, path: &str, text: &str) -> u64 {
        let path = self.root.path().join(path);
        let folder = path.parent().expect("a folder");
        fs::create_dir_all(folder).and_then(|()| fs::write(&path, text)).expect("a file");
        folder.metadata().expect("a folder").ino()
    }

    fn bundle(&self, uid: &str, start: &str, name: Option<&str>) {
        let config = json!({"linux": {"cgroupsPath": cgroup(uid, start)}, "annotations": {
            "io.kubernetes.cri.container-type": name.map_or("sandbox", |_| "container"),
            "io.kubernetes.cri.container-name": name,
        }});
        self.write(&format!("{CONTAINERD}/{}/config.json", id(start)), &config.to_string());
    }

    fn link(&self, name: &str, target: &str) {
        self.write("var/log/containers/.keep", "");
        let link = self.root.path().join("var/log/containers").join(name);
        symlink(format!("/var/log/pods/{target}"), link).expect("a link");
    }

    /// It began `ticks` after boot, and has a name that looks like the fields after it.
    fn process(&self, pid: u32, cgroups: &str, ticks: u64) {
        self.write(&format!("proc/{pid}/cgroup"), cgroups);
        let stat = format!("{pid} (x) S 1) S {}{ticks} 0 0\n", "0 ".repeat(18));
        self.write(&format!("proc/{pid}/stat"), &stat);
    }

    async fn whose(&self, what: Lookup<'_>) -> String {
        told(self.reader.lookup(what).await)
    }

    async fn json(&self, what: Lookup<'_>) -> Value {
        json!(self.reader.lookup(what).await.expect("an answer"))
    }
}

#[tokio::test]
async fn a_bundle_names_a_container_before_any_status_and_is_remembered() {
    let (path, whole) = (cgroup("a", "1"), id("1"));
    let link = format!("a_shop_app-{whole}.log");
    let by_id = [Lookup::Container(&whole), Lookup::Container("1"), Lookup::Log(link.as_ref())];
    for what in [Lookup::Pid(7), Lookup::Cgroup(&path)].into_iter().chain(by_id) {
        let node = Node::new();
        node.bundle("a", "1", Some("app"));
        node.process(7, &format!("0::{path}\n"), 0);
        let expected = json!({
            "namespace": "shop", "name": "a", "uid": "a", "labels": {"app": "web"},
            "container": "app", "containerID": whole, "image": "app:1",
        });
        assert_eq!(node.json(what).await, expected, "{what:?}");
        fs::remove_dir_all(node.root.path().join("run")).unwrap();
        assert_eq!(node.json(what).await, expected, "{what:?}");
    }
}

#[tokio::test]
async fn a_container_that_nothing_names_is_not_guessed() {
    let (node, path) = (Node::new(), cgroup("a", "1"));
    node.write(&format!("{CONTAINERD}/{}/config.json", id("1")), r#"{"annotations": {"io.k"#);
    let found = node.json(Lookup::Cgroup(&path)).await;
    assert_eq!([&found["uid"], &found["containerID"]], [&json!("a"), &json!(id("1"))]);
    assert_eq!([&found["container"], &found["image"]], [&Value::Null; 2]);
    node.bundle("b", "1", Some("app"));
    assert_eq!(node.whose(Lookup::Cgroup(&path)).await, "a");
    node.bundle("a", "1", None);
    assert_eq!(node.whose(Lookup::Cgroup(&path)).await, "a sandbox");
    assert_eq!(node.json(Lookup::Container("10")).await["sandboxID"], id("1"));
}

#[tokio::test]
async fn in_cri_os_bundle_a_pod_cannot_pose_as_another() {
    let node = Node::new();
    let slice = format!("kubepods-burstable-poda.slice:crio:{}", id("1"));
    for (start, cgroup, uid) in [("1", &*slice, "b"), ("2", "/", "a")] {
        let config = json!({"linux": {"cgroupsPath": cgroup}, "annotations": {
            "io.kubernetes.cri-o.ContainerType": "container",
            "io.kubernetes.container.name": "app",
            "io.kubernetes.pod.uid": uid,
            "io.kubernetes.cri.container-type": "sandbox",
            "io.kubernetes.cri.sandbox-uid": "b",
        }});
        node.write(&format!("{CRI_O}/{}/userdata/config.json", id(start)), &config.to_string());
        assert_eq!(node.whose(Lookup::Container(&format!("cri-o://{start}"))).await, "a/app");
    }
}

#[tokio::test]
async fn a_log_has_its_container_at_once_and_its_id_once_it_is_linked() {
    let node = Node::new();
    let rotated = Lookup::Log("/var/log/pods/shop_a_a/app/1.log.20270102-150405.gz".as_ref());
    node.link(&format!("a_shop_app-{}.log", id("1")), "shop_a_a/app/0.log");
    node.link(&format!("a_shop_app-{}.log", id("2")), "shop_a_earlier/app/1.log");
    let found = node.json(rotated).await;
    assert_eq!([&found["container"], &found["image"]], ["app", "app:1"]);
    assert_eq!(found["containerID"], Value::Null);
    node.link(&format!("a_shop_app-{}.log", id("3")), "shop_a_a/app/1.log");
    assert_eq!(node.json(rotated).await["containerID"], id("3"));

    assert_eq!(node.whose(Lookup::Cgroup(&cgroup("a", "1"))).await, "a/app");
    let of_namesake = format!("/var/log/containers/a_shop_app-{}.log", id("2"));
    assert_eq!(node.whose(Lookup::Log(of_namesake.as_ref())).await, "none");
    node.link("b_shop_ap.log", "shop_b_b/app/0.log");
    assert_eq!(node.whose(Lookup::Log("b_shop_ap.log".as_ref())).await, "b/app");
}

#[tokio::test]
async fn a_prefix_is_ambiguous_even_if_only_the_node_knows_the_other_id() {
    let node = Node::new();
    let ids = ["ab1", "cccccccccccc1", "cccccccccccc2"];
    let statuses = ids.map(|start| json!({"name": start, "containerID": id(start)}));
    node.feed.apply(running("a", |pod| pod["status"]["containerStatuses"] = json!(statuses)));
    assert_eq!(node.whose(Lookup::Container("ab")).await, "a/ab1");
    node.bundle("b", "ab2", None);
    for (prefix, expected) in [
        ("ab", "Ambiguous"),
        ("ab2", "b sandbox"),
        ("ab3", "none"),
        ("../k8s.io/ab2", "none"),
        ("cccccccccccc", "Ambiguous"),
        ("cccccccccccc2", "a/cccccccccccc2"),
    ] {
        assert_eq!(node.whose(Lookup::Container(prefix)).await, expected, "{prefix}");
    }
}

#[tokio::test]
async fn a_recycled_pid_never_gives_the_wrong_pod() {
    let node = Node::new();
    let seen = Lookup::Process { pid: 7, seen: Duration::from_secs(60) };
    node.process(7, "0::/kubepods/poda\n", 5_999);
    assert_eq!([node.whose(Lookup::Pid(7)).await, node.whose(seen).await], ["a", "a"]);
    node.process(7, "0::/kubepods/podb\n", 6_001);
    assert_eq!([node.whose(Lookup::Pid(7)).await, node.whose(seen).await], ["b", "none"]);
    assert_eq!(node.whose(Lookup::Pid(8)).await, "none");
    fs::remove_dir_all(node.root.path().join("proc")).unwrap();
    assert_eq!(node.whose(Lookup::Pid(7)).await, "Io");
}

#[tokio::test(start_paused = true)]
async fn a_pid_that_is_recycled_during_a_wait_stays_its_first_pods() {
    let node = Node::new();
    node.process(7, "0::/kubepods/podlate\n", 0);
    let recycle = async {
        // The clock stands still until the first read is done.
        tokio::time::sleep(Duration::from_secs(1)).await;
        node.process(7, "0::/kubepods/podb\n", 1);
        node.feed.apply(running("late", |_| {}));
    };
    let (found, ()) = tokio::join!(node.reader.lookup_within(Lookup::Pid(7), MINUTE), recycle);
    assert_eq!(told(found), "late");
}

#[tokio::test]
async fn a_caller_in_a_cgroup_namespace_finds_its_own_pod_and_others() {
    for (line, tree) in [("0:", ""), ("0::/\n4:cpu,memory", "/memory")] {
        let node = Node::new();
        let own = format!("sys/fs/cgroup{tree}{}/agent/cgroup.procs", cgroup("a", "1"));
        node.write(&own, &format!("0\n{}\n", std::process::id()));
        node.write("proc/self/cgroup", &format!("{line}:/agent\n"));
        node.bundle("a", "1", Some("app"));
        for (shown, expected) in [
            ("/agent", "a/app"),
            ("/", if tree.is_empty() { "a/app" } else { "none" }),
            (&format!("/../{}", id("2")), "a"),
            (&format!("/../../../podb/{}", id("3")), "b"),
            ("/../../../../init.scope", "none"),
        ] {
            node.process(7, &format!("{line}:{shown}\n"), 0);
            assert_eq!(node.whose(Lookup::Pid(7)).await, expected, "{line}:{shown}");
        }
        assert_eq!(node.whose(Lookup::Cgroup("0::/../../podb\n")).await, "b");
    }
}

#[tokio::test]
async fn pods_within_a_container_count_only_for_a_caller_in_that_container() {
    let node = Node::new();
    let within = |uid| format!("{}/kubepods/podb", cgroup(uid, "1"));
    assert_eq!(node.whose(Lookup::Cgroup(&within("a"))).await, "a");
    assert_eq!(node.whose(Lookup::Cgroup(&within("outer"))).await, "none");
    node.write("proc/self/cgroup", &format!("0::{}/agent\n", cgroup("outer", "1")));
    assert_eq!(node.whose(Lookup::Cgroup(&within("outer"))).await, "b");
}

#[tokio::test]
async fn a_container_outside_any_pods_cgroup_cannot_pose_as_a_pod() {
    let node = Node::new();
    node.bundle("a", "1", Some("app"));
    let (outer, inner) = (format!("/docker/{}", id("2")), format!("/docker/{}", id("3")));
    let of_pod = format!("/k8s.io/{}/kubepods/podb", id("1"));
    let of_docker = format!("{outer}/kubelet/kubepods/podb");
    let two_deep = format!("{outer}{inner}/kubepods/podb");
    let all = [&of_pod, &of_docker, &two_deep];
    for (own, expected) in [
        ("/".to_owned(), ["a/app", "none", "none"]),
        (format!("{outer}/agent"), ["a/app", "b", "none"]),
        (format!("{outer}{inner}/agent"), ["a/app", "b", "b"]),
    ] {
        node.write("proc/self/cgroup", &format!("0::{own}\n"));
        for (path, expected) in all.into_iter().zip(expected) {
            assert_eq!(node.whose(Lookup::Cgroup(path)).await, expected, "{path} from {own}");
        }
    }
}

#[tokio::test]
async fn a_cgroup_is_found_by_its_id_even_after_it_has_gone() {
    let node = Node::new();
    let make = |path: &str| node.write(&format!("sys/fs/cgroup{path}/cgroup.procs"), "");
    let [a, gone, host] = ["/kubepods/poda", "/kubepods/poda/x", "/init.scope"].map(make);
    assert_eq!(node.whose(Lookup::CgroupId(a)).await, "a");
    let (b, on_v1) = (make("/kubepods/podb"), make("/memory/kubepods/podb"));
    fs::remove_dir_all(node.root.path().join("sys/fs/cgroup/kubepods/poda/x")).unwrap();
    for (id, expected) in [(b, "b"), (gone, "a"), (host, "none"), (0, "none"), (u64::MAX, "none")] {
        assert_eq!(node.whose(Lookup::CgroupId(id)).await, expected);
    }
    for (controller, id, expected) in
        [("memory", on_v1, "b"), ("memory", b, "none"), ("x", b, "Io")]
    {
        assert_eq!(node.whose(Lookup::CgroupV1Id { controller, id }).await, expected);
    }
}
