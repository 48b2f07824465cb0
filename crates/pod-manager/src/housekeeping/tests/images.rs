use std::time::Duration;

use podwright_host::Capacity;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{advance, sleep},
};

use super::{Housekeeping, Node, snapshot};
use crate::{Report, runtime::Image};

const MINUTE: Duration = Duration::from_secs(60);

impl Node {
    fn pull(&self, ids: &[&str]) {
        let images = &mut self.runtime.state().images;
        for id in ids {
            let (names, is_pinned) = (vec![format!("{id}:latest")], *id == "pinned");
            let size = images.len() as u64 + 1;
            images.push(Image { id: (*id).into(), names, is_pinned, size, ..Image::default() });
        }
    }

    async fn survey_with(&self, in_use: &[&str]) {
        self.runtime.state().in_use = in_use.iter().map(|id| (*id).into()).collect();
        self.keeper.0.survey_images().await.unwrap();
        advance(MINUTE).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_least_recently_used_goes_first_and_what_is_needed_stays() {
    let node = Node::new(Housekeeping::default());
    node.pull(&["recent", "earlier", "never", "pinned", "running", "by-name", "awaited"]);
    node.keeper.0.pods.insert("a".into(), watch::channel(snapshot("a", "awaited")).1);
    node.keeper.0.pods.insert("b".into(), watch::channel(snapshot("b", "NOT A NAME")).1);
    node.survey_with(&["earlier"]).await;
    node.survey_with(&["recent"]).await;
    node.survey_with(&["running", "by-name:latest"]).await;
    node.pull(&["new"]);
    node.keeper.reclaim_images().await.unwrap();
    assert_eq!(node.runtime.state().removed, ["never", "earlier", "recent"]);

    advance(2 * MINUTE).await;
    node.keeper.reclaim_images().await.unwrap();
    assert_eq!(node.runtime.state().removed[3..], ["new"]);
    assert_eq!(node.keeper.removed_images(), [("age", 0), ("space", 4)]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_comes_during_a_collection_keeps_its_image() {
    let node = Node::new(Housekeeping::default());
    node.pull(&["last", "wanted", "first"]);
    let pods = node.keeper.0.pods.clone();
    let arrive = move || pods.insert("a".into(), watch::channel(snapshot("a", "wanted")).1);
    node.runtime.state().after_removal = Some(Box::new(arrive));
    node.keeper.reclaim_images().await.unwrap();
    assert_eq!(node.runtime.state().removed, ["first", "last"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_read_removes_nothing_and_a_failed_removal_holds_up_no_other() {
    for (failing, removed) in [("images_in_use", 0), ("image", 0), ("stuck", 1)] {
        let node = Node::new(Housekeeping::default());
        node.pull(&["other", "stuck"]);
        node.keeper.0.pods.insert("a".into(), watch::channel(snapshot("a", "absent")).1);
        node.runtime.state().failing = vec![failing];
        let error = node.keeper.reclaim_images().await.unwrap_err();
        assert_eq!(error.to_string(), format!("{failing} failed"));
        assert_eq!(node.runtime.state().removed.len(), removed, "{failing}");
    }
}

#[tokio::test(start_paused = true)]
async fn old_images_go_once_the_sources_have_synced_and_the_node_hears_of_it() {
    let (image_max_age, listed_images) = (Some(20 * MINUTE), 2);
    let node = Node::new(Housekeeping { image_max_age, listed_images, ..Housekeeping::default() });
    node.pull(&["small", "busy", "idle"]);
    node.runtime.state().in_use = vec!["small".into(), "busy".into()];
    let ((sync, synced), (reports, mut reported)) = (oneshot::channel(), mpsc::channel(64));
    tokio::spawn(node.keeper.clone().run(async { synced.await.unwrap() }, reports));
    let mut listed = async || {
        let Some(Report::Images(images)) = reported.recv().await else { panic!("no images") };
        Vec::from_iter(images.iter().flat_map(|image| image.names.clone()).flatten())
    };
    assert_eq!(listed().await, ["idle:latest", "busy:latest"]);
    sleep(30 * MINUTE).await;
    assert!(node.runtime.state().removed.is_empty());

    node.runtime.state().in_use.pop();
    sync.send(()).unwrap();
    sleep(19 * MINUTE).await;
    assert_eq!(node.runtime.state().removed, ["idle"]);
    assert_eq!(listed().await, ["busy:latest", "small:latest"]);
    sleep(10 * MINUTE).await;
    assert_eq!(node.keeper.removed_images(), [("age", 2), ("space", 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_shortage_at_the_start_waits_for_the_sources_but_not_for_ever() {
    for (sync_after, removed) in [(MINUTE / 6, &["idle"][..]), (60 * MINUTE, &["wanted", "idle"])] {
        let node = Node::new(Housekeeping::default());
        node.pull(&["idle", "wanted"]);
        let pods = node.keeper.0.pods.clone();
        let synced = async move {
            sleep(sync_after).await;
            pods.insert("a".into(), watch::channel(snapshot("a", "wanted")).1);
        };
        tokio::spawn(node.keeper.clone().run(synced, mpsc::channel(1).0));
        node.keeper.reclaim_images().await.unwrap();
        assert_eq!(node.runtime.state().removed, removed);
    }
}

#[tokio::test]
async fn images_do_not_go_for_the_fullness_of_a_disk_that_may_not_be_theirs() {
    let settings =
        Housekeeping { image_high_percent: 0, image_low_percent: 0, ..Housekeeping::default() };
    let node = Node::new(settings);
    node.pull(&["idle"]);
    node.write("filler", &"x".repeat(1 << 16));
    node.runtime.state().image_dir = Some(node.path("images"));
    let failure = node.keeper.0.collect_images().await.unwrap_err().to_string();
    assert!(failure.starts_with("cannot measure"), "{failure}");
    assert!(node.runtime.state().removed.is_empty());

    node.write("images/layer", "");
    node.keeper.0.collect_images().await.unwrap_err();
    assert_eq!(node.runtime.state().removed, ["idle"]);
}

#[test]
fn past_the_high_threshold_enough_is_freed_to_reach_the_low_one() {
    let to_free = [(1000, 160), (1000, 159), (1000, 0), (1000, 2000), (0, 0), (i64::MAX, i64::MAX)]
        .map(|(total, free)| Housekeeping::default().bytes_to_free(Capacity { total, free }));
    assert_eq!(to_free, [0, 41, 200, 0, 0, 0]);
}
