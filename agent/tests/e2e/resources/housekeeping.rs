//! Log rotation and garbage collection, with limits that are reached at once.

use std::{fs, os::unix::fs::symlink, path::Path, process::Stdio};

use serde_json::{Value, json};
use tokio::{process::Command, time::timeout};

use super::{Tuned, create, node_status, wait_for_event};
use crate::support::{BUSYBOX, DEADLINE, Lab, NODE, PAUSE, ctr, lines, stdout_of, wait_until};

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.map(|it| it.file_name().into_string().unwrap()));
    names.sort_unstable();
    names
}

/// kubernetes/kubernetes#115701.
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_follower_loses_and_repeats_no_line_while_the_node_rotates_its_log() {
    let lab = Lab::exclusive().await;
    let settings =
        "containerLogMaxSize: 4Ki\ncontainerLogMaxFiles: 3\ncontainerLogMonitorInterval: 2s";
    let _tuned = Tuned::start(&lab, settings).await;
    let namespace = lab.namespace("rotation").await;
    let script = "echo begin; until [ -e /scratch/go ]; do sleep 0.1; done; i=0; \
                  until [ -e /scratch/stop ]; do echo $((i+=1)); usleep 2000; done; echo end; exit";
    create(&namespace, "app", script, json!({}), json!({"restartPolicy": "Never"})).await;
    let uid = namespace.wait_for_ready("app").await.metadata.uid.unwrap();
    let logs = Path::new("/var/log/pods").join(format!("{}_app_{uid}/main", namespace.name()));
    let scratch = format!("/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~empty-dir/scratch");
    let signal = |name| fs::write(Path::new(&scratch).join(name), "").unwrap();

    let mut kubectl = namespace.kubectl_command(&["logs", "-f", "app"]);
    let mut kubectl = kubectl.stdout(Stdio::piped()).spawn().unwrap();
    let mut output = lines(&mut kubectl.stdout);
    let mut next_line = async || timeout(DEADLINE, output.next_line()).await.unwrap().unwrap();
    assert_eq!(next_line().await.as_deref(), Some("begin"));
    signal("go");
    let mut rotated = std::collections::BTreeSet::new();
    wait_until("the log has been rotated four times", async || {
        rotated.extend(
            names_in(&logs).iter().filter_map(|name| name.split('.').nth(2)).map(String::from),
        );
        rotated.len() >= 4
    })
    .await;
    signal("stop");
    let mut count = 0;
    while let Some(line) = next_line().await.filter(|line| line != "end") {
        count += 1;
        assert_eq!(line, count.to_string());
    }
    assert_eq!(next_line().await, None);
    assert!(kubectl.wait().await.unwrap().success());

    let shape = |name: &String| name.replace(|c: char| c.is_ascii_digit(), "0");
    let expected = ["0.log", "0.log.00000000-000000.gz", "0.log.00000000-000000"];
    wait_until("three files are left", async || names_in(&logs).iter().map(shape).eq(expected))
        .await;
    let mut zcat = Command::new("zcat");
    let kept = stdout_of(
        zcat.arg("-f").args(names_in(&logs)[1..].iter()).arg("0.log").current_dir(&logs),
        b"",
    )
    .await;
    let kept = Vec::from_iter(
        kept.lines().filter_map(|line| line.rsplit(' ').next()?.parse::<u32>().ok()),
    );
    assert!(kept[0] > 1 && kept.iter().copied().eq(kept[0]..=count), "{kept:?} of {count}");
}

/// The tags that containerd has.
async fn tags() -> Vec<String> {
    let all = ctr(&["images", "ls", "-q"]).await;
    all.lines().filter(|name| !name.contains("sha256:")).map(String::from).collect()
}

async fn is_listed(lab: &Lab, tag: &str) -> bool {
    let status = node_status(lab).await;
    let has_tag = |image: &Value| image["names"].as_array().unwrap().contains(&tag.into());
    status["images"].as_array().is_some_and(|images| images.iter().any(has_tag))
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn only_what_nothing_needs_is_collected() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("collection").await;
    let others = tags().await;
    let [unused, finished, awaited] = ["unused", "finished", "awaited"]
        .map(|name| (name, format!("127.0.0.1:5000/{}-{name}:1", namespace.name())));
    for (name, image) in [&unused, &finished, &awaited] {
        lab.script(&["image", image.trim_start_matches("127.0.0.1:5000/")]).await;
        let containers = json!([{"name": "main", "image": image, "command": ["true"]}]);
        let spec = json!({"restartPolicy": "Never", "containers": containers});
        create(&namespace, name, "", json!({}), spec).await;
    }
    for (name, image) in [&unused, &finished, &awaited] {
        namespace.wait_for_phase(name, "Succeeded").await;
        wait_until("the Node lists the image", async || is_listed(&lab, image).await).await;
    }
    namespace.kubectl(&["delete", "pod", unused.0, awaited.0]).await;
    // It never gets past its init container. It also keeps the images of other tests on the node.
    let named = others.iter().filter(|tag| *tag != PAUSE).chain([&awaited.1]).enumerate();
    let containers =
        Vec::from_iter(named.map(|(n, tag)| json!({"name": format!("c{n}"), "image": tag})));
    let init = json!([{"name": "wait", "image": BUSYBOX, "command": ["sleep", "999"]}]);
    let spec = json!({"initContainers": init, "containers": containers});
    create(&namespace, "waiting", "", json!({}), spec).await;
    wait_until("the deleted pods' containers are gone", async || {
        let all = ctr(&["containers", "ls"]).await;
        let logs = names_in("/var/log/pods".as_ref());
        !all.contains(&unused.1)
            && !logs.iter().any(|it| it.contains("_unused_") || it.contains("_awaited_"))
    })
    .await;
    let (folder, link) =
        (Path::new("/var/log/pods/reset_gone_1234"), Path::new("/var/log/containers/gone.log"));
    fs::create_dir_all(folder.join("main")).unwrap();
    fs::write(folder.join("main/0.log"), "").unwrap();
    symlink(folder.join("main/0.log"), link).unwrap();

    // Any disk is fuller than this, so nothing has to be filled.
    let _tuned =
        Tuned::start(&lab, "imageGCHighThresholdPercent: 1\nimageGCLowThresholdPercent: 0").await;
    wait_for_event(&lab, NODE, "FreeDiskSpaceFailed", "bytes eligible to free").await;
    wait_until("the Node no longer lists the image", async || !is_listed(&lab, &unused.1).await)
        .await;
    let left = tags().await;
    assert!(!left.contains(&unused.1), "{left:?}");
    for kept in others.iter().chain([&finished.1, &awaited.1, &PAUSE.into()]) {
        assert!(left.contains(kept), "{kept} is not in {left:?}");
    }
    assert!(!folder.exists() && !link.is_symlink());
    namespace.kubectl(&["logs", finished.0]).await;
}
