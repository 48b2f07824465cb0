//! A user without root, a cluster or a container runtime.

use std::{fs, path::Path};

use serde_json::json;

use super::host::Host;
use crate::support::{DEADLINE, kill, wait_for, wait_until};

const NONE: [&str; 0] = [];

async fn await_log(host: &Host, text: &str) {
    wait_until(text, async || host.read("agent.log").contains(text)).await;
}

#[tokio::test]
async fn the_examples_run_follow_an_edit_and_stop() {
    let mut host = Host::unprivileged();
    for example in
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/pods")).unwrap()
    {
        let example = example.unwrap();
        fs::copy(example.path(), host.path("manifests").join(example.file_name())).unwrap();
    }
    host.start(&[]);
    host.await_line("greeter", "Hello from hello-").await;
    host.await_line("load", "load average: ").await;
    assert_eq!(host.await_end("count").await["reason"], "Completed");
    assert_eq!(host.log("count"), ["1", "2", "3", "done"]);
    host.await_status("load", "/ready", true.into()).await;

    let edited = host.read("manifests/hello.yaml").replace("value: Hello", "value: Ahoy");
    host.write("manifests/hello.yaml", &edited);
    host.await_line("greeter", "Ahoy from hello-").await;
    wait_until("the old pod's log is gone", async || {
        host.log("greeter").iter().all(|line| line.starts_with("Ahoy"))
    })
    .await;

    let early = host.podwright(&["stop"]);
    assert!(
        !early.status.success() && String::from_utf8_lossy(&early.stderr).contains("end it first")
    );
    assert_eq!(host.end_agent("INT").await, Some(0));
    let advice =
        format!("still running. To end them:\n  {} stop\n", host.path("podwright").display());
    assert!(host.read("agent.log").contains(&advice));
    assert_ne!(host.processes(), NONE);

    let stop = host.podwright(&["stop"]);
    assert_eq!(String::from_utf8_lossy(&stop.stdout).matches("stopped default/").count(), 2);
    assert!(stop.status.success());
    assert_eq!(host.log("greeter").last().unwrap(), "Goodbye");
    wait_until("no process is left", async || host.processes().is_empty()).await;

    host.start(&[]);
    let is_greeter = |command: &String| command.contains("$GREETING");
    wait_until("the next agent starts them again", async || {
        host.processes().iter().any(is_greeter)
    })
    .await;
}

#[tokio::test]
async fn a_killed_agent_loses_no_line_and_no_exit_code() {
    let mut host = Host::unprivileged();
    let script =
        |code| format!("echo 0; until [ -e go ]; do sleep 0.1; done; seq 20000; exit {code}");
    let init = [host.script("passes", &script(0))];
    host.add_pod(
        "a",
        json!({"initContainers": init, "containers": [host.script("next", "echo next")]}),
    );
    host.add_pod("b", json!({"containers": [host.script("fails", &script(7))]}));
    let stays =
        "echo up; until [ -e again ]; do sleep 0.1; done; echo still $AGENTS_OWN.; exec sleep 600";
    host.add_pod("c", json!({"containers": [host.script("stays", stays)]}));
    host.start(&["--hostname-override=edge"]);
    for (container, line) in [("passes", "0"), ("fails", "0"), ("stays", "up")] {
        host.await_line(container, line).await;
    }

    host.end_agent("KILL").await;
    host.write("go", "");
    for (container, code) in [("passes", 0), ("fails", 7)] {
        assert_eq!(host.await_end(container).await["code"], code);
    }

    host.start(&["--hostname-override=edge"]);
    host.await_line("next", "next").await;
    let lines: Vec<_> = (0..=20_000).map(|line| line.to_string()).collect();
    assert!(host.log("passes") == lines && host.log("fails") == lines);
    host.await_status("fails", "/state/terminated/exitCode", 7.into()).await;
    assert!(
        String::from_utf8_lossy(&host.podwright(&["logs", "b-edge"]).stdout).lines().eq(&lines)
    );
    host.write("again", "");
    host.await_line("stays", "still").await;
    assert_eq!(host.log("stays"), ["up", "still ."]);
    fs::remove_file(host.path("manifests/c.json")).unwrap();
    let is_sleep = |command: &String| command.starts_with("sleep 600");
    wait_until("the adopted pod is stopped", async || !host.processes().iter().any(is_sleep)).await;
}

#[tokio::test]
async fn no_descendant_outlives_its_container() {
    let mut host = Host::unprivileged();
    let script = |name: &str, seconds: u32| {
        let daemon = format!("(trap '' TERM; setsid sleep {seconds} >/dev/null 2>&1 &)");
        let wait = format!("until [ -e {name} ]; do sleep 0.1; done");
        host.script(name, &format!("{daemon}; sleep {seconds} & echo supervisor $PPID; {wait}"))
    };
    let containers = [script("exits", 601), script("orphaned", 602), script("stopped", 603)];
    host.add_pod("daemons", json!({"containers": containers}));
    host.start(&[]);
    let count =
        |host: &Host, command| host.processes().iter().filter(|it| it.starts_with(command)).count();
    wait_until("all daemons run", async || count(&host, "sleep 60") == 6).await;

    host.write("exits", "");
    assert_eq!(host.await_end("exits").await["code"], 0);
    assert_eq!(count(&host, "sleep 601"), 0);

    kill("KILL", &host.await_line("orphaned", "supervisor ").await["supervisor ".len()..]);
    assert_eq!(host.await_end("orphaned").await["reason"], "ContainerStatusUnknown");
    assert_eq!((count(&host, "sleep 602"), count(&host, "sleep 603")), (0, 2));

    host.end_agent("TERM").await;
    assert!(host.podwright(&["stop"]).status.success());
    assert_eq!(count(&host, "sleep 603"), 0);
}

#[tokio::test]
async fn what_cannot_be_honoured_is_named_and_holds_up_no_other_pod() {
    let mut host = Host::unprivileged();
    host.add_pod("image", json!({"containers": [{"name": "main", "image": "nginx"}]}));
    let mut mounts = host.script("refused", "echo ran");
    mounts["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    host.add_pod(
        "mounts",
        json!({"containers": [mounts], "volumes": [{"name": "data", "emptyDir": {}}]}),
    );
    let as_root = host.script("refused", "echo ran");
    host.add_pod("root", json!({"containers": [as_root], "securityContext": {"runAsUser": 0}}));
    let mut fine = host.script("fine", "grep NoNewPrivs /proc/self/status");
    fine["securityContext"] = json!({"allowPrivilegeEscalation": false, "runAsNonRoot": true});
    host.add_pod("fine", json!({"containers": [fine]}));
    host.start(&[]);
    for field in [
        "containers[0].command",
        "containers[0].volumeMounts[0].mountPath",
        "securityContext.runAsUser",
    ] {
        await_log(&host, &format!("Unsupported: spec.{field}: ")).await;
    }
    host.await_line("fine", "NoNewPrivs:\t1").await;
    assert_eq!(host.log("refused"), NONE);
}

#[tokio::test]
async fn log_shippers_find_a_containers_id_in_its_link_however_long_the_pods_name() {
    let mut host = Host::unprivileged();
    host.add_pod(&"n".repeat(240), json!({"containers": [host.script("main", "echo ran")]}));
    host.start(&["--hostname-override=edge"]);
    host.await_line("main", "ran").await;
    let links = host.path(".local/state/podwright/logs/containers");
    let link = wait_for("a link", async || fs::read_dir(&links).ok()?.next()?.ok()).await;
    let name = link.file_name().into_string().unwrap();
    let id = name.split_once("n_default_main-").unwrap().1.strip_suffix(".log").unwrap();
    assert!(id.len() == 64 && id.bytes().all(|it| it.is_ascii_hexdigit()), "{name}");
    host.await_status("main", "/containerID", format!("process://{id}").into()).await;
}

#[tokio::test]
async fn a_probe_reaches_a_pod_at_the_nodes_address() {
    let mut host = Host::unprivileged();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut server = host.script("server", "exec sleep 600");
    server["readinessProbe"] =
        json!({"tcpSocket": {"port": listener.local_addr().unwrap().port()}});
    host.add_pod("server", json!({"containers": [server]}));
    host.start(&["--node-ip", "127.0.0.1"]);
    tokio::time::timeout(DEADLINE, listener.accept()).await.expect("a probe").unwrap();
}

#[tokio::test]
async fn stop_runs_hooks_ends_sidecars_last_and_names_a_newer_record() {
    let mut host = Host::unprivileged();
    let container = |name: &str, delay: &str| {
        let trap = format!("trap 'sleep {delay}; echo {name} >>order; exit' TERM");
        host.script(name, &format!("{trap}; echo up; sleep 600 & wait"))
    };
    let (mut sidecar, mut main) = (container("sidecar", "0"), container("main", "0.3"));
    sidecar["restartPolicy"] = "Always".into();
    main["lifecycle"] =
        json!({"preStop": {"exec": {"command": ["sh", "-c", "echo hook >>order"]}}});
    host.add_pod("pod", json!({"initContainers": [sidecar], "containers": [main]}));
    host.start(&[]);
    host.await_line("sidecar", "up").await;
    host.await_line("main", "up").await;
    host.end_agent("TERM").await;
    let newer = ".local/state/podwright/processes/other/00000000000000aa";
    fs::create_dir_all(host.path(newer)).unwrap();
    host.write(&format!("{newer}/sandbox.json"), r#"{"version": 2}"#);

    let stop = host.podwright(&["stop"]);
    assert_eq!(host.read("order"), "hook\nmain\nsidecar\n");
    let errors = String::from_utf8_lossy(&stop.stderr);
    assert!(errors.contains("sandbox.json: it has format version 2"), "{errors}");
    assert_eq!(stop.status.code(), Some(1));
}

#[tokio::test]
async fn the_root_folder_of_another_runtime_is_left_alone() {
    for folders in [&["pods/uid/volumes"][..], &["pods/uid/containers", "processes"]] {
        let mut host = Host::root();
        folders.iter().for_each(|it| fs::create_dir_all(host.path("root").join(it)).unwrap());
        host.start(&["--root-dir", "root"]);
        assert_eq!(host.await_agent().await, Some(1));
        assert!(host.read("agent.log").contains("holds the pods of a container runtime"));
        assert!(host.path("root").join(folders[0]).exists());
    }
}
