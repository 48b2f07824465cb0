mod cleanup;
mod files;
mod host;
mod nested;
mod newer;
mod persistent;
mod restarts;
mod scratch;
mod sub_paths;
mod tokens;

use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use nix::sched::{CloneFlags, unshare};
use podwright_core::pod::PodExt;
use podwright_runtime::Mount;
use rustix::mount::{MountPropagationFlags, mount_change};
use serde_json::{Value, json};
use tempfile::TempDir;

use self::host::TestHost;
use crate::*;

const PODS: &str = "agent/pods";

/// An agent with one pod.
struct Node {
    root: Arc<TempDir>,
    cluster: Arc<TestHost>,
    volumes: Volumes,
    pod: Arc<Pod>,
}

impl Node {
    /// Its pod mounts one volume, `data`, of this kind.
    fn with_volume(mut volume: Value) -> Self {
        volume["name"] = json!("data");
        let mounts = json!([{"name": "data", "mountPath": "/data"}]);
        let spec =
            json!({"volumes": [volume], "containers": [{"name": "app", "volumeMounts": mounts}]});
        let (root, cluster) = (Arc::new(TempDir::new().unwrap()), Arc::new(TestHost::default()));
        let volumes = Volumes::new(root.path().join(PODS), Box::new(cluster.clone()));
        Self { root, cluster, volumes, pod: Arc::new(test_pod(spec)) }
    }

    /// Sets the field at a JSON pointer into the pod.
    fn set(&mut self, pointer: &str, value: Value) {
        let mut pod = json!(self.pod);
        let (parent, field) = pointer.rsplit_once('/').unwrap();
        pod.pointer_mut(parent).unwrap()[field] = value;
        self.pod = serde_json::from_value(pod).unwrap();
    }

    /// Adds a volume, and a mount of it to the first container.
    fn add(&mut self, mut volume: Value, mount: Value) {
        volume["name"] = mount["name"].clone();
        let spec = Arc::make_mut(&mut self.pod).spec.as_mut().unwrap();
        spec.volumes.get_or_insert_default().push(serde_json::from_value(volume).unwrap());
        let mounts = spec.containers[0].volume_mounts.get_or_insert_default();
        mounts.push(serde_json::from_value(mount).unwrap());
    }

    /// Loses all that is not on disk.
    fn restart(&mut self) {
        self.volumes = Volumes::new(self.pods_dir(), Box::new(self.cluster.clone()));
    }

    async fn sync(&self) -> Result<Option<Duration>, Vec<String>> {
        self.volumes.sync(&self.pod).await.map_err(|all| all.iter().map(Error::to_string).collect())
    }

    /// Why the sync fails for `data`.
    async fn failure(&self) -> String {
        let message = self.sync().await.unwrap_err().concat();
        let why = message.strip_prefix(r#"MountVolume.SetUp failed for volume "data" : "#);
        why.unwrap_or_else(|| panic!("{message}")).to_owned()
    }

    async fn mounts(&self) -> Result<Vec<Mount>, String> {
        let vars = [("DIR", "logs"), ("EMPTY", ""), ("UP", "..")];
        let env = vars.map(|(name, value)| (name.into(), value.into())).into();
        let mounts = self.volumes.mounts(&self.pod, &self.pod.spec().containers[0], &env).await;
        mounts.map_err(|error| error.to_string())
    }

    /// Syncs, and gives what the container would see at its first mount.
    async fn start(&self) -> PathBuf {
        self.sync().await.unwrap();
        self.mounts().await.unwrap().remove(0).host_path
    }

    async fn remove(&self) -> Result<(), String> {
        remove_pod_dir(&self.pods_dir(), "uid-1").await.map_err(|error| error.to_string())
    }

    fn pods_dir(&self) -> PathBuf {
        self.root.path().join(PODS)
    }

    fn in_pod_dir(&self, relative: &str) -> PathBuf {
        self.pods_dir().join("uid-1").join(relative)
    }

    /// A folder outside the agent's, which holds the file `keep`.
    fn host_dir(&self) -> PathBuf {
        let dir = self.root.path().join("host");
        write(&dir.join("keep"), "precious");
        dir
    }

    /// Runs a test on threads whose mounts nobody else sees, and which go with them.
    fn with_own_mounts(self, test: impl AsyncFnOnce(Self) + Send + 'static) {
        // Held here, where nothing is mounted in it when it is deleted.
        let _root = Arc::clone(&self.root);
        let thread = std::thread::spawn(|| {
            unshare(CloneFlags::CLONE_NEWNS).unwrap();
            mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
            runtime.unwrap().block_on(test(self));
        });
        thread.join().unwrap();
    }
}

fn with_empty_dir() -> Node {
    Node::with_volume(json!({"emptyDir": {}}))
}

fn test_pod(spec: Value) -> Pod {
    let metadata = json!({"name": "web", "namespace": "default", "uid": "uid-1"});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

fn write(path: &Path, content: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// As `MODE UID:GID`, through links.
fn access(path: impl AsRef<Path>) -> String {
    let metadata = fs::metadata(path).unwrap();
    format!("{:o} {}:{}", metadata.mode() & 0o7777, metadata.uid(), metadata.gid())
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o7777
}

fn is_mounted(path: &Path) -> bool {
    mount::is_mounted(path).unwrap()
}

#[test]
fn what_is_not_supported_is_refused_by_its_field() {
    let cases = [
        (json!({"flexVolume": {"driver": "disk"}}), "flexVolume"),
        (json!({"emptyDir": {"medium": "Tape"}}), "emptyDir.medium"),
        (json!({"gitRepo": {"repository": "r"}}), "gitRepo"),
    ];
    let supported =
        json!({"downwardAPI": {"items": [{"path": "a", "fieldRef": {"fieldPath": "b"}}]}});
    assert_eq!(refusal(&test_pod(json!({"volumes": [supported]}))), None);
    for (volume, field) in cases {
        let refusal = refusal(&test_pod(json!({"volumes": [supported, volume]}))).unwrap();
        assert!(
            refusal.to_string().starts_with(&format!("spec.volumes[1].{field}: ")),
            "{refusal}"
        );
    }
}

#[tokio::test]
async fn a_volume_that_no_container_mounts_holds_nothing_up() {
    let mut node = Node::with_volume(json!({"configMap": {"name": "none"}}));
    node.set("/spec/containers/0/volumeMounts", json!([]));
    assert_eq!(node.sync().await, Ok(None));
    assert!(node.in_pod_dir("plugins").is_dir());
}
