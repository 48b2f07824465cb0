use std::{fs, path::PathBuf, thread};

use tempfile::TempDir;

use super::*;
use crate::{Allocatable, test_cluster::test_pod};

const THEIRS: &str = include_str!("written-by-1.34.json");
/// One of the three pods in it.
const THEIR_UID: &str = "80651825-de97-4a8d-9ce4-553c286e731f";

struct Root {
    _folder: TempDir,
    config: Config,
}

impl Root {
    fn with(record: Option<&str>) -> Self {
        let folder = TempDir::new().unwrap();
        let mut config = Config::new("node", Allocatable::default());
        config.root_dir = folder.path().into();
        let root = Self { _folder: folder, config };
        record.inspect(|record| fs::write(root.path(), record).unwrap());
        root
    }

    fn path(&self) -> PathBuf {
        self.config.root_dir.join(NAME)
    }

    fn start(&self, uid: &str, memory: &str) {
        self.start_from(Source::Api, uid, "RestartContainer", memory);
    }

    fn start_from(&self, source: Source, uid: &str, policy: &str, memory: &str) {
        let mut pod = test_pod(json!({"containers": [{
            "name": "main",
            "resources": {"limits": {"memory": memory}},
            "resizePolicy": [{"resourceName": "memory", "restartPolicy": policy}],
        }]}));
        pod.metadata.uid = Some(uid.into());
        fs::create_dir_all(self.config.pod_dir(uid)).unwrap();
        record(&pod, source, &pod.spec().containers[0], &self.config);
    }

    fn text(&self) -> String {
        fs::read_to_string(self.path()).unwrap()
    }

    fn entries(&self) -> Value {
        unseal(self.text().as_bytes()).unwrap()["entries"].clone()
    }
}

fn entry(memory: &str) -> Value {
    json!({"ContainerResources": {"main": {"limits": {"memory": memory}}}})
}

#[test]
fn a_size_joins_those_of_the_kubelets_pods_that_are_still_there() {
    let root = Root::with(Some(THEIRS));
    let theirs = root.entries()[THEIR_UID].clone();
    fs::create_dir_all(root.config.pod_dir(THEIR_UID)).unwrap();
    root.start("ours", "1Gi");
    assert_eq!(root.entries(), json!({THEIR_UID: theirs, "ours": entry("1Gi")}));
}

#[test]
fn a_container_that_has_had_two_sizes_is_left_for_the_kubelet_to_resize() {
    let root = Root::with(Some(THEIRS));
    let zero = json!({"ContainerResources": {"main": {}}});
    for (memory, noted) in [
        ("1Gi", &entry("1Gi")),
        ("1Gi", &entry("1Gi")),
        ("2Gi", &zero),
        ("2Gi", &zero),
        ("1Gi", &zero),
    ] {
        root.start("ours", memory);
        assert_eq!(&root.entries()["ours"], noted);
    }
}

#[test]
fn pods_that_start_together_are_all_noted() {
    let root = &Root::with(Some(THEIRS));
    let uids = ["a", "b", "c", "d", "e", "f", "g", "h"];
    thread::scope(|scope| {
        for uid in uids {
            scope.spawn(move || root.start(uid, "1Gi"));
        }
    });
    assert_eq!(root.entries(), uids.map(|uid| (uid, entry("1Gi"))).into_iter().collect::<Value>());
}

#[test]
fn a_pod_that_no_resize_restarts_costs_no_write() {
    let root = Root::with(Some(THEIRS));
    root.start_from(Source::Api, "ours", "NotRequired", "1Gi");
    root.start_from(Source::File, "static", "RestartContainer", "1Gi");
    assert_eq!(root.text(), THEIRS);
}

#[test]
fn no_record_is_begun() {
    let root = Root::with(None);
    root.start("ours", "1Gi");
    assert!(!root.path().exists());
}

#[test]
fn a_record_that_is_not_understood_is_left_as_it_is() {
    for record in [
        String::new(),
        THEIRS[..100].into(),
        THEIRS.replace("64Mi", "65Mi"),
        THEIRS.replacen('{', r#"{"version":"v2","#, 1),
        seal("[]").to_string(),
        seal(r#"{"entries":[]}"#).to_string(),
        seal(r#"{"entries":{"ours":{"ContainerResources":7}}}"#).to_string(),
        seal(&json!({"padding": "x".repeat(MAX_SIZE as usize)}).to_string()).to_string(),
    ] {
        let root = Root::with(Some(&record));
        root.start("ours", "1Gi");
        assert!(root.text() == record, "{record:.100}");
    }
}
