//! The two services of CRI, with a method for each call.

mod connection;

use std::{path::Path, sync::Arc, time::Duration};

use futures_util::{Stream, TryFutureExt};
use podwright_runtime::Operation;

pub(crate) use self::connection::{CallError, found, whole_seconds};
use self::connection::{Connection, Method};
use crate::{Config, cri::*};

/// `RuntimeService`.
#[derive(Clone)]
pub(crate) struct Client(Arc<Connection>);

/// `ImageService`.
pub(crate) struct ImageClient(Connection);

/// Each line is `method = Rpc(Request) -> Reply`, and then its name in the kubelet's metrics if they
/// count it. A method with `extra` takes the time that it may need beyond the usual limit.
macro_rules! calls {
    ($client:ident, $service:ident: $(
        $name:ident = $rpc:ident($request:ty $(, $extra:ident)?) -> $reply:ty $(, $operation:literal)?;
    )*) => {
        impl $client {$(
            pub(crate) fn $name(
                &self,
                request: $request,
                $($extra: Option<Duration>,)?
            ) -> impl Future<Output = Result<$reply, CallError>> {
                const METHOD: Method = {
                    let path = concat!("/runtime.v1.", stringify!($service), "/", stringify!($rpc));
                    let [.., operation] = [None $(, Some($operation))?];
                    Method { path, operation }
                };
                let [.., extra] = [Some(Duration::ZERO) $(, $extra)?];
                self.0.call(&METHOD, request, extra)
            }
        )*}
    };
}

calls! { Client, RuntimeService:
    version = Version(Empty) -> VersionResponse, "version";
    status = Status(StatusRequest) -> StatusResponse, "status";
    runtime_config = RuntimeConfig(Empty) -> RuntimeConfigResponse;
    update_runtime_config = UpdateRuntimeConfig(UpdateRuntimeConfigRequest) -> Empty, "update_runtime_config";
    run_sandbox = RunPodSandbox(RunPodSandboxRequest, extra) -> Empty, "run_podsandbox";
    stop_sandbox = StopPodSandbox(Id) -> Empty, "stop_podsandbox";
    remove_sandbox = RemovePodSandbox(Id) -> Empty, "remove_podsandbox";
    update_sandbox_resources = UpdatePodSandboxResources(UpdatePodSandboxResourcesRequest) -> Empty, "update_podsandbox_resources";
    sandbox_status = PodSandboxStatus(StatusQuery) -> PodSandboxStatusResponse, "podsandbox_status";
    list_sandboxes = ListPodSandbox(ListPodSandboxRequest) -> ListPodSandboxResponse, "list_podsandbox";
    create_container = CreateContainer(CreateContainerRequest) -> Id, "create_container";
    stop_container = StopContainer(StopContainerRequest, extra) -> Empty, "stop_container";
    remove_container = RemoveContainer(Id) -> Empty, "remove_container";
    update_container_resources = UpdateContainerResources(UpdateContainerResourcesRequest) -> Empty, "update_container";
    container_status = ContainerStatus(StatusQuery) -> ContainerStatusResponse, "container_status";
    list_containers = ListContainers(ListContainersRequest) -> ListContainersResponse, "list_containers";
    list_container_images = ListContainers(Empty) -> ContainerImages, "list_containers";
    container_stats = ContainerStats(Id) -> ContainerStatsResponse;
    list_container_stats = ListContainerStats(ListContainerStatsRequest) -> ListContainerStatsResponse, "list_container_stats";
    reopen_container_log = ReopenContainerLog(Id) -> Empty, "reopen_container_log";
    exec_sync = ExecSync(ExecSyncRequest, extra) -> ExecSyncResponse, "exec_sync";
    exec = Exec(ExecRequest) -> Url, "exec";
    attach = Attach(AttachRequest) -> Url, "attach";
    port_forward = PortForward(PortForwardRequest) -> Url, "port_forward";
}

calls! { ImageClient, ImageService:
    list_images = ListImages(Empty) -> ListImagesResponse, "list_images";
    image_status = ImageStatus(ImageQuery) -> ImageStatusResponse, "image_status";
    pull_image = PullImage(PullImageRequest, extra) -> Id, "pull_image";
    remove_image = RemoveImage(ImageQuery) -> Empty, "remove_image";
    image_fs_info = ImageFsInfo(Empty) -> ImageFsInfoResponse, "image_fs_info";
}

impl Client {
    pub(crate) fn new(config: &Config) -> Self {
        Self(Arc::new(Connection::new(config.endpoint.clone(), config)))
    }

    pub(crate) fn socket(&self) -> &Path {
        &self.0.endpoint.0
    }

    /// The configuration that it shows, or `null`.
    pub(crate) async fn settings(&self) -> Result<serde_json::Value, CallError> {
        let info = self.status(StatusRequest { verbose: true }).await?.info;
        Ok(info.get("config").and_then(|json| json.parse().ok()).unwrap_or_default())
    }

    /// The runtime sees it through even if this future is dropped or the agent is killed.
    pub(crate) async fn start_container(&self, request: Id) -> Result<(), CallError> {
        const PATH: &str = "/runtime.v1.RuntimeService/StartContainer";
        let method = &Method { path: PATH, operation: Some("start_container") };
        self.0.clone().call_to_the_end(method, request).await
    }

    /// Connects when it is first polled, and holds that connection for as long as it is kept.
    pub(crate) fn container_events(
        &self,
    ) -> impl Stream<Item = Result<ContainerEventResponse, podwright_grpc::Error>> + use<> {
        let method = podwright_grpc::Method::new("/runtime.v1.RuntimeService/GetContainerEvents");
        let client = podwright_grpc::Client::new(self.socket().into());
        async move { client.stream(method, &Empty {}).await }.try_flatten_stream()
    }

    /// The calls that have been made to both services.
    pub(crate) fn operations(&self, images: &ImageClient) -> Vec<Operation> {
        [self.0.operations.read(), images.0.operations.read()].concat()
    }
}

impl ImageClient {
    pub(crate) fn new(config: &Config) -> Self {
        let endpoint = config.image_endpoint.as_ref().unwrap_or(&config.endpoint);
        Self(Connection::new(endpoint.clone(), config))
    }
}

#[cfg(test)]
mod tests {
    use podwright_runtime::RuntimeError;
    use tokio::{io::AsyncReadExt, net::UnixListener};

    use super::*;
    use crate::tests::unserved_client;

    #[tokio::test]
    async fn a_missing_socket_is_named_with_its_cure() {
        let (client, _folder) = unserved_client(Duration::from_secs(60));
        let error = RuntimeError::from(client.version(Empty {}).await.err().unwrap());
        let RuntimeError::Unavailable(message) = error else { panic!("{error:?}") };
        for part in ["cri.sock", "No such file", "--container-runtime-endpoint"] {
            assert!(message.contains(part), "{message}");
        }
    }

    #[tokio::test]
    async fn a_silent_runtime_times_out() {
        let (client, _folder) = unserved_client(Duration::from_millis(20));
        let _listener = UnixListener::bind(client.socket()).unwrap();
        let error = client.version(Empty {}).await.err().unwrap();
        assert!(matches!(error.into(), RuntimeError::TimedOut(_)));
    }

    #[tokio::test]
    async fn a_start_that_is_late_is_not_cancelled() {
        let (client, _folder) = unserved_client(Duration::from_millis(50));
        let listener = UnixListener::bind(client.socket()).unwrap();
        let late = client.start_container(Id::default()).await;
        assert_eq!(late.unwrap_err().code, tonic::Code::DeadlineExceeded);
        // A call is counted when it ends.
        let (mut runtime, _) = listener.accept().await.unwrap();
        runtime.read_u8().await.unwrap();
        assert_eq!(client.0.operations.read(), []);
    }
}
