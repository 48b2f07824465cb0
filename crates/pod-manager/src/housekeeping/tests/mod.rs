//! A housekeeper over real folders, on a fake clock, with a runtime that fails when told to.

mod images;
mod logs;

use std::{fs, path::PathBuf, sync::Arc};

use k8s_openapi::api::core::v1::PodStatus;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;

use super::{Housekeeper, Housekeeping};
use crate::{
    PodSnapshot, Pods, files,
    runtime::{Observed, Run, RunState},
    simulation::SimRuntime,
    test_cluster::{self, test_pod},
};

struct Node {
    keeper: Housekeeper,
    runtime: Arc<SimRuntime>,
    folder: TempDir,
}

impl Node {
    fn new(settings: Housekeeping) -> Self {
        let (folder, mut config) = (tempfile::tempdir().unwrap(), test_cluster::config());
        [config.root_dir, config.pod_logs_dir, config.container_logs_dir] =
            ["root", "logs", "links"].map(|name| folder.path().join(name));
        let runtime = Arc::new(SimRuntime::new(0));
        runtime.state().collects_images = true;
        let keeper = Housekeeper::new(settings, config.into(), runtime.clone(), Pods::default());
        Self { keeper, runtime, folder }
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    fn write(&self, relative: &str, text: &str) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn list(&self, relative: &str) -> Vec<String> {
        let mut names = files::entry_names(&self.path(relative)).unwrap();
        names.sort_unstable();
        names
    }

    /// Adds the pod `web` with this UID. Its container `main` has one run, whose ID is the UID.
    fn add(&self, uid: &str, state: RunState, status: Value, is_recorded: bool) {
        let mut pod = snapshot(uid, &format!("image-of-{uid}"));
        let log_path = self.path(&format!("logs/default_web_{uid}/main/0.log"));
        let run = Run { id: uid.into(), name: "main".into(), state, log_path, ..Run::default() };
        pod.observed = Arc::new(Observed { runs: vec![run], ..Observed::default() });
        let status: PodStatus = serde_json::from_value(status).unwrap();
        Arc::make_mut(&mut pod.pod).status = is_recorded.then(|| status.clone());
        pod.status = status.into();
        self.keeper.0.pods.insert(uid.into(), watch::channel(pod).1);
    }
}

/// A pod that has not started.
pub(crate) fn snapshot(uid: &str, image: &str) -> PodSnapshot {
    let mut pod = test_pod(json!({"containers": [{"name": "main", "image": image}]}));
    pod.metadata.uid = Some(uid.into());
    PodSnapshot::new(pod.into(), Arc::default())
}

#[tokio::test]
async fn dead_containers_go_only_once_their_pod_cannot_run_again() {
    let node = Node::new(Housekeeping::default());
    for (uid, status, is_recorded) in [
        ("crashing", json!({"phase": "Running"}), true),
        ("done", json!({"phase": "Succeeded"}), true),
        ("evicted", json!({"phase": "Failed", "reason": "Evicted"}), false),
        ("unreported", json!({"phase": "Succeeded"}), false),
    ] {
        node.add(uid, RunState::Exited(Default::default()), status, is_recorded);
        node.write(&format!("logs/default_web_{uid}/main/0.log"), "line");
    }
    node.keeper.0.remove_containers(super::containers::Of::Evicted).await.unwrap();
    assert_eq!(node.runtime.state().removed, ["evicted"]);
    for _ in 0..2 {
        node.keeper.reclaim_containers().await.unwrap();
    }
    assert_eq!(node.runtime.state().removed, ["evicted", "done"]);
    let logs = ["crashing", "done"].map(|uid| node.list(&format!("logs/default_web_{uid}")).len());
    assert_eq!(logs, [1, 0]);
}
