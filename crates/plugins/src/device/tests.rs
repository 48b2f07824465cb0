//! Plugins on real sockets, in a scratch folder.

use std::{collections::BTreeMap, io, path::PathBuf, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use podwright_grpc::{Call, Client, serve, streaming, unary};
use tempfile::TempDir;
use tokio::{net::UnixListener, sync::watch, task::JoinHandle, time::timeout};

use super::*;
use crate::{Handler, Plugin};

const GPU: &str = "example.com/gpu";
const PATIENCE: Duration = Duration::from_secs(60);

type Heard = watch::Sender<BTreeMap<String, Option<Listing>>>;

impl Observer for Heard {
    fn changed(&self, resource: &str, listing: Option<&Listing>) {
        self.send_modify(|all| drop(all.insert(resource.into(), listing.cloned())));
    }
}

struct Node {
    folder: TempDir,
    heard: Heard,
    connections: Connections,
}

impl Node {
    async fn start() -> Self {
        let (folder, heard) = (tempfile::tempdir().unwrap(), Heard::default());
        let connections = Connections::new(Arc::new(heard.clone()));
        tokio::spawn(Folder::open(folder.path()).await.unwrap().serve(connections.clone()));
        Self { folder, heard, connections }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Its one device is named as its socket. Aborting the task kills it.
    fn plugin(&self, name: &'static str, answer: AllocateResponse) -> JoinHandle<()> {
        let _absent = std::fs::remove_file(self.path(name));
        let listener = UnixListener::bind(self.path(name)).unwrap();
        let handler = move |call: Call| {
            let answer = answer.clone();
            async move {
                let devices = vec![Device { id: name.into(), ..Device::default() }];
                let lists =
                    stream::iter([ListAndWatchResponse { devices }]).chain(stream::pending());
                match call.path() {
                    path if path == LIST_AND_WATCH.path => streaming(&call, |()| lists),
                    path if path == ALLOCATE.path => unary(&call, async |()| Ok(answer)).await,
                    path if path == GET_OPTIONS.path => unary(&call, async |()| Ok(())).await,
                    _ => Err(call.unimplemented()),
                }
            }
        };
        tokio::spawn(async { match serve(listener, handler).await {} })
    }

    async fn register(&self, version: &str, endpoint: &str, name: &str) -> Result<(), String> {
        let [version, endpoint, resource_name] = [version, endpoint, name].map(String::from);
        let request = RegisterRequest { version, endpoint, resource_name };
        let called = Client::new(self.path(NODE_SOCKET)).call(REGISTER, &request, PATIENCE).await;
        called.map_err(|error| error.message)
    }

    async fn served_by(&self, name: Option<&str>) -> Option<Listing> {
        let mut heard = self.heard.subscribe();
        let is_served = heard.wait_for(|all| {
            all.get(GPU).is_some_and(|it| it.as_ref().map(|it| &*it.devices[0].id) == name)
        });
        timeout(PATIENCE, is_served).await.unwrap().unwrap()[GPU].clone()
    }
}

#[tokio::test]
async fn the_newest_plugin_serves_and_the_older_one_takes_over_again() {
    let node = Node::start().await;
    let [old, new] = ["old", "new"].map(|name| node.plugin(name, AllocateResponse::default()));
    for name in ["old", "new"] {
        node.register(VERSION, name, GPU).await.unwrap();
        node.served_by(Some(name)).await;
    }
    new.abort();
    node.served_by(Some("old")).await;
    old.abort();
    node.served_by(None).await;
}

#[tokio::test]
async fn a_plugin_may_register_before_it_listens() {
    let node = Node::start().await;
    let late = async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        node.plugin("late", AllocateResponse::default());
    };
    tokio::join!(node.register(VERSION, "/late", GPU), late).0.unwrap();
    node.served_by(Some("late")).await;
}

#[tokio::test]
async fn a_plugin_of_the_registry_is_called_again_until_its_socket_there_has_gone() {
    let node = Node::start().await;
    let first = node.plugin("a", AllocateResponse::default());
    let plugin = Plugin {
        id: 1,
        name: GPU.into(),
        endpoint: node.path("a"),
        versions: vec![VERSION.into()],
    };
    node.connections.register(&plugin).await.unwrap();
    node.served_by(Some("a")).await;
    first.abort();
    node.served_by(None).await;
    node.plugin("a", AllocateResponse::default());
    node.served_by(Some("a")).await;
    node.connections.deregister(&plugin).await;
    node.served_by(None).await;
}

#[tokio::test]
async fn a_bad_registration_is_told_why() {
    let node = Node::start().await;
    node.plugin("a", AllocateResponse::default());
    for (version, endpoint, name, why) in [
        ("v1alpha", "a", GPU, "does not speak v1beta1"),
        (VERSION, "../a", GPU, "is not a path in the folder"),
        (VERSION, "", GPU, "is not a path in the folder"),
        (VERSION, "a", "cpu", "is invalid"),
        (VERSION, "a", "kubernetes.io/gpu", "is invalid"),
        (VERSION, "a", "a.io/two words", "is invalid"),
        (VERSION, NODE_SOCKET, GPU, "failed to get device plugin options"),
    ] {
        let error = node.register(version, endpoint, name).await.unwrap_err();
        assert!(error.contains(why), "{error}");
    }
    assert!(node.heard.borrow().is_empty());
}

#[tokio::test]
async fn an_answer_that_no_container_could_start_with_is_an_error() {
    let with = |edit: fn(&mut ContainerAllocateResponse)| {
        let mut response = ContainerAllocateResponse::default();
        edit(&mut response);
        AllocateResponse { container_responses: vec![response] }
    };
    for (answer, why) in [
        (AllocateResponse::default(), "is for no container"),
        (with(|it| it.devices.push(DeviceSpec::default())), "lacks an absolute path"),
        (with(|it| it.mounts.push(Mount::default())), "lacks an absolute path"),
        (with(|it| it.envs = [("A=B".into(), "C".into())].into()), "has a variable"),
        (with(|it| it.envs = [("A".into(), "B".repeat(1 << 18))].into()), "is larger"),
        (with(|it| it.cdi_devices.push(CdiDevice::default())), "has a CDI name"),
        (with(|it| it.cdi_devices.push(CdiDevice { name: "a=b".into() })), "has a CDI name"),
        (with(|it| it.annotations = [("a".into(), "b".repeat(1 << 14))].into()), "of annotations"),
    ] {
        let node = Node::start().await;
        node.plugin("a", answer);
        node.register(VERSION, "a", GPU).await.unwrap();
        let plugin = node.served_by(Some("a")).await.unwrap().plugin;
        let error = plugin.allocate(vec!["a".into()]).await.err().unwrap().to_string();
        assert!(error.contains(why), "{error}");
    }
}

#[tokio::test]
async fn opening_removes_only_sockets_and_never_those_of_a_live_agent() {
    let folder = tempfile::tempdir().unwrap();
    let [socket, file] = ["plugin.sock", "checkpoint"].map(|name| folder.path().join(name));
    let first = Folder::open(folder.path()).await.unwrap();
    let _plugin = UnixListener::bind(&socket).unwrap();
    std::fs::write(&file, "kept").unwrap();
    assert_eq!(Folder::open(folder.path()).await.unwrap_err().kind(), io::ErrorKind::AddrInUse);
    assert!(socket.exists());

    drop(first);
    Folder::open(folder.path()).await.unwrap();
    assert_eq!([socket.exists(), file.exists()], [false, true]);
}

#[tokio::test]
async fn only_a_socket_other_than_the_nodes_shows_that_there_were_plugins() {
    let folder = tempfile::tempdir().unwrap();
    let had_plugins = async || Folder::open(folder.path()).await.unwrap().had_plugins();
    assert_eq!([had_plugins().await, had_plugins().await], [false, false]);
    podwright_grpc::listen(&folder.path().join("gpu.sock")).unwrap();
    assert!(had_plugins().await);
}
