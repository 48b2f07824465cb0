//! A user without root.

use std::fs;

use serde_json::json;

use super::named;
use crate::{
    process::Host,
    support::{Lab, sh, wait_for, wait_until},
};

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_readmes_image_runs_outlives_its_agent_and_stops() {
    let lab = Lab::shared().await;
    lab.script(&["image", "library/busybox:1.37"]).await;
    let mut host = Host::unprivileged().with_built_in_runtime();
    fs::create_dir_all(host.path("mirrors/docker.io")).unwrap();
    host.write("mirrors/docker.io/hosts.toml", "server = 'http://127.0.0.1:5000'");
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/images/web.yaml");
    fs::copy(example, host.path("manifests/web.yaml")).unwrap();
    let flags = ["--registry-config-dir", "mirrors"];
    host.start(&flags);
    let page = async || {
        let page = sh("curl -s http://localhost:8088 || true").await;
        page.starts_with("Hello from web-").then_some(page)
    };
    let first = wait_for("the page is served", page).await;

    // The next agent has the same namespaces, or else it would replace the pod.
    host.end_agent("KILL").await;
    let other = named("other", "id; ls /home; echo done");
    host.add_pod("other", json!({"containers": [other]}));
    let mut stranger = named("stranger", "id");
    stranger["securityContext"] = json!({"runAsUser": 1000});
    host.add_pod("stranger", json!({"containers": [stranger]}));
    for (name, field) in [("pid", "hostPID"), ("ipc", "hostIPC")] {
        host.add_pod(name, json!({field: true, "containers": [named(name, "id")]}));
    }
    host.start(&flags);
    host.await_line("other", "done").await;
    host.await_line("other", "uid=0(root) gid=0(root)").await;
    host.await_line("other", "ls: /home: No such file").await;
    host.await_status("stranger", "/state/waiting/reason", "CreateContainerError".into()).await;
    assert!(host.read("agent.log").contains("cannot run as 1000:1000 without root; install"));
    for field in ["hostPID", "hostIPC"] {
        let refusal = format!("spec.{field}: it needs an agent with root");
        wait_until(&refusal, async || host.read("agent.log").contains(&refusal)).await;
    }
    host.await_status("server", "/ready", true.into()).await;
    assert_eq!(page().await, Some(first));

    let images = String::from_utf8(host.podwright(&["images"]).stdout).unwrap();
    assert!(images.contains("docker.io/library/busybox:1.37"), "{images}");
    host.end_agent("INT").await;
    assert!(host.read("agent.log").contains("Pods are still running"));
    let stop = host.podwright(&["stop"]);
    assert!(String::from_utf8_lossy(&stop.stdout).contains("stopped default/web-"), "{stop:?}");
    assert_eq!(page().await, None);

    host.start(&flags);
    let has_two_lines = async || page().await.is_some_and(|page| page.lines().count() == 2);
    wait_until("the pod starts again, with its volume", has_two_lines).await;
}
