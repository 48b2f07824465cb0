//! What would become of the node's running pods under podwright.

use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::PodStatus;
use kube::Client;
use pod_manager::{
    runtime::{FoundPod, Runtime, Source},
    takeover::{refusal, unsupported_volumes},
};
use pod_source::{Builder, PodFilter, PodSource, PodUpdate};
use podwright_config::Settings;
use runtime_cri::CriRuntime;
use tokio::time::timeout;

use super::{RUNTIME_WAIT, dated, is_from};
use crate::run::first_list::first_list;

const LIST_WAIT: Duration = Duration::from_secs(10);
const CURE: &str = "move the pod off this node, or keep the kubelet";

#[derive(Default)]
pub(in crate::run) struct Preflight {
    /// One line for each running pod that podwright could not look after.
    pub(in crate::run) obstacles: Vec<String>,
    pub(in crate::run) warnings: Vec<String>,
    /// What the mirrors of running static pods show, by the static pod's UID.
    pub(super) static_statuses: Vec<(String, PodStatus)>,
}

/// A source's first list.
pub(super) struct Listed {
    pub(super) update: PodUpdate,
    pub(super) has_rejected_files: bool,
}

/// Changes nothing, and may run beside a kubelet. Fails if the runtime does not answer.
pub(in crate::run) async fn preflight(
    settings: &Settings,
    client: Option<&Client>,
) -> Result<Preflight> {
    let runtime = CriRuntime::new(settings.runtime.clone());
    let read = async {
        // It learns what the runtime can do, too.
        runtime.status().await?;
        let found = runtime.inventory().await?;
        let of_files = dated(&runtime, &found, Source::File).await?;
        dated(&runtime, &found, Source::Http).await.map(|of_url| (found, of_files, of_url))
    };
    // A call's own limit is longer than systemd waits for a start.
    let read = timeout(RUNTIME_WAIT, read).await.map_err(|_| {
        anyhow!("cannot tell which pods are running: the container runtime hangs; restart it")
    })?;
    let (mut running, of_files, of_url) = read.map_err(|error| {
        anyhow!("cannot tell which pods are running: {error}; start the container runtime")
    })?;
    running.retain(|pod| !pod.live.is_empty());
    running.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    let mut preflight = Preflight::default();
    if running.is_empty() {
        return Ok(preflight);
    }

    let filter = PodFilter::node(&settings.pods.node_name);
    let api = client.map(|client| PodSource::builder().api(client.clone(), filter));
    let files = settings.manifests.clone().map(|it| PodSource::builder().files(it.dry_run()));
    let files = files.map(|it| it.adopt(async { of_files }));
    let url = settings.manifest_url.clone().map(|it| it.dry_run().adopt(async { of_url }));
    let url = url.map(|it| PodSource::builder().url(it));
    let (api, files, url) = tokio::join!(list(api), list(files), list(url));
    if settings.manifest_url.is_some() && url.is_none() {
        let blind = "staticPodURL gives no pods, so of those only the volumes on disk were checked";
        preflight.warnings.push(blind.into());
    }
    if client.is_some() && api.is_none() {
        let blind = "the API server does not list this node's pods, so of those only the volumes \
                     on disk were checked";
        preflight.warnings.push(blind.into());
    }
    for pod in &running {
        let statics = [(Source::File, &files), (Source::Http, &url)];
        let listed = statics.iter().find(|it| is_from(pod, it.0)).map_or(&api, |it| it.1);
        preflight.judge(pod, listed.as_ref(), settings, &runtime);
    }
    for mirror in api.iter().flat_map(|api| &api.update.pods) {
        let annotations = mirror.metadata.annotations.as_ref();
        let uid = annotations.and_then(|all| all.get("kubernetes.io/config.mirror"));
        let uid = uid.filter(|uid| running.iter().any(|pod| pod.uid == **uid));
        let status = mirror.status.clone().filter(|it| it.phase.as_deref() == Some("Running"));
        preflight.static_statuses.extend(uid.cloned().zip(status));
    }
    Ok(preflight)
}

impl Preflight {
    fn judge(
        &mut self,
        pod: &FoundPod,
        listed: Option<&Listed>,
        settings: &Settings,
        runtime: &dyn Runtime,
    ) {
        let name = format!("{}/{}", pod.namespace, pod.name);
        let spec = listed.and_then(|all| all.update.pods.iter().find(|it| it.uid() == pod.uid));
        let refused = spec
            .zip(listed)
            .and_then(|(spec, listed)| refusal(spec, listed.update.source, runtime));
        let why = match (refused, unsupported_volumes(&pod.uid, &settings.pods)) {
            (Some(refusal), _) => Some(refusal.to_string()),
            (None, Ok(volumes)) if volumes.is_empty() => None,
            (None, Ok(volumes)) => {
                Some(format!("this node does not support its volumes {}", volumes.join(", ")))
            }
            (None, Err(error)) => Some(format!("cannot read its volumes: {error}")),
        };
        if let Some(why) = why {
            return self.obstacles.push(format!("the pod {name} is running, and {why}; {CURE}"));
        }
        if let Some(listed) = listed.filter(|_| spec.is_none()) {
            self.judge_unlisted(pod, listed);
        }
    }

    /// A running pod whose UID its source does not have.
    pub(super) fn judge_unlisted(&mut self, pod: &FoundPod, listed: &Listed) {
        let name = format!("{}/{}", pod.namespace, pod.name);
        let mut pods = listed.update.pods.iter();
        if listed.update.unreadable.iter().any(|it| it.uid == pod.uid) {
            self.obstacles
                .push(format!("the pod {name} is running, and cannot be decoded; {CURE}"));
        } else if listed.update.source == Source::Api {
            // It may just have been deleted, or the kubeconfig may be that of another cluster.
            self.warnings.push(format!(
                "the pod {name} will be stopped, since the API server does not list it on this node"
            ));
        } else if listed.has_rejected_files {
            // A pod of its name may be the last good version of a rejected file, and long outdated.
            self.obstacles.push(format!(
                "the static pod {name} is running, and would be stopped, since no valid manifest \
                 describes it as it runs; correct the rejected files, or take them away"
            ));
        } else if pods.any(|it| it.full_name() == (&*pod.namespace, &*pod.name)) {
            self.warnings.push(format!(
                "the static pod {name} will be restarted, since its manifest is newer than it"
            ));
        } else {
            self.warnings.push(format!(
                "the static pod {name} will be stopped, since no manifest describes it"
            ));
        }
    }
}

/// `None` if there is no such source, or it does not answer in time.
async fn list(source: Option<Builder>) -> Option<Listed> {
    let (update, health) = first_list(source?.build().ok()?, LIST_WAIT).await;
    let has_rejected_files = health.manifests.iter().any(|it| it.is_rejection);
    Some(Listed { update: update?, has_rejected_files })
}
