//! Both protocols on real sockets, with pods that are fed by hand.

use std::{path::PathBuf, time::Duration};

use futures_util::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use pod_source::{Feed, Handle, HostPaths, PodSource, Source};
use podwright_grpc::{Client, Code, Method};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
};

use super::{PodsSocket, api::*, protobuf::encode, watches::MAX_WATCHES};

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

    fn json() -> Self {
        Self::by(|listener, pods| {
            PodsSocket::new(pods, HostPaths::under("/nonexistent"), None).serve(listener)
        })
    }

    /// The status, and the body to come. In HTTP/1.0 that is not chunked.
    async fn ask(&self, request: &str) -> (u16, BufReader<UnixStream>) {
        let mut stream = BufReader::new(UnixStream::connect(&self.socket).await.unwrap());
        stream.write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(stream.read_line(&mut head).await.unwrap(), 0, "{head}");
        }
        (head[9..12].parse().unwrap(), stream)
    }

    async fn get(&self, target: &str) -> (u16, Value) {
        let (status, mut body) = self.ask(&format!("GET {target}")).await;
        (status, line(&mut body).await)
    }

    async fn until_nobody_watches(&self) {
        let all_gone = async {
            while self.pods.health().subscribers > 0 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(PATIENCE, all_gone).await.unwrap();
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
async fn an_unknown_method_is_refused_without_asking_for_pods() {
    let served = Served::by(|listener, _| serve_pods_api(listener, || panic!("asked for pods")));
    let client = Client::new(served.socket.clone());
    let check = Method::<(), ListPodsResponse>::new("/grpc.health.v1.Health/Check");
    assert_eq!(client.call(check, &(), PATIENCE).await.unwrap_err().code, Code::Unimplemented);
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

async fn line(body: &mut BufReader<UnixStream>) -> Value {
    let mut line = String::new();
    body.read_line(&mut line).await.unwrap();
    assert!(line.is_ascii(), "{line}");
    serde_json::from_str(&line).unwrap()
}

#[tokio::test]
async fn each_request_to_the_socket_gets_its_status() {
    let served = Served::json();
    assert_eq!(served.get("/v1/lookup?uid=a").await.0, 503);
    let running = |uid: &str, id: &str, ip: &str| {
        let mut pod = pod(uid, 0);
        pod.metadata.labels = Some([("odd".into(), "\u{9b}\u{202e}".into())].into());
        let status = json!([{"name": "app", "containerID": format!("containerd://{id:0<64}")}]);
        let status = json!({"phase": "Running", "podIP": ip, "containerStatuses": status});
        Pod { status: serde_json::from_value(status).unwrap(), ..pod }
    };
    served.feed.replace([running("a", "ab1", "10.0.0.1"), running("b", "ab2", "10.0.0.2")]);
    for (target, status, pointer, expected) in [
        ("/v1/lookup?container=ab2", 200, "/container", "app"),
        ("/v1/lookup?ip=10.0.0.1&wait=1s&with=owner", 200, "/name", "a"),
        ("/v1/lookup?pod=shop%2Fb", 200, "/uid", "b"),
        ("/v1/pods", 200, "/items/1/metadata/name", "b"),
        ("/v1/pods?view=compact", 200, "/items/1/name", "b"),
        ("/v1/pods/a", 200, "/metadata/labels/odd", "\u{9b}\u{202e}"),
        ("/v1/pods/c", 404, "/error", "no pod has this UID"),
        ("/v1/lookup?ip=10.0.0.3", 404, "/error", "no pod"),
        ("/v1/lookup?container=ab", 409, "/error", ""),
        ("/v1/lookup", 400, "/error", "give one of: pid, "),
        ("/v1/lookup?pid=-1", 400, "/error", "\"-1\" is not a valid pid"),
        ("/v1/lookup?uid=a&uid=b", 400, "/error", "unexpected parameter \"uid\""),
        ("/v1/lookup?uid=a&ip=10.0.0.2", 400, "/error", "unexpected parameter"),
        ("/v1/lookup?uid=a&wait=2m", 400, "/error", "\"2m\" is not a valid wait"),
        ("/v1/pods?labelSelector=a", 400, "/error", "unexpected parameter"),
        ("/v1/lookups?uid=a", 400, "/error", "ask for /v1/lookup,"),
    ] {
        let (got, body) = served.get(target).await;
        let found = body.pointer(pointer).and_then(Value::as_str);
        assert!(
            got == status && found.is_some_and(|it| it.starts_with(expected)),
            "{target}: {got} {body}"
        );
    }
    assert_eq!(served.ask("DELETE /v1/pods/a").await.0, 405);
    assert_eq!(served.ask(&format!("GET /v1/lookup?log={}", "a".repeat(16 << 10))).await.0, 431);

    let (answer, ()) = tokio::join!(served.get("/v1/lookup?uid=c&wait=60s"), async {
        assert_eq!(served.get("/v1/lookup?uid=c").await.0, 404);
        served.feed.apply(pod("c", 0));
    });
    assert_eq!(answer.1["name"], "c");
}

#[tokio::test]
async fn a_client_that_does_not_read_delays_nobody_and_later_catches_up() {
    const UPDATES: usize = 600;
    let served = Served::json();
    let large = |version| {
        let mut pod = pod("a", version);
        pod.metadata.annotations = Some([("padding".into(), "x".repeat(8 << 10))].into());
        pod
    };
    let version =
        |update: Value| update["pods"][0]["labels"]["v"].as_str().unwrap().parse::<usize>();
    served.feed.replace([large(0)]);
    let (_, mut stalled) = served.ask("GET /v1/watch?view=compact").await;
    let (_, mut quick) = served.ask("GET /v1/watch?view=compact").await;
    assert_eq!(line(&mut quick).await["op"], "ADD");
    for number in 1..=UPDATES {
        served.feed.apply(large(number));
        assert_eq!(version(line(&mut quick).await), Ok(number));
    }
    let mut lines = 1;
    while version(line(&mut stalled).await) != Ok(UPDATES) {
        lines += 1;
    }
    assert!(lines < UPDATES, "all {lines} updates were queued");
    drop((stalled, quick));
    served.until_nobody_watches().await;
}

#[tokio::test]
async fn a_connection_past_the_limit_is_closed_at_once() {
    let served = Served::json();
    let mut connections = Vec::new();
    for _ in 0..=256 {
        connections.push(UnixStream::connect(&served.socket).await.unwrap());
        tokio::task::yield_now().await;
    }
    let closed =
        tokio::time::timeout(PATIENCE, connections[256].read_to_end(&mut Vec::new())).await;
    assert_eq!(closed.unwrap().unwrap(), 0);
    assert_eq!(
        connections[255].try_read(&mut [0]).unwrap_err().kind(),
        std::io::ErrorKind::WouldBlock
    );
}
