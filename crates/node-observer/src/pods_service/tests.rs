//! Both protocols on real sockets, with pods that are fed by hand.

use std::{path::PathBuf, time::Duration};

use futures_util::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use pod_source::{Feed, Handle, PodSource, Source};
use podwright_grpc::{Client, Code, Method};
use serde_json::json;
use tempfile::TempDir;
use tokio::net::UnixListener;

use super::{api::*, protobuf::encode, watches::MAX_WATCHES};

const PATIENCE: Duration = Duration::from_secs(60);

fn pod(uid: &str, version: usize) -> Pod {
    let metadata =
        json!({"uid": uid, "namespace": "shop", "name": uid, "labels": {"v": version.to_string()}});
    serde_json::from_value(json!({"metadata": metadata})).unwrap()
}

struct Served {
    feed: Feed,
    pods: Handle,
    socket: PathBuf,
    _folder: TempDir,
}

impl Served {
    fn by<F: Future<Output: Send> + Send + 'static>(
        serve: impl FnOnce(UnixListener, Handle) -> F,
    ) -> Self {
        let (source, feed) = PodSource::builder().retain_removed(8, PATIENCE).by_hand(Source::Api);
        let (pods, folder) = (source.handle(), TempDir::new().unwrap());
        let socket = folder.path().join("pods.sock");
        tokio::spawn(source.run());
        tokio::spawn(serve(UnixListener::bind(&socket).unwrap(), pods.clone()));
        Self { feed, pods, socket, _folder: folder }
    }

    fn api() -> (Self, Client) {
        let served = Self::by(|listener, pods| serve_pods_api(listener, move || pods.clone()));
        let client = Client::new(served.socket.clone());
        (served, client)
    }
}

async fn watch(
    client: &Client,
) -> Result<impl Stream<Item = (i32, Vec<u8>)> + Unpin + use<>, podwright_grpc::Error> {
    let events = client.stream(Method::<(), WatchPodsEvent>::new(WATCH), &()).await?;
    Ok(events.map(Result::unwrap).map(|event| (event.event_type, event.pod)))
}

#[tokio::test]
async fn the_api_lists_gets_and_watches_once_the_pods_are_known() {
    let (Served { feed, _folder, .. }, client) = Served::api();
    let list = || client.call(Method::<(), ListPodsResponse>::new(LIST), &(), PATIENCE);
    let get = async |uid: &str| {
        let request = GetPodRequest { pod_uid: uid.into() };
        let reply = client.call(Method::<_, GetPodResponse>::new(GET), &request, PATIENCE).await;
        reply.map(|it| it.pod).map_err(|error| error.code)
    };
    let bytes = |uid, version| encode(&pod(uid, version)).unwrap();
    assert_eq!(list().await.unwrap_err().code, Code::FailedPrecondition);

    feed.replace([pod("b", 0)]);
    let events = watch(&client).await.unwrap();
    feed.apply(pod("a", 0));
    assert_eq!(list().await.unwrap().pods, [bytes("a", 0), bytes("b", 0)]);
    feed.apply(pod("a", 1));
    feed.delete("b");
    assert_eq!((get("a").await, get("b").await), (Ok(bytes("a", 1)), Err(Code::NotFound)));
    assert_eq!(
        events.take(5).collect::<Vec<_>>().await,
        [
            (1, bytes("b", 0)),
            (4, vec![]),
            (1, bytes("a", 0)),
            (2, bytes("a", 1)),
            (3, bytes("b", 0))
        ]
    );
}

#[tokio::test]
async fn watches_are_bounded_and_one_that_is_dropped_makes_room() {
    let (served, client) = Served::api();
    served.feed.replace([pod("a", 0)]);
    let mut watches = Vec::new();
    for _ in 0..MAX_WATCHES {
        watches.push(watch(&client).await.unwrap());
    }
    assert_eq!(watch(&client).await.err().unwrap().code, Code::ResourceExhausted);
    watches.clear();
    served.until_nobody_watches().await;
    assert!(watch(&client).await.is_ok());
}

impl Served {
    async fn until_nobody_watches(&self) {
        let all_gone = async {
            while self.pods.health().subscribers > 0 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(PATIENCE, all_gone).await.unwrap();
    }
}
