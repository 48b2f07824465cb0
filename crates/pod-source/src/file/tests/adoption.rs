//! Static pods that another agent has started.

use std::{
    fs::{self, File},
    time::{Duration, SystemTime},
};

use super::{Disk, Watcher, pod};
use crate::{ExistingPod, PodSource};

const HOUR: Duration = Duration::from_secs(3600);

fn web(uid: &str, since: SystemTime) -> ExistingPod {
    ExistingPod::new("default", "web-n", uid, since)
}

fn later() -> SystemTime {
    SystemTime::now() + HOUR
}

impl Disk {
    fn watch_beside(&self, existing: Vec<ExistingPod>) -> Watcher {
        Watcher::of(PodSource::builder().files(self.manifests("pods")).adopt(async { existing }))
    }

    async fn uid_beside(&self, existing: Vec<ExistingPod>) -> String {
        self.watch_beside(existing).next().await.pods[0].uid().into()
    }
}

#[tokio::test]
async fn the_alias_outlasts_restarts_and_comments_but_not_a_change() {
    let disk = Disk::with_web();
    let existing = vec![web("old", later() - HOUR / 2), web("theirs", later())];
    let first = disk.watch_beside(existing).next().await.pods.remove(0);
    let hash = &first.metadata.annotations.as_ref().unwrap()["kubernetes.io/config.hash"];
    assert_eq!([first.uid(), hash], ["theirs"; 2]);

    disk.write("pods/web.yaml", &format!("# A note.\n{}", pod("web", "one")));
    let mut watcher = disk.watch_beside(Vec::new());
    assert_eq!(watcher.next().await.pods[0].uid(), "theirs");
    for image in ["two", "one"] {
        disk.write("pods/web.yaml", &pod("web", image));
        watcher.next().await;
        assert_ne!(watcher.next().await.pods[0].uid(), "theirs");
    }
}

#[tokio::test]
async fn a_manifest_that_is_newer_than_the_pod_replaces_it_whatever_its_date_says() {
    let disk = Disk::with_web();
    let file = File::options().write(true).open(disk.path("pods/web.yaml")).unwrap();
    file.set_modified(SystemTime::now() - 2 * HOUR).unwrap();
    assert_ne!(disk.uid_beside(vec![web("theirs", SystemTime::now() - HOUR)]).await, "theirs");
}

#[tokio::test]
async fn a_pod_of_another_namespace_is_not_adopted() {
    let other = ExistingPod::new("other", "web-n", "theirs", later());
    assert_ne!(Disk::with_web().uid_beside(vec![other]).await, "theirs");
}

#[tokio::test]
async fn an_earlier_version_of_our_own_is_not_adopted() {
    let disk = Disk::with_web();
    let old = disk.uid_beside(Vec::new()).await;
    disk.write("pods/web.yaml", &pod("web", "two"));
    assert_ne!(disk.uid_beside(vec![web(&old, later())]).await, old);

    // The agent has recorded the new version, and ended before it could stop the old one.
    let state = File::options().write(true).open(disk.path("state/manifests.json")).unwrap();
    state.set_modified(later() + HOUR).unwrap();
    assert_ne!(disk.uid_beside(vec![web(&old, later())]).await, old);
}

#[tokio::test]
async fn the_last_good_version_of_a_rejected_file_does_not_adopt() {
    let disk = Disk::with_web();
    let ours = disk.uid_beside(Vec::new()).await;
    disk.write("pods/web.yaml", "{");
    assert_eq!(disk.uid_beside(vec![web("theirs", later())]).await, ours);
}

#[tokio::test]
async fn a_second_swap_takes_the_new_uid() {
    let disk = Disk::with_web();
    for uid in ["first", "second"] {
        assert_eq!(disk.uid_beside(vec![web(uid, later())]).await, uid);
    }
}

#[tokio::test]
async fn problems_show_while_the_runtime_is_awaited_and_pods_do_not() {
    let disk = Disk::with_web();
    disk.write("pods/bad.yaml", "{");
    let (answer, existing) = tokio::sync::oneshot::channel();
    let builder = PodSource::builder().files(disk.manifests("pods").dry_run());
    let mut watcher = Watcher::of(builder.adopt(async { existing.await.unwrap() }));
    watcher.problem("bad.yaml").await;
    answer.send(vec![web("theirs", later())]).unwrap();
    assert_eq!(watcher.next().await.pods[0].uid(), "theirs");
    assert!(fs::metadata(disk.path("state")).is_err(), "a dry run wrote its state");
}
