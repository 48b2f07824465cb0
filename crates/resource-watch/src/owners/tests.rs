use std::{collections::BTreeMap, convert::Infallible, mem, sync::Mutex, time::Duration};

use futures_util::future::join_all;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    memo::{FRESH, REST},
    *,
};
use crate::lock;

const DISCOVERY: &str = "/apis/test/v1";

/// Serves things, whose UIDs are their names.
#[derive(Default)]
struct Server {
    /// A thing's metadata, or a status code, or null for no answer. Others exist with no owner.
    things: BTreeMap<String, Value>,
    asked: Vec<String>,
}

fn child_of(owner: &str) -> ObjectMeta {
    let owner = json!({"apiVersion": "test/v1", "kind": "Thing", "name": owner, "uid": owner, "controller": true});
    let bystander = json!({"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "n"});
    let child = json!({"namespace": "ns", "uid": "pod", "ownerReferences": [bystander, owner]});
    serde_json::from_value(child).unwrap()
}

struct Test {
    chains: OwnerChains,
    labels: LabelCache,
    server: Arc<Mutex<Server>>,
}

impl Test {
    fn new(links: &[(&str, &str)]) -> Self {
        let server = Arc::<Mutex<Server>>::default();
        let serving = server.clone();
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let answer = lock(&serving).answer(&request);
            async move {
                sleep(Duration::from_secs(if answer.is_null() { 3600 } else { 1 })).await;
                let mut response = http::Response::new(Body::from(answer.to_string().into_bytes()));
                *response.status_mut() =
                    (answer.as_u64().unwrap_or(200) as u16).try_into().unwrap();
                Ok::<_, Infallible>(response)
            }
        });
        let client = Client::new(service, "");
        let test = Self {
            chains: OwnerChains::new(client.clone()),
            labels: LabelCache::new(client),
            server,
        };
        links.iter().for_each(|(thing, owner)| test.link(thing, owner));
        test
    }

    fn link(&self, thing: &str, owner: &str) {
        self.set(thing, json!(ObjectMeta { uid: Some(thing.into()), ..child_of(owner) }));
    }

    fn set(&self, thing: &str, answer: Value) {
        lock(&self.server).things.insert(thing.into(), answer);
    }

    async fn chain(&self, nearest: &str) -> String {
        names(self.chains.chain(&child_of(nearest)).await)
    }

    fn asked(&self) -> Vec<String> {
        mem::take(&mut lock(&self.server).asked)
    }
}

fn names(chain: Vec<Owner>) -> String {
    chain.into_iter().map(|owner| owner.name).collect::<Vec<_>>().join(" ")
}

impl Server {
    fn answer(&mut self, request: &http::Request<Body>) -> Value {
        let path = request.uri().path();
        let name = path.strip_prefix("/apis/test/v1/namespaces/ns/things/").unwrap_or(path);
        self.asked.push(name.into());
        if path == DISCOVERY {
            let resource = |name| json!({"name": name, "kind": "Thing", "namespaced": true});
            return json!({"resources": [resource("things/status"), resource("things")]});
        }
        assert!(request.headers()["accept"].to_str().unwrap().contains("as=PartialObjectMetadata"));
        match self.things.get(name) {
            Some(metadata @ Value::Object(_)) => json!({"metadata": metadata}),
            Some(failure) => failure.clone(),
            None => json!({"metadata": {"uid": name}}),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_owner_is_read_once_until_it_is_stale() {
    let test = Test::new(&[("a", "b"), ("b", "c")]);
    assert_eq!(join_all([(); 50].map(|()| test.chain("a"))).await, ["a b c"; 50]);
    assert_eq!(test.asked(), [DISCOVERY, "a", "b", "c"]);
    test.link("a", "d");
    assert_eq!((test.chain("a").await, test.asked()), ("a b c".into(), vec![]));
    sleep(FRESH).await;
    assert_eq!(test.chain("a").await, "a d");
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_cannot_be_read_ends_the_chain_and_is_tried_again_later() {
    let impostor = json!(ObjectMeta { uid: Some("another".into()), ..child_of("c") });
    for failure in [json!(403), json!(404), json!(500), json!("nonsense"), Value::Null, impostor] {
        let test = Test::new(&[("a", "b")]);
        test.set("b", failure.clone());
        assert_eq!([test.chain("a").await, test.chain("a").await], ["a b"; 2], "{failure}");
        assert_eq!(test.asked(), [DISCOVERY, "a", "b"]);
        test.link("b", "c");
        sleep(REST).await;
        assert_eq!(test.chain("a").await, "a b c");

        test.set("b", failure);
        sleep(FRESH).await;
        assert_eq!(test.chain("a").await, "a b c", "the last answer stands");
    }
}

#[tokio::test(start_paused = true)]
async fn cycles_and_endless_chains_end() {
    let test = Test::new(&[("a", "b"), ("b", "a"), ("self", "self"), ("c", "pod")]);
    for (nearest, chain) in [("a", "a b"), ("self", "self"), ("c", "c"), ("pod", "")] {
        assert_eq!(test.chain(nearest).await, chain);
        assert_eq!(names(test.chains.known(&child_of(nearest))), chain);
    }
    (0..100).for_each(|link| test.link(&link.to_string(), &(link + 1).to_string()));
    assert_eq!(test.chain("0").await.split(' ').count(), LONGEST_CHAIN);
}

#[tokio::test(start_paused = true)]
async fn what_is_known_can_be_had_while_a_read_hangs() {
    let test = Test::new(&[("a", "b")]);
    test.set("b", Value::Null);
    let mut slow = std::pin::pin!(test.chain("a"));
    assert!(timeout(Duration::from_secs(5), &mut slow).await.is_err());
    assert_eq!(names(test.chains.known(&child_of("a"))), "a b");
    assert_eq!(timeout(Duration::from_secs(2), test.chain("other")).await.unwrap(), "other");
}

#[tokio::test(start_paused = true)]
async fn the_least_recently_used_owner_is_forgotten() {
    let test = Test::new(&[("used", "top"), ("unused", "top")]);
    test.chain("unused").await;
    for filler in 0..REMEMBERED {
        test.chain("used").await;
        test.chain(&filler.to_string()).await;
    }
    let known = |nearest| names(test.chains.known(&child_of(nearest)));
    assert_eq!([known("used"), known("unused")], ["used top", "unused"]);
}

#[tokio::test(start_paused = true)]
async fn a_reference_cannot_leave_its_place_in_the_path() {
    let test = Test::new(&[]);
    for name in ["..", ".", "", "a/log"] {
        assert_eq!(test.chain(name).await, name);
    }
    for api_version in ["test/v1/../../x", "../v1", "/", ""] {
        let mut child = child_of("a");
        child.owner_references.as_mut().unwrap()[1].api_version = api_version.into();
        assert_eq!(names(test.chains.chain(&child).await), "a");
    }
    test.chain("a?watch=1").await;
    assert_eq!(test.asked(), [DISCOVERY, "a%3Fwatch%3D1"]);
}

#[tokio::test(start_paused = true)]
async fn labels_are_read_once_in_30_seconds_and_outlast_a_failure() {
    let (test, path) = (Test::new(&[]), "/api/v1/namespaces/shop");
    let team = async || Some(test.labels.of_namespace("shop").await?["team"].clone());
    for (answer, expected) in [
        (json!(403), None),
        (json!({"labels": {"team": "a"}}), Some("a")),
        (json!(500), Some("a")),
        (json!({"labels": {"team": "b"}}), Some("b")),
    ] {
        test.set(path, answer);
        assert_eq!([team().await.as_deref(), team().await.as_deref()], [expected; 2]);
        assert_eq!(test.asked(), [path]);
        sleep(Duration::from_secs(30)).await;
    }
    assert_eq!(test.labels.of_node("bare").await, Some(Arc::default()));
    assert_eq!(test.labels.of_node("../secrets").await, None);
    assert_eq!(test.asked(), ["/api/v1/nodes/bare"]);
}
