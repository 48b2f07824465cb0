//! The kubelet's local pods API, `v1alpha1.Pods`.

use std::{convert::Infallible, sync::Arc};

use futures_util::{StreamExt, stream};
use pod_source::{Handle, Op, PodEntry, PodKey, PodUpdate, Unavailable};
use podwright_grpc::{Call, Replies, Status, unary};
use prost::Message;
use tokio::{net::UnixListener, task::yield_now};

use super::{
    protobuf,
    watches::{Watches, synced},
};

pub(super) const LIST: &str = "/v1alpha1.Pods/ListPods";
pub(super) const GET: &str = "/v1alpha1.Pods/GetPod";
pub(super) const WATCH: &str = "/v1alpha1.Pods/WatchPods";

#[derive(Message)]
pub(super) struct ListPodsResponse {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub(super) pods: Vec<Vec<u8>>,
}

#[derive(Message)]
pub(super) struct GetPodRequest {
    #[prost(string, tag = "1")]
    pub(super) pod_uid: String,
}

#[derive(Message)]
pub(super) struct GetPodResponse {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) pod: Vec<u8>,
}

#[derive(Message)]
pub(super) struct WatchPodsEvent {
    #[prost(int32, tag = "1")]
    pub(super) event_type: i32,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) pod: Vec<u8>,
}

enum EventType {
    Added = 1,
    Modified = 2,
    Deleted = 3,
    InitialSyncComplete = 4,
}

/// Serves the kubelet's gRPC API for local pods. It checks nobody: the socket's permissions must.
///
/// `pods` is called for each request for pods, so a source can be started by the first one.
/// Dropping the future closes all connections.
pub async fn serve_pods_api(
    listener: UnixListener,
    pods: impl Fn() -> Handle + Send + Sync + 'static,
) -> Infallible {
    let watches = Arc::new(Watches::default());
    podwright_grpc::serve(listener, move |call: Call| {
        // A health check or reflection must not start a source.
        let handle = matches!(call.path(), LIST | GET | WATCH).then(&pods);
        answer(call, handle, watches.clone())
    })
    .await
}

async fn answer(
    call: Call,
    pods: Option<Handle>,
    watches: Arc<Watches>,
) -> Result<Replies, Status> {
    let Some(pods) = pods else { return Err(call.unimplemented()) };
    synced(&pods).await.map_err(unavailable)?;
    match call.path() {
        LIST => unary(&call, |()| list(&pods)).await,
        GET => unary(&call, async |request| get(&pods, request)).await,
        WATCH => (watches.admit(|| watch(&pods)))
            .map_err(|error| Status::resource_exhausted(error.to_string())),
        _ => Err(call.unimplemented()),
    }
}

fn unavailable(error: Unavailable) -> Status {
    match error {
        Unavailable::NotSynced => Status::failed_precondition(error.to_string()),
        Unavailable::Unreadable => Status::internal(error.to_string()),
        _ => Status::unavailable(error.to_string()),
    }
}

fn encode(pod: &PodEntry) -> Result<Vec<u8>, Status> {
    protobuf::encode(pod).map_err(|error| Status::internal(error.to_string()))
}

async fn list(pods: &Handle) -> Result<ListPodsResponse, Status> {
    let mut listed = pods.reader().list().map_err(unavailable)?;
    listed.sort_unstable_by(|a, b| a.uid().cmp(b.uid()));
    let mut pods = Vec::new();
    for pod in listed {
        pods.push(encode(&pod)?);
        yield_now().await;
    }
    Ok(ListPodsResponse { pods })
}

fn get(pods: &Handle, GetPodRequest { pod_uid }: GetPodRequest) -> Result<GetPodResponse, Status> {
    match pods.reader().get(&PodKey::uid(&pod_uid)).map_err(unavailable)? {
        Some(pod) if pod.removal.is_none() => Ok(GetPodResponse { pod: encode(&pod)? }),
        _ => Err(Status::not_found(format!("pod with UID {pod_uid:.64} not found"))),
    }
}

fn watch(pods: &Handle) -> Replies {
    // Every source has synced, so the first message of each comes before any other.
    let first_lists = pods.sources().len();
    let events = move |(index, PodUpdate { op, pods, .. })| {
        let events = pods.into_iter().map(move |pod| {
            let event_type = match op {
                Op::Add => EventType::Added,
                Op::Update => EventType::Modified,
                Op::Remove => EventType::Deleted,
            };
            Ok(event(event_type, encode(&pod)?))
        });
        let is_complete = index + 1 == first_lists;
        let end = is_complete.then(|| Ok(event(EventType::InitialSyncComplete, Vec::new())));
        stream::iter(events.chain(end))
    };
    pods.subscribe().enumerate().flat_map(events).boxed()
}

fn event(event_type: EventType, pod: Vec<u8>) -> Vec<u8> {
    WatchPodsEvent { event_type: event_type as i32, pod }.encode_to_vec()
}
