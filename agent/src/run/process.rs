//! `podwright run --runtime process`: what differs on a node whose pods are host processes.

use std::{
    env,
    fs::{self, DirBuilder},
    future,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Error, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::{Node, Taint};
use pod_manager::{Lookup, Subscription, runtime::Runtime};
use podwright_config::{Flags, Settings};
use podwright_core::text::printable;
use runtime_process::{Config, ProcessRuntime, TAINT_KEY};
use tracing::warn;

const STATE_DIR: &str = "processes";
/// How long static pods wait for an API server that does not answer.
const NODE_WAIT: Duration = Duration::from_secs(3);

/// Where the runtime keeps its records.
///
/// Fails in a folder that has another runtime's pods, whose volumes would be taken for leftovers.
pub(crate) fn state_dir(root_dir: &Path) -> Result<PathBuf> {
    let state_dir = root_dir.join(STATE_DIR);
    // The records say what to run and to kill, so those of another user are not acted on.
    if let Ok(owner) = fs::metadata(&state_dir).map(|folder| folder.uid()) {
        ensure!(
            owner == nix::unistd::geteuid().as_raw(),
            "{} belongs to the user {owner}; run as that user, or change --root-dir",
            state_dir.display()
        );
    }
    // A pod of ours has files for a container only while it is on record.
    let is_foreign = |pod: fs::DirEntry| {
        !state_dir.exists()
            || (pod.path().join("containers").exists() && !state_dir.join(pod.file_name()).exists())
    };
    ensure!(
        !fs::read_dir(root_dir.join("pods")).into_iter().flatten().flatten().any(is_foreign),
        "{} holds the pods of a container runtime, not of the process runtime; change --root-dir",
        root_dir.display()
    );
    Ok(state_dir)
}

/// Keeps another runtime from starting second copies of these pods, or collecting their volumes.
///
/// Stopped pods count too: their volumes are kept for the next start.
pub(super) fn require_no_pods(root_dir: &Path) -> Result<()> {
    let state_dir = root_dir.join(STATE_DIR);
    let word = |path: &Path| quoted(&path.to_string_lossy());
    ensure!(
        !fs::read_dir(&state_dir).is_ok_and(|mut pods| pods.next().is_some()),
        "{} holds pods of the process runtime; add --runtime process, or give them up with \
         `podwright stop --root-dir {} && rm -r {}`",
        root_dir.display(),
        word(root_dir),
        word(&state_dir)
    );
    Ok(())
}

/// Creates the runtime, and fits the other settings to it.
pub(super) fn runtime(settings: &mut Settings) -> Result<ProcessRuntime> {
    let root_dir = &settings.pods.root_dir;
    let mut config = Config::new(state_dir(root_dir)?);
    config.node_ips = settings.pods.node_ips.clone();
    config.log_max_size = settings.housekeeping.log_max_size;
    config.log_max_files = settings.housekeeping.log_max_files;
    let cgroup_root = PathBuf::from(&settings.runtime.linux.cgroup_root);
    config.cgroup_root = cgroup_root.parent().is_some().then_some(cgroup_root);
    // Without a tmpfs, tokens lie in `pods`, so not even the user's group may look.
    for folder in [&config.state_dir, &root_dir.join("pods")] {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        created.with_context(|| format!("cannot create {}", folder.display()))?;
    }

    settings.pods.container_logs_dir = root_dir.join("logs/containers");
    let node = &mut settings.sync.node;
    if !is_tainted(node) {
        let taint =
            Taint { key: TAINT_KEY.into(), effect: "NoSchedule".into(), ..Taint::default() };
        node.spec.get_or_insert_default().taints.get_or_insert_default().push(taint);
    }
    warn!("pods run as processes of this host, with no isolation from it or from each other");
    Ok(ProcessRuntime::new(config))
}

fn is_tainted(node: &Node) -> bool {
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    taints.any(|taint| taint.key == TAINT_KEY && taint.effect != "PreferNoSchedule")
}

/// Fails on a Node that exists without the taint, which a node may not add to itself.
///
/// If the Node is not known soon, the agent starts, and the future that is returned takes over.
pub(super) async fn require_taint(
    mut nodes: Subscription<Node>,
) -> Result<impl Future<Output = Error>> {
    let has_answer = |node: &Lookup<Node>| !matches!(node, Lookup::Pending);
    let _unanswered = tokio::time::timeout(NODE_WAIT, nodes.wait_for(has_answer)).await.is_err();
    if let Some(error) = missing_taint(&nodes.borrow()) {
        return Err(error);
    }
    Ok(async move {
        let first = nodes.wait_for(|node| matches!(node, Lookup::Present(_))).await;
        let error = first.ok().and_then(|node| missing_taint(&node));
        match error {
            Some(error) => error,
            None => future::pending().await,
        }
    })
}

fn missing_taint(node: &Lookup<Node>) -> Option<Error> {
    let Lookup::Present(node) = node else { return None };
    let name = node.metadata.name.as_deref().unwrap_or_default();
    (!is_tainted(node)).then(|| {
        anyhow!(
            "the Node {name} exists without the process runtime's taint; run `kubectl taint node \
             {name} {TAINT_KEY}:NoSchedule`, or change --hostname-override"
        )
    })
}

/// After Ctrl-C, which a user expects to have ended everything.
pub(super) async fn say_how_to_stop(runtime: &dyn Runtime, flags: &Flags, root_dir: &Path) {
    if runtime.inventory().await.is_ok_and(|pods| pods.iter().all(|pod| pod.live.is_empty())) {
        return;
    }
    let program = env::args_os().next().unwrap_or_else(|| "podwright".into());
    let mut command = format!("{} stop", quoted(&program.to_string_lossy()));
    if flags.root_dir.is_some() {
        command += &format!(" --root-dir {}", quoted(&root_dir.to_string_lossy()));
    }
    let command = printable(&command);
    crate::logging::say(&format!("\nPods are still running. To end them:\n  {command}"));
}

/// One word for a shell.
fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn process_pods_keep_another_runtime_out_until_their_records_are_removed() {
        let folder = tempfile::tempdir().unwrap();
        let (root, records) = (folder.path(), folder.path().join(STATE_DIR));
        fs::create_dir(&records).unwrap();
        require_no_pods(root).unwrap();

        fs::create_dir(records.join("uid")).unwrap();
        fs::create_dir_all(root.join("pods/uid/containers")).unwrap();
        let error = require_no_pods(root).unwrap_err().to_string();
        assert!(error.contains("add --runtime process"), "{error}");
        assert!(error.ends_with(&format!("rm -r {}`", records.display())), "{error}");

        fs::remove_dir_all(records).unwrap();
        require_no_pods(root).unwrap();
    }
}
