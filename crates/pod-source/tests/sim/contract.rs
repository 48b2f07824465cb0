//! The contract, on a healthy server.

use std::time::Duration;

use pod_source::{ConfigError, PodFilter, PodSource, Source, Unavailable};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    consumer::{Consumer, NOTHING, SETTLE},
    server::{Fault, Server, Verb},
};

#[tokio::test(start_paused = true)]
async fn the_first_message_is_one_add_of_all_the_nodes_pods_even_of_none() {
    for (streaming, pods) in [(true, 0), (true, 5), (false, 0), (false, 5)] {
        let server = Server::new(streaming);
        (0..=pods).for_each(|n| server.create(&format!("p{n}"), &n.to_string()));
        server.edit("p0", |pod| pod["spec"]["nodeName"] = json!("elsewhere"));
        let mut consumer = Consumer::start(server.source());
        assert_eq!(consumer.handle.sources(), [Source::Api]);
        assert_eq!(consumer.take(Duration::from_millis(1)).await.unwrap().len(), pods);
        assert_eq!(consumer.settle().await, NOTHING);
        assert_eq!(server.count(Verb::List), usize::from(!streaming));
        assert_eq!(consumer.health().errors, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_update_says_what_changed_and_a_new_version_alone_says_nothing() {
    let server = Server::new(true);
    let mut consumer = Consumer::synced(&server, &["a"]).await;
    server.edit("a", |pod| pod["status"]["phase"] = json!("Running"));
    server.edit("a", |pod| pod["spec"]["containers"][0]["image"] = json!("app:2"));
    server.edit("a", |pod| pod["metadata"]["annotations"] = json!({"a": "b"}));
    server.edit("a", |pod| pod["metadata"]["managedFields"] = json!([]));
    server.edit("a", |pod| pod["metadata"]["deletionTimestamp"] = json!("2030-01-01T00:00:00Z"));
    server.delete("a");
    let expected = [
        "UPDATE a status",
        "UPDATE a spec",
        "UPDATE a metadata",
        "UPDATE a deletion",
        "REMOVE a deleted",
    ];
    assert_eq!(consumer.settle().await, expected);
    assert_eq!(consumer.health().events, 6);
}

#[tokio::test(start_paused = true)]
async fn spec_fields_that_are_newer_than_our_types_are_named() {
    let server = Server::new(true);
    let mut consumer = Consumer::synced(&server, &["a"]).await;
    server.edit("a", |pod| {
        pod["spec"]["containers"][0]["securityContext"] = json!({"jail": {"deep": true}});
        pod["spec"]["warp"] = json!(9);
        pod["status"]["mood"] = json!("fine");
    });
    assert_eq!(consumer.settle().await, ["UPDATE a spec"]);
    let pod = &consumer.pods["a"];
    assert_eq!(pod.unknown_fields, ["spec.containers[0].securityContext.jail", "spec.warp"]);
    assert_eq!(pod.spec.as_ref().unwrap().containers.capacity(), 1, "spare room is not cached");
}

#[tokio::test(start_paused = true)]
async fn a_transform_trims_pods_and_their_updates_but_not_their_identity() {
    let server = Server::new(true);
    server.create("a", "1");
    let trimming = server.source().transform(|pod| (pod.metadata, pod.spec) = Default::default());
    let mut consumer = Consumer::start(trimming);
    assert_eq!(consumer.settle().await, ["ADD 1"]);
    assert!(
        consumer.pods["1"].spec.is_none() && consumer.pods["1"].full_name() == ("default", "a")
    );
    server.edit("a", |pod| pod["spec"]["containers"][0]["image"] = json!("app:2"));
    assert_eq!(consumer.settle().await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_sync_can_be_cancelled_and_ends_with_a_list_or_a_stop() {
    let server = Server::new(true);
    server.script(|_| Some(Fault::Refuse));
    let [first, second] = [server.source(), server.source()].map(|it| Consumer::start(it).handle);
    assert!(timeout(SETTLE, first.synced()).await.is_err());
    assert!(!first.health().synced);
    second.stop();
    server.heal();
    assert_eq!((first.synced().await, second.synced().await), (Ok(()), Err(Unavailable::Stopped)));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_receiver_stopping_or_cancelling_closes_the_watch() {
    let server = Server::new(true);
    let source_of_one = server.source().build().unwrap();
    let mut updates = source_of_one.subscribe();
    let task = tokio::spawn(source_of_one.run());
    updates.recv().await.unwrap();
    assert_eq!(server.open_watches(), 1);
    drop(updates);
    timeout(Duration::from_millis(1), task).await.unwrap().unwrap();
    assert_eq!(server.open_watches(), 0);

    for cancel in [true, false] {
        let source = server.source().build().unwrap();
        let (mut updates, handle) = (source.subscribe(), source.handle());
        let task = tokio::spawn(source.run());
        updates.recv().await.unwrap();
        if cancel {
            task.abort()
        } else {
            handle.stop()
        }
        assert!(timeout(SETTLE, updates.recv()).await.unwrap().is_none());
        assert!(handle.subscribe().recv().await.is_none());
        sleep(Duration::from_millis(1)).await;
        assert!(task.is_finished() && server.open_watches() == 0);
    }
}

#[tokio::test]
async fn a_source_needs_a_node() {
    let empty = PodSource::builder().api(Server::default().client(), PodFilter::node(""));
    assert_eq!(empty.build().unwrap_err(), ConfigError::EmptyNodeName);
    assert_eq!(PodSource::builder().build().unwrap_err(), ConfigError::NoSource);
}
