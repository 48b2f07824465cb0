//! Taking a node over from a kubelet.

mod preflight;
#[cfg(test)]
mod tests;

use std::{
    fs,
    os::unix::{fs::MetadataExt, net::UnixStream},
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Result, bail, ensure};
use kube::Client;
use node_api::PodResourcesServer;
use pod_manager::runtime::{FoundPod, Observed, Runtime, RuntimeError, Source};
use pod_source::ExistingPod;
use podwright_config::Settings;
use podwright_core::{file, text::printable};
use serde_json::json;
use tokio::time::{Instant, sleep};
use tracing::{error, info, warn};

pub(super) use self::preflight::preflight;
use super::offline;
use crate::socket;

/// Each start of a kubelet makes a new socket in this folder, and so changes the folder's time.
const KUBELET_FOLDER: &str = "pod-resources";
/// Names the start of a kubelet that was last taken over from.
const RECORD: &str = "takeover.json";
/// At a boot, the runtime may come up beside the agent.
const RUNTIME_WAIT: Duration = Duration::from_secs(30);
const RUNTIME_POLL: Duration = Duration::from_millis(250);

/// If a kubelet has had the node since podwright last did, fails unless all its running pods can be
/// looked after. Nothing is changed before that is known.
pub(super) async fn begin(settings: &Settings, client: Option<&Client>) -> Result<()> {
    let root_dir = &settings.pods.root_dir;
    require_no_kubelet(root_dir)?;
    if PodResourcesServer::has_own_socket(root_dir) {
        return Ok(());
    }
    let Some(record) = record_of_last_kubelet(root_dir) else { return Ok(()) };
    let private_dir = podwright_config::private_dir(root_dir);
    let path = private_dir.join(RECORD);
    if fs::read(&path).is_ok_and(|saved| saved == record.as_bytes()) {
        return Ok(());
    }

    let deadline = Instant::now() + RUNTIME_WAIT;
    let preflight = loop {
        let outcome = preflight(settings, client).await;
        // One that was killed, and not stopped, is started again by its service manager.
        require_no_kubelet(root_dir)?;
        match outcome {
            Err(_) if Instant::now() < deadline => sleep(RUNTIME_POLL).await,
            outcome => break outcome?,
        }
    };
    if !preflight.obstacles.is_empty() {
        preflight.obstacles.iter().for_each(|obstacle| error!("{}", printable(obstacle)));
        bail!(
            "cannot take over from the kubelet, for the pods that the lines above name; \
             nothing has been changed, so the kubelet can be started again"
        );
    }
    preflight.warnings.iter().for_each(|warning| warn!("{}", printable(warning)));
    info!("taking over from the kubelet");
    offline::discard(root_dir, "a kubelet has not kept it up to date");

    for (uid, status) in preflight.static_statuses {
        if let Err(error) = pod_manager::takeover::inherit_status(&uid, status, &settings.pods) {
            warn!(?uid, "cannot keep a static pod's status, so it will be probed afresh: {error}");
        }
    }
    self::record(root_dir);
    Ok(())
}

/// Notes that no kubelet has started since now.
fn record(root_dir: &Path) {
    let Some(record) = record_of_last_kubelet(root_dir) else { return };
    let path = podwright_config::private_dir(root_dir).join(RECORD);
    let saved = socket::create_private_dir(root_dir)
        .and_then(|()| file::replace(&path, record.as_bytes(), 0o600));
    if let Err(error) = saved {
        warn!("cannot record the takeover, so the next start will check the pods again: {error}");
    }
}

pub(super) fn require_no_kubelet(root_dir: &Path) -> Result<()> {
    ensure!(
        !kubelet_runs(root_dir),
        "a kubelet is using {}; stop it first, which leaves its pods running",
        root_dir.display()
    );
    Ok(())
}

pub(super) fn kubelet_runs(root_dir: &Path) -> bool {
    UnixStream::connect(root_dir.join(KUBELET_FOLDER).join("kubelet.sock")).is_ok()
}

fn record_of_last_kubelet(root_dir: &Path) -> Option<String> {
    let folder = fs::metadata(root_dir.join(KUBELET_FOLDER)).ok()?;
    Some(json!({"version": 1, "kubelet": [folder.mtime(), folder.mtime_nsec()]}).to_string())
}

/// The pods of `source` that the runtime has, once it answers. The manager logs the wait.
pub(super) async fn static_pods(runtime: Arc<dyn Runtime>, source: Source) -> Vec<ExistingPod> {
    let mut has_warned = false;
    loop {
        if let Ok(found) = runtime.inventory().await {
            match dated(&*runtime, &found, source).await {
                Ok(pods) => return pods,
                Err(_) if std::mem::replace(&mut has_warned, true) => {}
                Err(error) => warn!(
                    "static pods wait until the runtime can describe those that it has: {}",
                    printable(&error.to_string())
                ),
            }
        }
        sleep(RUNTIME_POLL).await;
    }
}

/// Those among `found` that are from `source`.
async fn dated(
    runtime: &dyn Runtime,
    found: &[FoundPod],
    source: Source,
) -> Result<Vec<ExistingPod>, RuntimeError> {
    let mut pods = Vec::new();
    for pod in found.iter().filter(|pod| is_from(pod, source)) {
        let observed = runtime.observe(&pod.uid, &Observed::default()).await?;
        let newest = observed.sandboxes.iter().map(|sandbox| sandbox.created_at).max();
        let existing = |since| ExistingPod::new(&pod.namespace, &pod.name, &pod.uid, since);
        pods.extend(newest.map(SystemTime::from).map(existing));
    }
    Ok(pods)
}

fn is_from(pod: &FoundPod, source: Source) -> bool {
    pod.source.as_deref() == Some(source.as_str())
}
