//! The ways in which files come, change and go.

use std::{
    fs::{self, File, FileTimes},
    io::Write,
    time::{Duration, Instant, SystemTime},
};

use tokio::time::timeout;

use super::{Disk, Watcher, pod, watching_web};
use crate::file::{ABSENCE, SETTLING};

#[tokio::test]
async fn a_changed_pod_is_removed_and_then_added_and_a_reformatted_one_stays() {
    let (disk, mut watcher) = watching_web().await;
    disk.write("pods/.draft", &pod("web", "two"));
    disk.rename("pods/.draft", "pods/web.yaml");
    watcher.expect(&["REMOVE one", "ADD two"]).await;
    disk.write("pods/web.yaml", &format!("# A comment\n{}", pod("web", "'two'")));
    watcher.expect_nothing(&disk).await;
    disk.rename("pods/web.yaml", "pods/other.yaml");
    watcher.expect_nothing(&disk).await;
    fs::remove_file(disk.path("pods/other.yaml")).unwrap();
    watcher.expect(&["REMOVE two"]).await;
}

#[tokio::test]
async fn a_folder_may_be_missing_at_first_and_be_replaced() {
    let disk = Disk::new();
    let mut watcher = Watcher::new(disk.manifests("etc/k8s/pods"));
    watcher.expect(&["ADD"]).await;
    disk.write("etc/k8s/pods/web.yaml", &pod("web", "one"));
    watcher.expect(&["ADD one"]).await;
    disk.write("new/pods/web.yaml", &pod("web", "two"));
    disk.rename("etc/k8s", "old");
    disk.rename("new", "etc/k8s");
    watcher.expect(&["REMOVE one", "ADD two"]).await;
    disk.write("etc/k8s/pods/web.yaml", &pod("web", "three"));
    watcher.expect(&["REMOVE two", "ADD three"]).await;
    fs::remove_dir_all(disk.path("etc")).unwrap();
    watcher.expect(&["REMOVE three"]).await;
}

#[tokio::test]
async fn a_swap_of_a_data_link_is_seen() {
    let disk = Disk::new();
    disk.write("pods/..1/web.yaml", &pod("web", "one"));
    disk.write("pods/..2/web.yaml", &pod("web", "two"));
    disk.link("pods/..data", "..1");
    disk.link("pods/web.yaml", "..data/web.yaml");
    let mut watcher = disk.watch();
    watcher.expect(&["ADD one"]).await;
    disk.link("pods/..data_tmp", "..2");
    disk.rename("pods/..data_tmp", "pods/..data");
    watcher.expect(&["REMOVE one", "ADD two"]).await;
}

#[tokio::test]
async fn the_target_of_a_link_is_followed_and_a_loop_is_reported() {
    let disk = Disk::new();
    disk.write("pods/.keep", "");
    disk.link("pods/web.yaml", "../available/web.yaml");
    disk.link("pods/loop.yaml", "loop.yaml");
    let mut watcher = disk.watch();
    watcher.expect(&["ADD"]).await;
    watcher.problem("loop.yaml: cannot be read").await;
    disk.write("available/web.yaml", &pod("web", "one"));
    watcher.expect(&["ADD one"]).await;
    disk.write("available/web.yaml", &pod("web", "two"));
    watcher.expect(&["REMOVE one", "ADD two"]).await;
}

#[tokio::test]
async fn the_path_may_be_one_file() {
    let disk = Disk::new();
    disk.write("other.yaml", &pod("other", "other"));
    let mut watcher = Watcher::new(disk.manifests("web.yaml"));
    watcher.expect(&["ADD"]).await;
    disk.write("web.yaml", &pod("web", "one"));
    watcher.expect(&["ADD one"]).await;
    disk.write("web.yaml", &pod("web", "two"));
    watcher.expect(&["REMOVE one", "ADD two"]).await;
}

#[tokio::test]
async fn the_rescan_finds_what_inotify_cannot_see() {
    let disk = Disk::with_web();
    disk.write("elsewhere/.keep", "");
    fs::hard_link(disk.path("pods/web.yaml"), disk.path("elsewhere/web.yaml")).unwrap();
    let mut watcher = Watcher::new(disk.manifests("pods").rescan_period(Duration::from_secs(1)));
    watcher.expect(&["ADD one"]).await;
    disk.write("elsewhere/web.yaml", &pod("web", "two"));
    watcher.expect(&["REMOVE one", "ADD two"]).await;
}

/// kubernetes/kubernetes#136962
#[tokio::test]
async fn leftovers_never_run() {
    let disk = Disk::new();
    disk.write("pods/web.yaml", &pod("web", "current"));
    for name in ["web.yaml.bak", "web.yaml~", ".web.yaml.swp", "a.orig", "a.TMP", "#a#", "sub/a"] {
        disk.write(&format!("pods/{name}"), &pod("web", "stale"));
    }
    let mut watcher = disk.watch();
    watcher.expect(&["ADD current"]).await;
    assert_eq!(watcher.handle.health().manifests, []);
    disk.rename("pods/web.yaml", "pods/web.yaml.old");
    watcher.expect(&["REMOVE current"]).await;
    watcher.expect_nothing(&disk).await;
}

/// bottlerocket-os/bottlerocket#1396
#[tokio::test]
async fn a_file_that_is_written_in_place_is_applied_when_it_is_closed() {
    let (disk, mut watcher) = watching_web().await;

    let mut file = File::create(disk.path("pods/web.yaml")).unwrap();
    watcher.expect_nothing(&disk).await;
    // What has been written so far is a valid pod too.
    file.write_all(pod("web", "tw").trim_end().as_bytes()).unwrap();
    watcher.expect_nothing(&disk).await;
    file.write_all(b"o\n").unwrap();
    drop(file);
    watcher.expect(&["REMOVE one", "ADD two"]).await;
}

#[tokio::test]
async fn a_new_file_is_not_called_empty_while_its_writer_has_it_open() {
    let disk = Disk::new();
    disk.write("pods/.keep", "");
    let mut watcher = disk.watch();
    watcher.expect(&["ADD"]).await;
    let file = File::create(disk.path("pods/web.yaml")).unwrap();
    // As if the writer had been waiting for long. Setting one time alone would count as a write.
    let long_ago = SystemTime::now() - SETTLING * 2;
    file.set_times(FileTimes::new().set_modified(long_ago).set_accessed(long_ago)).unwrap();
    for _ in 0..2 {
        watcher.expect_nothing(&disk).await;
        assert_eq!(watcher.handle.health().manifests, []);
    }
    drop(file);
    watcher.problem("web.yaml: describes no pod").await;
}

#[tokio::test]
async fn a_file_is_rejected_only_once_nothing_has_been_added_for_a_while() {
    let (disk, started) = (Disk::new(), Instant::now());
    disk.write("pods/web.yaml", "apiVersion: v1\nkind: Pod\n");
    let mut check = Watcher::new(disk.manifests("pods").dry_run());
    check.expect(&["ADD"]).await;
    assert_eq!(check.handle.health().manifests.len(), 1);

    disk.watch().problem("web.yaml:1: metadata: is required").await;
    // A file's time is that of the kernel's last tick.
    assert!(started.elapsed() > SETTLING * 9 / 10);
}

#[tokio::test]
async fn a_broken_or_empty_file_keeps_its_pod() {
    let (disk, mut watcher) = watching_web().await;
    for (content, problem) in [
        (pod("web", "[two]"), "web.yaml:8: spec.containers[0].image: must be text"),
        (String::new(), "web.yaml: describes no pod; its last good version stays in force"),
        ("#".repeat((1 << 20) + 1), "web.yaml: cannot be read: it is larger than 1 MiB"),
    ] {
        disk.write("pods/web.yaml", &content);
        watcher.problem(problem).await;
    }
    disk.write("pods/web.yaml", &pod("web", "one"));
    watcher.expect_nothing(&disk).await;
    assert_eq!(watcher.handle.health().manifests, []);
}

#[tokio::test]
async fn a_folder_that_cannot_be_listed_removes_nothing() {
    let (disk, mut watcher) = watching_web().await;
    disk.rename("pods", "away");
    disk.link("pods", "pods");
    watcher.problem("pods: cannot be read").await;
    fs::remove_file(disk.path("pods")).unwrap();
    disk.rename("away", "pods");
    watcher.expect_nothing(&disk).await;
}

#[tokio::test]
async fn a_path_that_is_or_leads_through_a_dangling_link_removes_nothing() {
    for (path, target) in [
        ("link", "disk/pods"),
        ("link/", "disk/pods"),
        ("link", "disk/pods/web.yaml"),
        ("link/pods", "disk"),
    ] {
        let disk = Disk::new();
        disk.write("disk/pods/web.yaml", &pod("web", "one"));
        disk.link("link", target);
        let mut watcher = Watcher::new(disk.manifests(path));
        watcher.expect(&["ADD one"]).await;
        disk.rename("disk", "away");
        watcher.problem("link is a dangling link").await;
        let update = timeout(ABSENCE * 2, watcher.updates.recv()).await;
        assert!(update.is_err(), "{path} to {target}");
        disk.write("away/pods/web.yaml", &pod("web", "two"));
        disk.rename("away", "disk");
        watcher.expect(&["REMOVE one", "ADD two"]).await;
    }
}
