//! Reads what the runtime holds.

use std::{collections::HashMap, time::Duration};

use futures_util::future::try_join_all;
use k8s_openapi::{api::core::v1::LinuxContainerUser, jiff::Timestamp};
use podwright_runtime::{
    Exit, FoundContainer, FoundPod, IdRange, Observed, Run, RunState, Sandbox,
};

use crate::{
    aborted,
    client::{CallError, Client, found},
    cri::{self, ContainerState, NamespaceMode, PodSandboxState},
    labels::{self, Labels},
};

pub(crate) async fn list(
    client: &Client,
    uid: Option<&str>,
) -> Result<(Vec<cri::PodSandbox>, Vec<cri::Container>), CallError> {
    let label_selector: Labels =
        uid.map(|uid| (labels::POD_UID.to_owned(), uid.to_owned())).into_iter().collect();
    let sandboxes = cri::ListPodSandboxRequest {
        filter: Some(cri::PodSandboxFilter { label_selector: label_selector.clone() }),
    };
    let containers =
        cri::ListContainersRequest { filter: Some(cri::ContainerFilter { label_selector }) };
    let (sandboxes, containers) =
        tokio::try_join!(client.list_sandboxes(sandboxes), client.list_containers(containers))?;
    Ok((sandboxes.items, containers.containers))
}

/// Sandboxes without a pod's UID label were made by other tools, and are not ours to touch.
pub(crate) async fn inventory(client: &Client) -> Result<Vec<FoundPod>, CallError> {
    let (sandboxes, containers) = list(client, None).await?;
    let mut pods = HashMap::<&String, FoundPod>::new();
    let mut owners = HashMap::new();
    for sandbox in &sandboxes {
        let Some((uid, metadata)) =
            sandbox.labels.get(labels::POD_UID).zip(sandbox.metadata.as_ref())
        else {
            continue;
        };
        owners.insert(&sandbox.id, uid);
        let pod = pods.entry(uid).or_default();
        (pod.uid, pod.namespace, pod.name) =
            (uid.clone(), metadata.namespace.clone(), metadata.name.clone());
        pod.source = sandbox.annotations.get(labels::SOURCE).cloned();
        pod.live
            .extend((sandbox.state() == PodSandboxState::SandboxReady).then(|| sandbox.id.clone()));
    }
    for container in containers {
        let Some(pod) = owners.get(&container.pod_sandbox_id).and_then(|uid| pods.get_mut(uid))
        else {
            continue;
        };
        let annotation = |key| container.annotations.get(key);
        let is_running = container.state() == ContainerState::ContainerRunning;
        pod.containers.extend(container.metadata.as_ref().map(|metadata| FoundContainer {
            name: metadata.name.clone(),
            attempt: metadata.attempt,
            is_running,
            is_foreign: annotation(labels::CRASH_STREAK).is_none(),
            devices: annotation(FoundContainer::DEVICES).cloned(),
        }));
        if !is_running {
            continue;
        }
        pod.grace = annotation(labels::GRACE)
            .and_then(|seconds| seconds.parse().ok())
            .map(Duration::from_secs);
        let hook = annotation(labels::PRE_STOP).and_then(|json| serde_json::from_str(json).ok());
        pod.pre_stop.extend(container.metadata.map(|metadata| metadata.name).zip(hook));
        pod.live.push(container.id);
    }
    Ok(pods.into_values().collect())
}

pub(crate) async fn pod(
    client: &Client,
    uid: &str,
    known: &Observed,
) -> Result<Observed, CallError> {
    let (sandboxes, containers) = list(client, Some(uid)).await?;
    let (sandboxes, runs) = tokio::try_join!(
        try_join_all(sandboxes.into_iter().map(|listed| sandbox(client, listed, known))),
        try_join_all(containers.into_iter().map(|listed| run(client, listed, known))),
    )?;
    let mut observed = Observed {
        sandboxes: sandboxes.into_iter().flatten().collect(),
        runs: runs.into_iter().flatten().collect(),
    };
    observed.sandboxes.shrink_to_fit();
    observed.runs.shrink_to_fit();
    Ok(observed)
}

async fn sandbox(
    client: &Client,
    listed: cri::PodSandbox,
    known: &Observed,
) -> Result<Option<Sandbox>, CallError> {
    let mut sandbox = Sandbox::default();
    if listed.state() == PodSandboxState::SandboxReady {
        if let Some(known) =
            known.sandboxes.iter().find(|known| known.id == listed.id && known.ready)
        {
            return Ok(Some(known.clone()));
        }
        let Some(status) =
            sandbox_status(client, &listed.id, false).await?.and_then(|it| it.status)
        else {
            return Ok(None);
        };
        let options =
            status.linux.as_ref().and_then(|linux| linux.namespaces.as_ref()?.options.as_ref());
        let is_on_host = options.is_some_and(|options| options.network() == NamespaceMode::Node);
        let users = options.and_then(|options| options.userns_options.as_ref()?.uids.first());
        sandbox.user_namespace = users.map(|it| IdRange { host_id: it.host_id, length: it.length });
        if let Some(network) = status.network.as_ref().filter(|_| !is_on_host) {
            let ips = [&network.ip]
                .into_iter()
                .chain(network.additional_ips.iter().map(|extra| &extra.ip));
            sandbox.ips = ips.filter_map(|ip| ip.parse().ok()).collect();
        }
        sandbox.ready = status.state() == PodSandboxState::SandboxReady
            && (is_on_host || !sandbox.ips.is_empty());
    }
    sandbox.id = listed.id;
    sandbox.attempt = listed.metadata.map_or(0, |metadata| metadata.attempt);
    sandbox.created_at = time(listed.created_at).unwrap_or_default();
    sandbox.handler = listed.runtime_handler;
    Ok(Some(sandbox))
}

/// containerd may hear that the kernel's OOM killer was the cause only just after the exit.
fn is_final(exit: &Exit) -> bool {
    let is_recent = |at| Timestamp::now().duration_since(at).as_secs().abs() < 10;
    exit.code != 137 || exit.reason != "Error" || !exit.finished_at.is_some_and(is_recent)
}

async fn run(
    client: &Client,
    listed: cri::Container,
    known: &Observed,
) -> Result<Option<Run>, CallError> {
    let is_unchanged = |known: &&Run| {
        known.id == listed.id
            && match (&known.state, listed.state()) {
                (RunState::Running, ContainerState::ContainerRunning) => true,
                (RunState::Exited(exit), ContainerState::ContainerExited) => is_final(exit),
                _ => false,
            }
    };
    if let Some(known) = known.runs.iter().find(is_unchanged) {
        return Ok(Some(known.clone()));
    }
    let status = container_status(client, &listed.id, false).await?.and_then(|reply| reply.status);
    let Some(status) = status else { return Ok(None) };
    let is_aborted = aborted::is_aborted(&status, client.socket()).await;
    let created_at = status.created_at;
    let mut run = to_run(listed, status);
    crate::forgotten::mark(client, &mut run, created_at).await?;
    if is_aborted {
        run.state = RunState::Aborted;
    }
    Ok(Some(run))
}

fn to_run(listed: cri::Container, status: cri::ContainerStatus) -> Run {
    let annotation = |key| listed.annotations.get(key);
    let message_mount = |mount: &&cri::Mount| {
        Some(&mount.container_path) == annotation(labels::TERMINATION_MESSAGE_PATH)
    };
    let termination_log =
        status.mounts.iter().rfind(message_mount).map(|mount| mount.host_path.clone().into());
    let state = state(&status);
    let recursive = status.mounts.into_iter().filter(|mount| mount.recursive_read_only);
    let metadata = listed.metadata.unwrap_or_default();
    Run {
        id: listed.id,
        sandbox_id: listed.pod_sandbox_id,
        name: metadata.name,
        attempt: metadata.attempt,
        crash_streak: annotation(labels::CRASH_STREAK).and_then(|it| it.parse().ok()).unwrap_or(0),
        volume_images: labels::volume_images(&listed.annotations),
        round: annotation(labels::ROUND).and_then(|it| it.parse().ok()).unwrap_or(0),
        spec_image: annotation(labels::SPEC_IMAGE).cloned(),
        image: status.image.map(|image| image.image).unwrap_or_default(),
        image_id: status.image_ref,
        state,
        started_at: time(status.started_at),
        log_path: status.log_path.into(),
        termination_log,
        recursive_read_only_mounts: recursive.map(|mount| mount.container_path).collect(),
        user: status.user.and_then(|user| user.linux).map(|user| LinuxContainerUser {
            uid: user.uid,
            gid: user.gid,
            supplemental_groups: Some(user.supplemental_groups).filter(|groups| !groups.is_empty()),
        }),
    }
}

fn state(status: &cri::ContainerStatus) -> RunState {
    match status.state() {
        ContainerState::ContainerCreated => RunState::Created,
        ContainerState::ContainerRunning => RunState::Running,
        ContainerState::ContainerUnknown => RunState::Unknown,
        ContainerState::ContainerExited => RunState::Exited(Exit {
            code: status.exit_code,
            reason: status.reason.clone(),
            message: status.message.clone(),
            finished_at: time(status.finished_at),
        }),
    }
}

pub(crate) fn time(unix_nanos: i64) -> Option<Timestamp> {
    Timestamp::from_nanosecond(unix_nanos.into()).ok().filter(|_| unix_nanos > 0)
}

pub(crate) async fn sandbox_status(
    client: &Client,
    id: &str,
    verbose: bool,
) -> Result<Option<cri::PodSandboxStatusResponse>, CallError> {
    found(client.sandbox_status(cri::StatusQuery { id: id.to_owned(), verbose }).await)
}

pub(crate) async fn container_status(
    client: &Client,
    id: &str,
    verbose: bool,
) -> Result<Option<cri::ContainerStatusResponse>, CallError> {
    found(client.container_status(cri::StatusQuery { id: id.to_owned(), verbose }).await)
}
