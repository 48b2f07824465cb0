use std::{
    os::fd::AsFd,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::*;

const SUB_PATH: &str = "/spec/containers/0/volumeMounts/0/subPath";

/// Where a subPath leads, if it is allowed.
fn resolve(volume: &Path, path: &str) -> Option<PathBuf> {
    let fd = sub_path::open(volume, path.as_ref(), Some(true)).ok()?;
    Some(fs::read_link(mount::fd_path(fd.as_fd())).unwrap())
}

#[tokio::test]
async fn links_are_followed_only_inside_the_volume() {
    let node = with_empty_dir();
    let (dir, outside) = (node.start().await.canonicalize().unwrap(), node.host_dir());
    write(&dir.join("a/b/file"), "");
    let links = [
        ("a/up", Path::new("../a/./b")),
        ("a/absolute", &dir.join("a/up/file")),
        ("out", &outside),
        ("a/climb", Path::new("../..")),
        ("sly", &dir.join("..")),
        ("loop", Path::new("loop")),
        ("dangling", Path::new("none")),
    ];
    for (name, target) in links {
        symlink(target, dir.join(name)).unwrap();
    }
    assert_eq!(resolve(&dir, "."), Some(dir.clone()));
    assert_eq!(resolve(&dir, "a/absolute"), Some(dir.join("a/b/file")));
    assert_eq!(resolve(&dir, "a/up/new/dir"), Some(dir.join("a/b/new/dir")));
    assert_eq!(mode(dir.join("a/b/new")), 0o777);
    for path in ["out", "out/keep", "out/new", "a/climb", "sly", "loop", "dangling", "a/b/file/x"] {
        assert_eq!(resolve(&dir, path), None, "{path}");
    }
    assert!(!outside.join("new").exists());
}

#[tokio::test]
async fn a_folder_swapped_for_a_link_never_leads_out() {
    let node = with_empty_dir();
    let dir = node.start().await.canonicalize().unwrap();
    write(&dir.join("a/keep"), "");
    symlink(node.host_dir(), dir.join("b")).unwrap();
    let done = AtomicBool::new(false);
    let (mut allowed, mut refused) = (Vec::new(), 0);
    std::thread::scope(|scope| {
        let swapper = scope.spawn(|| {
            while !done.load(Relaxed) {
                renameat_with(CWD, dir.join("a"), CWD, dir.join("b"), RenameFlags::EXCHANGE)
                    .unwrap();
            }
        });
        while (allowed.len() < 10_000 || refused < 10_000) && !swapper.is_finished() {
            match resolve(&dir, "a/keep") {
                Some(path) => allowed.push(path),
                None => refused += 1,
            }
        }
        done.store(true, Relaxed);
    });
    assert_eq!(allowed.iter().find(|path| !path.starts_with(&dir)), None);
}

#[tokio::test]
async fn a_bad_sub_path_is_quoted_as_it_was_written() {
    let mut node = with_empty_dir();
    symlink(node.host_dir(), node.start().await.join("out")).unwrap();
    let cases = [
        ("$(NONE)/$(EMPTY)/$(DIR)", "missing value for EMPTY, NONE"),
        ("a/$(UP)/b", "unable to provision SubPath `a/$(UP)/b`: must not contain '..'"),
        ("/$(DIR)", "error SubPath `/$(DIR)` must not be an absolute path"),
        ("out", r#"failed to prepare subPath for volumeMount "data" of container "app""#),
    ];
    for (expression, message) in cases {
        node.set(&format!("{SUB_PATH}Expr"), json!(expression));
        assert_eq!(node.mounts().await.unwrap_err(), message);
    }
}

#[test]
#[ignore = "needs root"]
fn a_restarted_container_gets_the_new_content_of_a_key() {
    Node::with_volume(json!({"configMap": {"name": "map"}})).with_own_mounts(async |mut node| {
        node.set(SUB_PATH, json!("key"));
        node.cluster.config_maps.put("map", json!({"data": {"key": "old"}}));
        let file = node.start().await;
        assert_eq!(file, node.in_pod_dir("volume-subpaths/data/app/0"));
        node.cluster.config_maps.put("map", json!({"data": {"key": "new"}}));
        node.sync().await.unwrap();
        assert_eq!(read(&file), "old");
        assert_eq!(read(node.start().await), "new");
        node.remove().await.unwrap();
        assert!(!node.in_pod_dir("").exists());
    });
}

#[test]
#[ignore = "needs root"]
fn a_bound_sub_path_is_proof_against_a_later_swap() {
    with_empty_dir().with_own_mounts(async |mut node| {
        let dir = node.start().await;
        node.set(SUB_PATH, json!("part"));
        let bound = node.start().await;
        fs::rename(dir.join("part"), dir.join("moved")).unwrap();
        symlink(node.host_dir(), dir.join("part")).unwrap();
        write(&bound.join("mine"), "");
        assert!(dir.join("moved/mine").exists() && !bound.join("keep").exists());
    });
}
