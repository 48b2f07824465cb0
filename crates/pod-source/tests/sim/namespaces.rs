//! Namespaces chosen by label: the set, and the source that it filters.

use pod_source::{
    PodFilter, PodSource,
    resource_watch::{NamespaceEvent, NamespaceSet},
};
use tokio::time::timeout;

use crate::{
    cluster::NODE,
    consumer::{Consumer, NOTHING, SETTLE},
    server::{Fault, Server, Verb},
};

async fn settle(set: &mut NamespaceSet) -> Vec<String> {
    let mut changes = Vec::new();
    while let Ok(Some(event)) = timeout(SETTLE, set.next()).await {
        match event {
            NamespaceEvent::Added(name) => changes.push(format!("+{name}")),
            NamespaceEvent::Removed(name) => changes.push(format!("-{name}")),
            other => assert!(matches!(other, NamespaceEvent::Failed(_)), "{other:?}"),
        }
    }
    changes
}

fn delete(server: &Server, name: &str) {
    server.write("namespaces", name, |slot| *slot = None);
}

async fn set_of(server: &Server, names: &[&str]) -> NamespaceSet {
    names.iter().for_each(|name| server.namespace(name, "red"));
    server.namespace("other", "blue");
    let mut set = NamespaceSet::new(server.client(), "team=red");
    assert_eq!(set.contains("other"), None);
    assert_eq!(Vec::from_iter(set.wait_for_sync().await.expect("not stopped")), names);
    set
}

#[tokio::test(start_paused = true)]
async fn the_set_follows_labels_and_deletions_even_in_a_gap() {
    let server = Server::new(true);
    let mut set = set_of(&server, &["a", "b"]).await;
    server.namespace("other", "red");
    server.namespace("a", "blue");
    server.namespace("b", "red");
    assert_eq!(settle(&mut set).await, ["+other", "-a"]);
    server.gap(|| delete(&server, "b"));
    assert_eq!(settle(&mut set).await, ["-b"]);
}

#[tokio::test(start_paused = true)]
async fn resuming_delivers_the_difference_and_stopping_is_final() {
    let server = Server::new(true);
    let mut set = set_of(&server, &["gone", "recreated", "same"]).await;
    let control = set.control();
    control.pause();
    ["brief", "new"].iter().for_each(|name| server.namespace(name, "red"));
    ["brief", "gone", "recreated"].iter().for_each(|name| delete(&server, name));
    server.namespace("recreated", "red");
    assert_eq!(settle(&mut set).await, NOTHING);
    assert_eq!(set.contains("gone"), Some(true));
    let (changes, ()) = tokio::join!(biased; settle(&mut set), async { control.resume() });
    assert_eq!(changes, ["-gone", "+new", "-recreated", "+recreated"]);

    control.stop();
    control.resume();
    assert_eq!(timeout(SETTLE, set.next()).await, Ok(None));
    assert_eq!(server.open_watches(), 0);
}

#[tokio::test(start_paused = true)]
async fn pods_come_and_go_with_their_namespace_on_one_watch() {
    for late in ["pods", "namespaces"] {
        let server = Server::new(true);
        for (namespace, team) in [("a", "red"), ("b", "blue")] {
            server.namespace(namespace, team);
            server.create(&format!("{namespace}/web"), namespace);
        }
        server.script(move |request| (request.resource == late).then_some(Fault::Refuse));
        let filter = PodFilter::node(NODE).namespace_labels("team=red");
        let mut consumer = Consumer::start(PodSource::builder().api(server.client(), filter));
        assert_eq!(consumer.take(SETTLE).await, None, "the first ADD waits for {late}");
        server.heal();
        assert_eq!(consumer.take(SETTLE).await.unwrap(), ["ADD a"]);

        let lists = server.count(Verb::StreamingList);
        server.create("b/db", "b2");
        assert_eq!(consumer.settle().await, NOTHING);
        server.namespace("b", "red");
        server.namespace("a", "blue");
        assert_eq!(consumer.settle().await, ["ADD b2", "ADD b", "REMOVE a filtered"]);
        server.delete("a/web");
        assert_eq!(consumer.settle().await, NOTHING);
        assert_eq!(server.count(Verb::StreamingList), lists);
    }
}
