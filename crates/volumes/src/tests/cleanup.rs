use std::{os::fd::AsFd, sync::mpsc};

use futures_util::FutureExt;
use nix::mount::MsFlags;
use podwright_host::mount::{mount_id, pin_dir};
use rustix::{
    mount::{mount_bind, mount_bind_recursive},
    thread::{CapabilitySet, capabilities, set_capabilities},
};

use super::*;

fn bind(from: &Path, at: &Path) {
    fs::create_dir_all(at).unwrap();
    mount_bind(from, at).unwrap();
}

#[tokio::test]
async fn a_tree_of_any_depth_goes_and_what_it_links_to_stays() {
    let node = with_empty_dir();
    let (dir, host) = (node.start().await, node.host_dir());
    symlink(&host, dir.join("link")).unwrap();
    let mut deepest = pin_dir(&dir).unwrap();
    for _ in 0..3000 {
        rustix::fs::mkdirat(&deepest, "deeper", 0o700.into()).unwrap();
        deepest = mount::pin(deepest.as_fd(), "deeper".as_ref()).unwrap();
    }
    write(&node.in_pod_dir("etc-hosts"), "");

    release(&node.pods_dir(), "uid-1").await.unwrap();
    assert!(!dir.exists() && node.in_pod_dir("etc-hosts").exists());
    node.remove().await.unwrap();
    assert!(!node.in_pod_dir("").exists());
    assert_eq!(node.remove().await, Ok(()));
    assert_eq!(read(host.join("keep")), "precious");
}

#[tokio::test]
async fn a_uid_cannot_name_another_folder() {
    let node = with_empty_dir();
    let dir = node.start().await;
    for uid in ["", ".", "..", "../pods"] {
        remove_pod_dir(&node.pods_dir(), uid).await.unwrap_err();
    }
    assert!(dir.exists());
}

#[tokio::test]
async fn data_beneath_the_mount_point_of_a_persistent_volume_is_kept() {
    let node = with_empty_dir();
    let file = node.in_pod_dir("volumes/kubernetes.io~nfs/share/file");
    write(&file, "precious");
    assert!(node.remove().await.unwrap_err().ends_with("share: directory not empty"));
    assert_eq!(read(file), "precious");
}

#[tokio::test]
async fn stalled_work_holds_up_its_own_pod_only_even_when_abandoned() {
    let node = with_empty_dir();
    let (resume, stall) = mpsc::channel();
    let (written, outcome) = mpsc::channel();
    let pod_dir = node.pods_dir().join("uid-1");
    let late_write = disk::in_turn(pod_dir.clone(), move |dir| {
        stall.recv().unwrap();
        written.send(disk::make_dirs(dir, 0o700)).unwrap();
    });
    assert!(late_write.now_or_never().is_none());
    let other_pod = async {
        remove_pod_dir(&node.pods_dir(), "uid-2").await.unwrap();
        resume.send(()).unwrap();
    };
    tokio::join!(node.remove(), other_pod).0.unwrap();
    outcome.recv().unwrap().unwrap();
    assert!(!pod_dir.exists());
}

#[test]
#[ignore = "needs root"]
fn mounts_are_undone_before_anything_is_deleted() {
    Node::with_volume(json!({"emptyDir": {"medium": "Memory"}})).with_own_mounts(async |node| {
        let (dir, host) = (node.start().await, node.host_dir());
        let places = [
            dir.join("inside"),
            node.in_pod_dir("volumes/kubernetes.io~empty-dir/disk/deep/inside"),
            node.in_pod_dir("volumes/kubernetes.io~local-volume/stacked"),
            node.in_pod_dir("volumes/kubernetes.io~local-volume/stacked"),
            node.in_pod_dir("volume-subpaths/host/app/0"),
        ];
        places.iter().for_each(|place| bind(&host, place));
        let _busy = fs::File::open(places[2].join("keep")).unwrap();
        node.remove().await.unwrap();
        assert!(!node.in_pod_dir("").exists());
        assert_eq!(read(host.join("keep")), "precious");
    });
}

#[test]
#[ignore = "needs root"]
fn nothing_under_a_mount_is_deleted_if_unmounting_fails() {
    with_empty_dir().with_own_mounts(async |node| {
        let host = node.host_dir();
        let places = ["kubernetes.io~empty-dir/data/inside", "kubernetes.io~local-volume/pv"];
        places.iter().for_each(|place| bind(&host, &node.in_pod_dir("volumes").join(place)));
        // This thread alone, and those that it starts.
        let mut sets = capabilities(None).unwrap();
        sets.effective.remove(CapabilitySet::SYS_ADMIN);
        set_capabilities(None, sets).unwrap();

        let error = node.remove().await.unwrap_err();
        assert_eq!(error.matches("operation not permitted").count(), 2, "{error}");
        assert_eq!(read(host.join("keep")), "precious");
    });
}

#[test]
#[ignore = "needs root"]
fn undoing_a_shared_bind_leaves_the_hosts_own_mounts() {
    with_empty_dir().with_own_mounts(async |node| {
        let (host, inside) = (node.host_dir(), node.start().await.join("inside"));
        bind(&host, &host);
        mount_change(&host, MountPropagationFlags::SHARED).unwrap();
        fs::create_dir(host.join("disk")).unwrap();
        mount::mount("tmpfs", &host.join("disk"), "tmpfs", MsFlags::empty(), "").unwrap();
        fs::create_dir(&inside).unwrap();
        mount_bind_recursive(&host, &inside).unwrap();
        node.remove().await.unwrap();
        assert!(is_mounted(&host.join("disk")));
    });
}

#[test]
#[ignore = "needs root"]
fn volumes_of_other_kinds_are_left_alone() {
    with_empty_dir().with_own_mounts(async |node| {
        let (ours, host) = (node.start().await, node.host_dir());
        let theirs = ["volumes/kubernetes.io~iscsi/pv", "volume-subpaths/pv/app/0"];
        let theirs = theirs.map(|place| node.in_pod_dir(place));
        theirs.iter().for_each(|place| bind(&host, place));
        release(&node.pods_dir(), "uid-1").await.unwrap();
        assert!(node.remove().await.unwrap_err().contains("kubernetes.io~iscsi/pv"));
        assert!(!ours.exists() && theirs.iter().all(|place| is_mounted(place)));
    });
}

#[test]
#[ignore = "needs root"]
fn mount_ids_tell_a_bind_mount_on_old_kernels() {
    with_empty_dir().with_own_mounts(async |node| {
        let host = node.host_dir();
        let id = |path| mount_id(pin_dir(path).unwrap().as_fd()).unwrap();
        assert_eq!(id(&host), id(node.root.path()));
        bind(&host, &host);
        assert_ne!(id(&host), id(node.root.path()));
    });
}
