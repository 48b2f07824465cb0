//! Views and JSON in place of pods, and what the cache holds for whole pods.

use std::sync::Arc;

use pod_source::{Builder, Handle, PodKey, PodSource, Source, k8s_openapi::api::core::v1::Pod};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    cluster::{corrupt, pod},
    consumer::{Consumer, NOTHING, SETTLE, spawn},
    server::Server,
};

fn whole(source: Builder) -> Handle {
    spawn(source.build().expect("a valid node"))
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_source_sends_an_update_only_when_the_view_changes() {
    let server = Server::new(true);
    server.create("a", "1");
    let trimming = server.source().transform(|pod| pod.metadata.finalizers = None);
    let mut viewers = [
        Consumer::compact(server.source()),
        Consumer::compact(trimming),
        Consumer::join(&whole(server.source()).views()),
        Consumer::join(&whole(server.source().keep_decoded()).views()),
    ];
    let mut expect = async |lines: &[&str]| {
        for viewer in &mut viewers {
            assert_eq!(viewer.settle().await, lines);
        }
    };
    expect(&["ADD 1"]).await;
    server.edit("a", |pod| pod["status"]["conditions"] = json!([{"type": "Ready"}]));
    server.edit("a", |pod| pod["spec"]["priority"] = json!(1));
    server.gap(|| server.edit("a", |pod| pod["metadata"]["finalizers"] = json!(["a"])));
    expect(&NOTHING).await;
    server.edit("a", |pod| {
        pod["status"]["containerStatuses"] = json!([{"name": "app", "containerID": "cri-o://1"}]);
    });
    server.edit("a", |pod| pod["spec"]["containers"][0]["image"] = json!("app:2"));
    server.edit("a", |pod| pod["metadata"]["labels"]["app"] = json!("db"));
    server.edit("a", |pod| pod["metadata"]["deletionTimestamp"] = json!("2025-01-01T00:00:00Z"));
    expect(&["UPDATE 1 status", "UPDATE 1 spec", "UPDATE 1 metadata", "UPDATE 1 deletion"]).await;
    server.gap(|| {
        server.delete("a");
        server.create("a", "2");
    });
    expect(&["REMOVE 1 missed", "ADD 2"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_compact_source_cannot_read_a_pod_only_if_its_view_is_spoilt() {
    let server = Server::new(true);
    ["a", "b"].iter().for_each(|name| server.create(name, name));
    server.edit("a", corrupt);
    server.edit("b", |pod| pod["spec"]["containers"] = json!(7));
    let mut viewer = Consumer::compact(server.source());
    assert_eq!(viewer.settle().await, ["ADD b unreadable", "ADD a"]);
    server.edit("b", |pod| pod["spec"]["containers"] = json!([]));
    assert_eq!(viewer.settle().await, ["ADD b"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_stays_equal_sends_nothing_however_its_text_changes() {
    let server = Server::new(true);
    let mut consumer = Consumer::synced(&server, &["a"]).await;
    server.edit("a", |pod| pod["status"]["mood"] = json!("fine"));
    server.edit("a", |pod| pod["spec"]["priority"] = json!(null));
    server.edit("a", |pod| pod["metadata"]["creationTimestamp"] = json!(null));
    assert_eq!(consumer.settle().await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn the_cache_holds_pods_decoded_only_if_asked_or_looked_up() {
    let server = Server::new(true);
    ["a", "b"].iter().for_each(|name| server.create(name, name));
    for (builder, holders) in [(server.source(), 1), (server.source().keep_decoded(), 2)] {
        let handle = whole(builder);
        let first = handle.subscribe().recv().await.unwrap().pods.remove(0).pod;
        assert_eq!(Arc::strong_count(&first), holders);
        let get = || handle.reader().get(&PodKey::uid("a")).unwrap().unwrap().pod;
        assert!(get() == first && Arc::ptr_eq(&get(), &get()));
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_is_decoded_once_for_all_subscribers() {
    let server = Server::new(true);
    let mut first = Consumer::synced(&server, &[]).await;
    let mut second = Consumer::join(&first.handle);
    ["a", "b"].iter().for_each(|name| server.create(name, name));
    first.settle().await;
    second.settle().await;
    assert!(Arc::ptr_eq(&first.pods["a"].pod, &second.pods["a"].pod));
}

#[tokio::test(start_paused = true)]
async fn json_is_the_servers_own_text_unless_the_pod_was_trimmed() {
    let server = Server::new(true);
    server.create("a", "1");
    server.edit("a", |pod| pod["spec"]["warp"] = json!(9));
    let trimming = server.source().transform(|pod| pod.metadata.labels = None);
    let (plain, trimmed) = (whole(server.source()), whole(trimming));
    let (mut plain, mut trimmed) = (plain.json().subscribe(), trimmed.json().subscribe());
    sleep(SETTLE).await;
    server.edit("a", |pod| pod["status"]["phase"] = json!("Running"));
    server.delete("a");
    for (op, key, detail) in [
        ("ADD", "changes", Value::Null),
        ("UPDATE", "changes", json!({"1": ["status"]})),
        ("REMOVE", "reasons", json!({"1": "deleted"})),
    ] {
        for (updates, warp, labels) in [
            (&mut plain, json!(9), json!({"app": "web"})),
            (&mut trimmed, Value::Null, Value::Null),
        ] {
            let mut line = String::new();
            updates.recv().await.unwrap().write_json(&mut line);
            let message: Value = line.parse().unwrap();
            assert_eq!((&message["op"], &message[key]), (&json!(op), &detail));
            let pod = &message["pods"][0];
            assert_eq!([&pod["spec"]["warp"], &pod["metadata"]["labels"]], [&warp, &labels]);
            assert!(!line.contains("manager"), "{line}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_feed_gives_views_too() {
    let (source, feed) = PodSource::builder().by_hand(Source::Api);
    let mut viewer = Consumer::join(&source.handle().views());
    feed.apply(serde_json::from_value::<Pod>(pod("a", "1")).unwrap());
    assert_eq!(viewer.settle().await, ["ADD 1"]);
    assert_eq!(viewer.pods["1"].label("app"), Some("web"));
}
