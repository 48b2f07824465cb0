use std::{fs, io, os::unix::fs::symlink};

use flate2::read::GzDecoder;
use serde_json::json;

use super::{Housekeeping, Node};
use crate::{
    housekeeping::{SYNC_PATIENCE, quiet::QuietLogs},
    runtime::RunState,
};

const FOLDER: &str = "logs/default_web_a/main";
const LOG: &str = "logs/default_web_a/main/0.log";

fn running(log_max_files: usize) -> Node {
    let node =
        Node::new(Housekeeping { log_max_size: 4, log_max_files, ..Housekeeping::default() });
    node.add("a", RunState::Running, json!({}), false);
    node.runtime.state().log = node.path(LOG);
    node
}

/// In the order of the files' names, with `gz:` before the text of a compressed one.
fn contents(node: &Node) -> Vec<String> {
    let read = |name: String| {
        let file = fs::File::open(node.path(FOLDER).join(&name)).unwrap();
        if name.ends_with(".gz") {
            return format!("gz:{}", io::read_to_string(GzDecoder::new(file)).unwrap());
        }
        io::read_to_string(file).unwrap()
    };
    node.list(FOLDER).into_iter().map(read).collect()
}

#[tokio::test]
async fn a_log_keeps_its_newest_files_and_all_but_the_last_are_compressed() {
    let expected: [&[_]; 2] = [&["6", "5555"], &["6", "gz:3333", "gz:4444", "5555"]];
    for (max_files, expected) in [2, 4].into_iter().zip(expected) {
        let node = running(max_files);
        for text in ["1111", "2222", "3333", "4444", "5555", "6"] {
            node.write(LOG, text);
            assert!(node.keeper.0.rotate_logs(&mut QuietLogs::new()).await.is_empty());
        }
        assert_eq!(contents(&node), expected);
    }
}

#[tokio::test]
async fn a_crash_and_a_clock_that_was_set_back_lose_nothing_and_keep_the_order() {
    let node = running(5);
    for (suffix, text) in [
        ("", "live"),
        (".29990101-000000", "half compressed"),
        (".29990101-000000.tmp", "junk"),
        (".notes", "not ours"),
    ] {
        node.write(&format!("{LOG}{suffix}"), text);
    }
    assert!(node.keeper.0.rotate_logs(&mut QuietLogs::new()).await.is_empty());
    let names = ["0.log", "0.log.29990101-000000.gz", "0.log.29990101-000001", "0.log.notes"];
    assert_eq!(node.list(FOLDER), names);
    assert_eq!(contents(&node), ["", "gz:half compressed", "live", "not ours"]);
}

#[tokio::test]
async fn a_log_that_cannot_be_reopened_keeps_its_name_and_a_missing_one_comes_back() {
    let node = running(5);
    node.write(LOG, "long enough");
    node.runtime.state().failing = vec!["a"];
    assert_eq!(node.keeper.0.rotate_logs(&mut QuietLogs::new()).await.len(), 1);
    assert_eq!(node.list(FOLDER), ["0.log"]);
    assert_eq!(contents(&node), ["long enough"]);

    node.runtime.state().failing.clear();
    fs::remove_dir_all(node.path("logs")).unwrap();
    assert!(node.keeper.0.rotate_logs(&mut QuietLogs::new()).await.is_empty());
    assert_eq!(node.list(FOLDER), ["0.log"]);
}

#[tokio::test]
async fn a_quiet_log_is_left_alone_until_it_is_written_moved_or_deleted() {
    let touches: [fn(&Node); 3] = [
        |node| node.write(LOG, "long enough"),
        |node| fs::rename(node.path(LOG), node.path("moved")).unwrap(),
        |node| fs::remove_file(node.path(LOG)).unwrap(),
    ];
    for touch in touches {
        let (node, mut quiet) = (running(5), QuietLogs::new());
        node.write(LOG, "1");
        let _as_the_runtime_holds_it = fs::File::open(node.path(LOG)).unwrap();
        node.keeper.0.rotate_logs(&mut quiet).await;
        quiet.refresh(|_| true);
        assert!(quiet.contains("a"));

        touch(&node);
        for _ in 0..2 {
            assert!(node.keeper.0.rotate_logs(&mut quiet).await.is_empty());
        }
        assert_eq!((&*contents(&node)[0], quiet.contains("a")), ("", true));
        node.keeper.0.pods.remove("a");
        node.keeper.0.rotate_logs(&mut quiet).await;
        assert!(!quiet.contains("a"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_is_rotated_while_the_source_of_its_pod_is_away() {
    let node = running(5);
    node.runtime.state().plant("a", &node.keeper.0.snapshots()[0].observed.runs);
    node.keeper.0.pods.remove("a");
    tokio::time::advance(SYNC_PATIENCE).await;
    for (has_synced, expected) in [(false, ["", "1111"]), (true, ["1111", "1111"])] {
        node.keeper.0.has_synced.send_replace(has_synced);
        node.write(LOG, "1111");
        assert!(node.keeper.0.rotate_logs(&mut QuietLogs::new()).await.is_empty());
        assert_eq!(contents(&node), expected);
    }
}

#[tokio::test]
async fn logs_go_only_if_nothing_else_of_their_pod_is_left() {
    let node = running(5);
    let folders = ["default_web_a", "ns_gone_b", "ns_on-disk_c", "ns_running_d", "someone-elses"];
    fs::create_dir(node.path("links")).unwrap();
    for folder in folders {
        node.write(&format!("logs/{folder}/main/0.log"), "line");
        symlink(node.path(&format!("logs/{folder}/main/0.log")), node.path("links").join(folder))
            .unwrap();
    }
    symlink(node.path("logs/ns_running_d/main/1.log"), node.path("links/starting")).unwrap();
    symlink(node.path("elsewhere/0.log"), node.path("links/unrelated")).unwrap();
    node.write("root/pods/c/etc-hosts", "");
    node.runtime.state().plant("d", &[]);

    node.runtime.state().failing = vec!["inventory"];
    node.keeper.0.remove_leftover_logs().await.unwrap_err();
    assert_eq!(node.list("logs"), folders);
    node.runtime.state().failing.clear();
    node.keeper.0.remove_leftover_logs().await.unwrap();
    let kept = ["default_web_a", "ns_on-disk_c", "ns_running_d", "someone-elses"];
    assert_eq!(node.list("logs"), kept);
    assert_eq!(node.list("links"), [&kept[..], &["starting", "unrelated"]].concat());
}
