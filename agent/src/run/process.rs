//! `podwright run --runtime process`: what differs on a node whose pods are host processes.

use std::{fs::DirBuilder, future, os::unix::fs::DirBuilderExt, path::PathBuf, time::Duration};

use anyhow::{Context, Error, Result, anyhow};
use k8s_openapi::api::core::v1::{Node, Taint};
use pod_manager::{Lookup, Subscription};
use podwright_config::Settings;
use runtime_process::{Config, ProcessRuntime, TAINT_KEY};
use tracing::warn;

/// How long static pods wait for an API server that does not answer.
const NODE_WAIT: Duration = Duration::from_secs(3);

/// Creates the runtime, and fits the other settings to it.
pub(super) fn runtime(settings: &mut Settings) -> Result<ProcessRuntime> {
    let root_dir = &settings.pods.root_dir;
    let mut config = Config::new(crate::records::of_processes(root_dir));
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
