//! What dies or fails around the runtime.

use std::{fs, os::unix::fs::symlink, sync::Arc, time::Duration};

use pod_manager::runtime::{Runtime, RuntimeError, contract::Contract};
use runtime_oci::{Config, OciRuntime};
use serde_json::json;

use super::{Node, lab_without_node, named};
use crate::support::{BUSYBOX, Lab, PODWRIGHT, install, kill, mount_tmpfs, sh, wait_until};

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_built_in_runtime_keeps_the_contract() {
    let (_lab, folder) = (Lab::shared().await, tempfile::tempdir().unwrap());
    let mut config = Config::new(folder.path().join("long".repeat(30)));
    (config.helper, config.linux.cgroup_root) = (PODWRIGHT.into(), Node::cgroup_root("contract"));
    let pods = config.pods_dir();
    let connect = move || Arc::new(OciRuntime::open(config.clone()).unwrap()) as _;
    assert_eq!(Contract::new(connect, BUSYBOX, folder.path()).run().await, []);
    assert_eq!(fs::read_dir(pods).unwrap().count(), 0);
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn output_and_exit_codes_outlive_the_agent_and_a_dead_supervisor_leaves_nothing() {
    let (_lab, mut node) = (lab_without_node().await, Node::new("outlive", 1));
    let mut job = named("job", "echo up; until [ -e /go ]; do sleep 0.1; done; seq 20000; exit 7");
    job["resources"] = json!({"limits": {"memory": "64Mi"}});
    node.host.add_pod("job", json!({"containers": [job]}));
    let daemon = named("orphan", "setsid env -i sleep 987654 & echo up; sleep 987654");
    node.host.add_pod("orphan", json!({"hostPID": true, "containers": [daemon]}));
    node.start(&[]);
    node.host.await_line("job", "up").await;
    node.host.await_line("orphan", "up").await;
    let sandboxes = [node.sandbox_of("job").await, node.sandbox_of("orphan").await];
    let first = async |name| node.record(name, "state.json").await["process"]["pid"].to_string();
    let (job, orphan) = (first("job").await, first("orphan").await);

    node.host.end_agent("KILL").await;
    fs::write(format!("/proc/{job}/root/go"), "").unwrap();
    kill("KILL", sh(&format!("ps -o ppid= {orphan}")).await.trim());
    node.host.await_line("job", "20000").await;
    assert_eq!(node.host.log("job").len(), 20_001);
    node.start(&[]);
    node.host.await_status("job", "/state/terminated/exitCode", 7.into()).await;
    let lost = "ContainerStatusUnknown".into();
    node.host.await_status("orphan", "/state/terminated/reason", lost).await;
    assert_eq!(sh("pgrep -xf 'sleep 987654' || true").await, "");
    node.empty(&sandboxes).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn stop_leaves_only_records_from_which_the_next_agent_goes_on() {
    let (_lab, mut node) = (lab_without_node().await, Node::new("stop", 7));
    let idle = named("idle", "echo up; sleep 999");
    let spec = json!({"restartPolicy": "Always", "terminationGracePeriodSeconds": 0, "containers": [idle]});
    node.host.add_pod("idle", spec);
    node.start(&[]);
    node.host.await_line("idle", "up").await;
    let sandboxes = [node.sandbox_of("idle").await];
    node.host.end_agent("TERM").await;

    let stop = node.host.podwright(&["stop", "--root-dir", "root"]);
    assert!(stop.status.success(), "{stop:?}");
    let records = Vec::from_iter(node.entries().iter().map(|it| it.display().to_string()));
    assert_eq!(node.holdings(&sandboxes).await, records);
    node.start(&[]);
    node.host.await_status("idle", "/restartCount", 1.into()).await;
    node.host.await_status("idle", "/ready", true.into()).await;
    node.empty(&sandboxes).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn an_add_that_outlives_its_agent_is_undone_by_a_del_that_fails_at_first() {
    let (_lab, mut node) = (lab_without_node().await, Node::new("retry", 2));
    let (bin, real) = (node.host.path("bin"), sh("ls -d /usr/lib/cni /opt/cni/bin ${LAB_TOOLS:-/var/tmp/lab-tools}/debian/usr/lib/cni 2>/dev/null | head -n 1").await);
    fs::create_dir(&bin).unwrap();
    for name in ["host-local", "bandwidth"] {
        symlink(format!("{}/{name}", real.trim()), bin.join(name)).unwrap();
    }
    let bridge = format!(
        "#!/bin/sh\ncd ${{0%/*}}; echo $CNI_COMMAND $CNI_CONTAINERID >>calls\n\
         if [ $CNI_COMMAND = ADD ]; then until [ -e go ]; do sleep 0.05; done\n\
         elif [ ! -e failed ]; then touch failed; exit 1; fi\nexec {}/bridge",
        real.trim()
    );
    install(&bin.join("bridge"), &bridge).await;
    node.host.add_pod("late", json!({"containers": [named("late", "true")]}));
    node.start(&["--cni-bin-dir", "bin"]);
    wait_until("ADD begins", async || node.host.read("bin/calls").ends_with('\n')).await;
    let sandbox = node.host.read("bin/calls").trim().replace("ADD ", "");

    node.host.kill_agent_alone().await;
    fs::remove_file(node.host.path("manifests/late.json")).unwrap();
    node.start(&["--cni-bin-dir", "bin"]);
    // The next agent has the plugins' log open while it waits for its turn.
    let is_waiting =
        "ls -l /proc/$(pgrep -nf 'cni-bin-dir bi[n]')/fd | grep -c network.log || true";
    wait_until("DEL is due", async || sh(is_waiting).await.trim() == "1").await;
    node.host.write("bin/go", "");
    node.empty(std::slice::from_ref(&sandbox)).await;
    assert!(node.host.path("ipam/retry/last_reserved_ip.0").exists(), "ADD gave no address");
    let calls = node.host.read("bin/calls").replace(&format!(" {sandbox}\n"), " ");
    assert_eq!(calls, "ADD DEL DEL ");
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_full_disk_stops_no_container_and_leaks_nothing() {
    let (_lab, mut node) = (lab_without_node().await, Node::new("full", 3));
    let pods = node.host.path("root/oci/pods");
    fs::create_dir_all(&pods).unwrap();
    let _disk = mount_tmpfs(pods.to_str().unwrap(), "1m").await;
    let idle = |name| json!({"terminationGracePeriodSeconds": 0, "containers": [named(name, "echo up; sleep 999")]});
    node.host.add_pod("old", idle("old"));
    node.start(&[]);
    node.host.await_line("old", "up").await;
    let sandboxes = [node.sandbox_of("old").await];
    let others = || sh("ls /run/podwright-oci /run/netns | sort");
    let before = others().await;

    // Each page more lets a start get one step further.
    let filler = pods.join("filler");
    assert!(fs::write(&filler, vec![0; 1 << 20]).is_err());
    let full = fs::metadata(&filler).unwrap().len();
    let failures = |node: &Node| node.host.read("agent.log").matches("No space left").count();
    for pages in 0..9 {
        let (name, before) = (format!("new-{pages}"), failures(&node));
        node.host.add_pod(&name, idle("new"));
        let has_tried = async || failures(&node) > before || !node.host.log("new").is_empty();
        wait_until("the start fails or works", has_tried).await;
        fs::File::options()
            .write(true)
            .open(&filler)
            .unwrap()
            .set_len(full - (pages + 1) * 4096)
            .unwrap();
    }
    assert!(failures(&node) > 0);
    node.host.await_status("old", "/ready", true.into()).await;
    // Pods must be able to end, or else none could be evicted to make room.
    assert!(fs::write(pods.join("rest"), vec![0; 1 << 20]).is_err());
    let first = node.record("old", "state.json").await["process"]["pid"].to_string();
    kill("KILL", &first);
    node.host.await_status("old", "/state/terminated/exitCode", 137.into()).await;
    node.empty(&sandboxes).await;
    let after = others().await;
    assert!(after.lines().all(|name| before.contains(name)), "{after}");
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_hanging_command_does_not_fill_a_container_that_reaps_nothing_with_zombies() {
    let (_lab, mut node) = (lab_without_node().await, Node::new("zombies", 6));
    let spec = json!({"terminationGracePeriodSeconds": 0, "containers": [named("lazy", "echo up; exec sleep 999")]});
    node.host.add_pod("lazy", spec);
    node.start(&[]);
    node.host.await_line("lazy", "up").await;
    let first = node.record("lazy", "state.json").await["process"]["pid"].to_string();
    let bundle = node.record("lazy", "container.json").await["bundle"].take();
    let id = bundle.as_str().unwrap().rsplit('/').next().unwrap();
    let runtime = OciRuntime::inspect(Config::new(node.host.path("root/oci"))).unwrap();
    let hangs = ["sh", "-c", "sleep 777 & echo >>/tries; wait"].map(String::from);
    let tries = || fs::read(format!("/proc/{first}/root/tries")).map_or(0, |it| it.len());
    let zombies = async || sh(&format!("ps -o stat= --ppid {first} | grep -c Z || true")).await;

    for count in 1..=17 {
        tokio::select! {
            ended = runtime.exec(id, &hangs, None) => panic!("{ended:?}"),
            () = wait_until("it hangs", async || tries() == count) => {}
        }
        wait_until("it is killed", async || zombies().await == format!("{}\n", count.min(16)))
            .await;
    }
    // Another command still runs, and by its end the supervisor has seen the last hang-up.
    assert_eq!(runtime.exec(id, &["true".into()], None).await.unwrap().exit_code, 0);
    let late = runtime.exec(id, &hangs, Some(Duration::from_millis(500))).await;
    assert!(matches!(late, Err(RuntimeError::TimedOut(_))), "{late:?}");
    assert_eq!((tries(), zombies().await.trim()), (17, "16"));
    node.empty(&[]).await;
}
