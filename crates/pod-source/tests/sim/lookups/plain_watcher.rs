//! The embedding guide's table of what a plain watcher misses after a 410.

use std::pin::pin;

use futures_util::{Stream, StreamExt};
use kube::{
    Api,
    runtime::{WatchStreamExt, watcher},
};
use pod_source::k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    consumer::{Consumer, SETTLE},
    server::Server,
};

const GUIDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/guides/embedding.md");

/// Its events about pods in the next minutes, as `Event uid`.
async fn settle(
    events: &mut (impl Stream<Item = watcher::Result<watcher::Event<Pod>>> + Unpin),
) -> Vec<String> {
    let line = async |event| {
        let (name, pod): (_, Pod) = match event {
            Ok(watcher::Event::Apply(pod)) => ("Apply", pod),
            Ok(watcher::Event::InitApply(pod)) => ("InitApply", pod),
            Ok(watcher::Event::Delete(pod)) => ("Delete", pod),
            _ => return None,
        };
        Some(format!("{name} {}", pod.metadata.uid?))
    };
    events.take_until(sleep(SETTLE)).filter_map(line).collect().await
}

#[tokio::test(start_paused = true)]
async fn the_guide_shows_what_each_delivers_after_a_410() {
    let server = Server::new(true);
    let mut source = Consumer::synced(&server, &["a", "b", "c", "d"]).await;
    let pods = Api::<Pod>::all(server.client());
    let mut plain = pin!(watcher(pods, watcher::Config::default()).default_backoff());
    assert_eq!(settle(&mut plain).await.len(), 4);

    server.gap(|| {
        server.delete("a");
        server.delete("b");
        server.create("b", "b2");
        server.edit("c", |pod| pod["metadata"]["labels"]["app"] = json!("db"));
        server.create("e", "e");
    });
    let seen = [settle(&mut plain).await, source.settle().await];

    let guide = std::fs::read_to_string(GUIDE).unwrap();
    let rows = guide.lines().skip_while(|line| !line.starts_with("| During the outage"));
    let rows: Vec<_> = rows.take_while(|line| line.starts_with('|')).skip(2).collect();
    for (column, mut seen) in (2..).zip(seen) {
        let cells = rows.iter().filter_map(|row| row.split('|').nth(column));
        let mut shown: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
        seen.sort();
        shown.sort();
        assert_eq!(seen, shown);
    }
}
