//! A CRI server that holds one pod, and answers in the ways that CRI-O and containerd 2 do.

use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::stream;
use podwright_core::sync::lock;
use podwright_grpc::{Call, Replies, Status, serve, streaming, unary};
use prost::Message;
use tempfile::TempDir;
use tokio::{net::UnixListener, sync::broadcast};

use crate::{Config, CriRuntime, client::Client, cri::*, labels};

pub(super) const SANDBOX: &str = "5a4d";
pub(super) const CONTAINER: &str = "c047";
pub(super) const UID: &str = "u1d";

pub(super) struct Server {
    pub(super) runtime: Arc<CriRuntime>,
    state: Arc<Mutex<State>>,
    config: Config,
    _folder: TempDir,
}

#[derive(Default)]
pub(super) struct State {
    version: VersionResponse,
    /// The `info` of a verbose status.
    pub(super) info: &'static str,
    /// Without it, a stream of events ends at once.
    pub(super) events: Option<broadcast::Sender<ContainerEventResponse>>,
    pub(super) has_ended: bool,
    /// The methods that have been called.
    pub(super) calls: Vec<String>,
}

impl Server {
    pub(super) fn start(name: &str, version: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("cri.sock");
        let version =
            VersionResponse { runtime_name: name.into(), runtime_version: version.into() };
        let state = Arc::new(Mutex::new(State { version, ..State::default() }));
        let shared = state.clone();
        tokio::spawn(serve(UnixListener::bind(&socket).unwrap(), move |call| {
            answer(shared.clone(), call)
        }));
        let config = Config::new(socket.to_str().unwrap()).unwrap();
        Self { runtime: CriRuntime::new(config.clone()).into(), state, config, _folder: folder }
    }

    pub(super) fn client(&self) -> Client {
        Client::new(&self.config)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn count(&self, method: &str) -> usize {
        self.state().calls.iter().filter(|it| *it == method).count()
    }
}

async fn reply(call: &Call, message: impl Message) -> Result<Replies, Status> {
    unary(call, async |Empty {}| Ok(message)).await
}

async fn answer(state: Arc<Mutex<State>>, call: Call) -> Result<Replies, Status> {
    let method = call.path().rsplit('/').next().unwrap();
    let (version, info, events, has_ended) = {
        let mut state = lock(&state);
        state.calls.push(method.into());
        state.has_ended |= method == "StopPodSandbox";
        let events = state.events.as_ref().map(|it| it.subscribe());
        (
            state.version.clone(),
            [("info".into(), state.info.into())].into(),
            events,
            state.has_ended,
        )
    };
    let [sandbox_state, container_state] = match has_ended {
        false => [PodSandboxState::SandboxReady as i32, ContainerState::ContainerRunning as i32],
        true => [PodSandboxState::SandboxNotready as i32, ContainerState::ContainerExited as i32],
    };
    match method {
        "Version" => reply(&call, version).await,
        "Status" | "StopPodSandbox" | "RemovePodSandbox" => reply(&call, Empty {}).await,
        "PodSandboxStatus" => {
            let status = Some(PodSandboxStatus { state: sandbox_state, ..Default::default() });
            reply(&call, PodSandboxStatusResponse { status, info }).await
        }
        "ContainerStatus" => {
            let status = Some(ContainerStatus { state: container_state, ..Default::default() });
            reply(&call, ContainerStatusResponse { status, info }).await
        }
        "ListPodSandbox" => {
            let sandbox = PodSandbox {
                id: SANDBOX.into(),
                state: sandbox_state,
                metadata: Some(Default::default()),
                labels: [(labels::POD_UID.into(), UID.into())].into(),
                ..Default::default()
            };
            reply(&call, ListPodSandboxResponse { items: vec![sandbox] }).await
        }
        "ListContainers" => {
            let (id, pod_sandbox_id) = (CONTAINER.into(), SANDBOX.into());
            let container =
                Container { id, pod_sandbox_id, state: container_state, ..Default::default() };
            reply(&call, ListContainersResponse { containers: vec![container] }).await
        }
        "ContainerStats" => {
            let bytes = |value| Some(UInt64Value { value });
            let stats = Some(ContainerStats {
                attributes: Some(Id { id: CONTAINER.into() }),
                cpu: None,
                memory: Some(MemoryUsage { working_set_bytes: bytes(7), ..Default::default() }),
                writable_layer: Some(FilesystemUsage {
                    used_bytes: bytes(9),
                    ..Default::default()
                }),
            });
            reply(&call, ContainerStatsResponse { stats }).await
        }
        "ExecSync" => {
            let time_out = async |request: ExecSyncRequest| {
                tokio::time::sleep(std::time::Duration::from_secs(request.timeout as u64)).await;
                let stderr = b"command timed out".to_vec();
                Ok(ExecSyncResponse { exit_code: -1, stderr, stdout: Vec::new() })
            };
            unary(&call, time_out).await
        }
        "GetContainerEvents" => streaming(&call, |Empty {}| {
            stream::unfold(events, async |mut it| Some((it.as_mut()?.recv().await.ok()?, it)))
        }),
        _ => Err(call.unimplemented()),
    }
}
