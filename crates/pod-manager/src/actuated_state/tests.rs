use std::{fs, path::PathBuf, thread};

use tempfile::TempDir;

use super::{
    checkpoint::{MAX_SIZE, seal},
    *,
};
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
        self.config.root_dir.join(ACTUATED)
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
        checkpoint::read(&self.path()).unwrap().into()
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
fn a_new_container_brings_its_size() {
    let root = Root::with(None);
    for memory in ["1Gi", "1Gi", "2Gi"] {
        root.start("ours", memory);
        assert_eq!(root.entries(), json!({"ours": entry(memory)}));
    }
}

#[test]
fn the_kubelets_sizes_are_read_for_the_pods_that_are_still_there() {
    let root = Root::with(Some(THEIRS));
    fs::create_dir_all(root.config.pod_dir(THEIR_UID)).unwrap();
    let records = read(&root.config);
    assert_eq!(Vec::from_iter(records.keys()), [THEIR_UID]);
    let main = json!({"limits": {"memory": "64Mi"}, "requests": {"cpu": "10m", "memory": "64Mi"}});
    assert_eq!(json!(records[THEIR_UID].actuated.containers), json!({"main": main, "three": {}}));
}

#[tokio::test]
async fn a_resize_in_progress_is_read_as_it_was_saved() {
    let root = Root::with(None);
    let sized = |memory: &str| {
        let resources = json!({"limits": {"memory": memory}});
        let containers = json!([{"name": "main", "resources": resources}]);
        test_pod(json!({"containers": containers, "resources": {"limits": {"cpu": "1"}}}))
    };
    let (old, new, config) = (sized("1Gi"), sized("2Gi"), Arc::new(root.config.clone()));
    let restarts = Some(["id7".to_owned()].into());
    let begun = SizeRecord { allocated: Sizes::of(&new), actuated: Sizes::of(&old), restarts };
    for record in [begun, SizeRecord::settled(&new)] {
        save(&config, &new, record.clone()).await.unwrap();
        assert_eq!(read(&config), [(new.uid().to_owned(), record)].into());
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
fn a_record_that_is_not_understood_is_set_aside_when_one_is_needed() {
    for record in [
        String::new(),
        THEIRS[..100].into(),
        THEIRS.replace("64Mi", "65Mi"),
        THEIRS.replacen('{', r#"{"version":"v2","#, 1),
        seal("[]").to_string(),
        seal(r#"{"entries":[]}"#).to_string(),
        seal(&json!({"padding": "x".repeat(MAX_SIZE as usize)}).to_string()).to_string(),
    ] {
        let root = Root::with(Some(&record));
        assert!(read(&root.config).is_empty() && root.text() == record, "{record:.100}");
        root.start("ours", "1Gi");
        assert_eq!(root.entries(), json!({"ours": entry("1Gi")}));
        assert!(fs::read_to_string(file::aside(&root.path())).unwrap() == record);
    }
}

#[test]
fn an_entry_of_another_shape_is_passed_over_and_replaced() {
    for odd in [json!(7), json!({"ContainerResources": 7}), json!({"ContainerResources": {"a": 7}})]
    {
        let root =
            Root::with(Some(&seal(&json!({"entries": {"ours": odd}}).to_string()).to_string()));
        fs::create_dir_all(root.config.pod_dir("ours")).unwrap();
        assert_eq!(read(&root.config)["ours"], SizeRecord::default());
        root.start("ours", "1Gi");
        assert_eq!(Vec::from_iter(read(&root.config)["ours"].actuated.containers.keys()), ["main"]);
    }
}
