//! Consumers that are slow, late or gone.

use std::time::Duration;

use pod_source::{PodFilter, PodSource, Source, UnreadablePod, k8s_openapi::api::core::v1::Pod};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    cluster::{NODE, pod},
    consumer::{Consumer, NOTHING, spawn},
    server::Server,
};

const AT_ONCE: Duration = Duration::from_millis(1);

fn typed(name: &str, uid: &str) -> Pod {
    serde_json::from_value(pod(name, uid)).expect("a valid pod")
}

#[tokio::test(start_paused = true)]
async fn an_hours_stall_costs_memory_by_the_pod_and_loses_nothing() {
    let server = Server::new(true);
    ["busy", "gone", "web-0"].iter().for_each(|name| server.create(name, name));
    // The first ADD fills the channel.
    let mut consumer = Consumer::start(server.source().capacity(1));
    consumer.handle.synced().await.unwrap();
    server.edit("busy", |pod| pod["spec"]["priority"] = json!(1));
    server.edit("gone", |pod| pod["spec"]["priority"] = json!(1));
    server.delete("gone");
    for round in 1..=360 {
        server.edit("busy", |pod| pod["status"]["message"] = json!(round.to_string()));
        server.delete("web-0");
        server.create("web-0", &format!("web-0#{round}"));
        server.edit("web-0", |pod| pod["status"]["phase"] = json!("Running"));
        sleep(Duration::from_secs(10)).await;
        assert_eq!(consumer.handle.health().queue_depth, 5);
    }
    let expected =
        ["UPDATE busy spec,status", "REMOVE gone deleted", "REMOVE web-0 deleted", "ADD web-0#360"];
    assert_eq!(consumer.settle().await[3..], expected);
    assert_eq!(consumer.pods["busy"].status.as_ref().unwrap().message.as_deref(), Some("360"));
    assert_eq!(consumer.handle.health().queue_depth, 0);
}

#[tokio::test(start_paused = true)]
async fn a_remove_and_an_add_of_one_uid_are_never_merged_away() {
    let server = Server::new(true);
    server.create("a", "a");
    let filter = PodFilter::node(NODE).labels("app=web");
    let mut consumer =
        Consumer::start(PodSource::builder().api(server.client(), filter).capacity(1));
    consumer.handle.synced().await.unwrap();
    for app in ["db", "web", "db", "web"] {
        server.edit("a", |pod| pod["metadata"]["labels"]["app"] = json!(app));
    }
    sleep(Duration::from_secs(1)).await;
    assert_eq!(consumer.settle().await, ["ADD a", "REMOVE a filtered", "ADD a"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_was_named_as_unreadable_gets_its_remove_despite_a_stall() {
    let (source, feed) = PodSource::builder().capacity(1).by_hand(Source::Api);
    let mut consumer = Consumer::join(&spawn(source));
    feed.replace_with_unreadable(Vec::<Pod>::new(), [UnreadablePod::new("1", "default", "a")]);
    feed.apply(typed("a", "1"));
    feed.delete("1");
    assert_eq!(consumer.settle().await, ["ADD 1 unreadable", "ADD 1", "REMOVE 1 deleted"]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_or_gone_subscriber_delays_no_other_and_a_late_one_starts_with_the_present() {
    let server = Server::new(true);
    let mut slow = Consumer::start(server.source().capacity(1));
    let (gone, mut quick) = (Consumer::join(&slow.handle), Consumer::join(&slow.handle));
    assert_eq!(quick.take(AT_ONCE).await.unwrap(), NOTHING);
    drop(gone);
    for name in ["a", "b", "c"] {
        server.create(name, name);
        assert_eq!(quick.take(AT_ONCE).await.unwrap(), [format!("ADD {name}")]);
    }
    server.delete("b");
    assert_eq!(quick.take(AT_ONCE).await.unwrap(), ["REMOVE b deleted"]);
    assert_eq!(quick.handle.health().subscribers, 2);

    let mut late = Consumer::join(&quick.handle);
    assert_eq!(late.take(AT_ONCE).await.unwrap(), ["ADD a", "ADD c"]);
    assert_eq!(slow.settle().await, ["ADD a", "ADD c"]);
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_not_merged_for_a_consumer_that_keeps_up() {
    let server = Server::new(true);
    let mut consumer = Consumer::synced(&server, &[]).await;
    for n in 0..300 {
        server.create("job", &n.to_string());
        server.delete("job");
    }
    assert_eq!(consumer.settle().await.len(), 600);
}

#[tokio::test(start_paused = true)]
async fn a_source_fed_by_hand_keeps_the_contract() {
    let (source, feed) = PodSource::builder().by_hand(Source::Api);
    let mut consumer = Consumer::join(&spawn(source));
    assert_eq!(consumer.take(AT_ONCE).await, None);
    feed.replace([typed("a", "1"), typed("b", "2")]);
    assert_eq!(consumer.take(AT_ONCE).await.unwrap(), ["ADD 1", "ADD 2"]);
    feed.apply(typed("a", "1"));
    feed.apply(Pod { status: None, ..typed("a", "1") });
    feed.apply(typed("b", "3"));
    feed.replace([typed("b", "3")]);
    feed.delete("3");
    let expected =
        ["UPDATE 1 status", "REMOVE 2 missed", "ADD 3", "REMOVE 1 missed", "REMOVE 3 deleted"];
    assert_eq!(consumer.settle().await, expected);
}
