//! The pods API and the pods socket, beside whichever node the lab has.

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use podwright_grpc::{Client, Method};
use serde_json::{Value, json};
use tokio::{process::Command, time::timeout};

use super::Observer;
use crate::support::{
    DEADLINE, Lab, Namespace, PAUSE, PODWRIGHT, container_id, lines, output_of, stdout_of,
    wait_within,
};

/// Each message has one field, as prost's wrappers of these types do.
const GET_POD: Method<String, Vec<u8>> = Method::new("/v1alpha1.Pods/GetPod");
const PYTHON_CLIENT: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/python/pods_client.py");

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_pods_api_has_the_api_servers_bytes_and_leaves_a_served_socket_alone() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("pods-api").await;
    let parts: Value = serde_saphyr::from_str(include_str!("everything.yaml")).unwrap();
    let spec =
        json!({"unschedulable": true, "taints": [{"key": "made-up", "effect": "NoSchedule"}]});
    let node =
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "pods-api"}, "spec": spec});
    namespace.apply(&node.to_string()).await;
    namespace.apply(&parts["pod"].to_string()).await;
    // We serve no managedFields, and once they are cleared the API server keeps none.
    let patch = ["patch", "pod/everything", "-p"];
    let clear = r#"{"metadata": {"managedFields": [{}]}}"#;
    namespace.kubectl(&[&patch[..], &[clear, "--type=merge"]].concat()).await;
    let path = format!("/api/v1/namespaces/{}/pods/everything", namespace.name());
    for subresource in ["ephemeralcontainers", "status"] {
        let request = http::Request::patch(format!("{path}/{subresource}?fieldValidation=Strict"))
            .header("content-type", "application/merge-patch+json")
            .body(parts[subresource].to_string().into_bytes());
        lab.client().request_text(request.unwrap()).await.unwrap();
    }
    let uid = namespace.wait_for_pod("everything", |_| true).await.uid().unwrap();

    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("pods-api.sock");
    let flag = format!("--pods-api-socket={}", socket.display());
    let _observer = Observer::start(&lab, &["--node=pods-api", &flag]).await;
    let late = Observer::start(&lab, &["--node=other", &flag]).await;
    late.wait_for_log("leaving the pods API").await;

    let (client, mut last) = (Client::new(socket), Default::default());
    // A controller may change the pod between the two reads.
    let agreed = wait_within(DEADLINE, async || {
        let request = http::Request::get(&path)
            .header("accept", "application/vnd.kubernetes.protobuf")
            .body(kube::client::Body::empty());
        let theirs = lab.client().send(request.unwrap()).await.unwrap().into_body();
        let theirs = theirs.collect_bytes().await.unwrap();
        // The envelope: the kind, the pod after two bytes of length, and two empty strings.
        let theirs = theirs.strip_prefix(b"k8s\0\n\t\n\x02v1\x12\x03Pod\x12").unwrap();
        let theirs = theirs[2..].strip_suffix(b"\x1a\0\x22\0").unwrap();
        let ours = client.call(GET_POD, &uid, DEADLINE).await.unwrap();
        last = (ours.escape_ascii().to_string(), theirs.escape_ascii().to_string());
        (ours == theirs).then_some(())
    })
    .await;
    lab.kubectl(&["delete", "node/pods-api"]).await;
    assert!(agreed.is_some(), "ours:\n{}\ntheirs:\n{}", last.0, last.1);
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_command_curl_and_python_find_a_real_container() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("pods-socket").await;
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("pods.sock").display().to_string();
    let _observer = Observer::start(&lab, &["--pods-socket", &socket]).await;
    assert_eq!(fs::metadata(&socket).unwrap().permissions().mode() & 0o777, 0o600);
    let mut watch = Command::new(PYTHON_CLIENT);
    let mut watcher = watch.arg(&socket).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = lines(&mut watcher.stdout);
    let mut prints = async |end: &str| {
        let read = async { while !lines.next_line().await.unwrap().unwrap().contains(end) {} };
        timeout(DEADLINE, read).await.unwrap_or_else(|_| panic!("Python has not printed {end}"));
    };

    let name = format!("{}/web", namespace.name());
    namespace.kubectl(&["run", "web", "--image", PAUSE]).await;
    prints(&format!(" {name} Running")).await;
    let pod = namespace.wait_for_ready("web").await;
    let (uid, status) = (pod.uid().unwrap(), json!(pod.status));
    let (id, pid, cgroup) = first_container(&pod);
    let log = format!("/var/log/pods/{}_web_{uid}/web/0.log", namespace.name());
    let lookup = async |args: &[&str]| {
        output_of(Command::new(PODWRIGHT).args(["lookup", "--socket", &socket]).args(args), b"")
            .await
    };
    for (flag, value, container) in [
        ("--pid", &*pid, json!("web")),
        ("--cgroup", &cgroup, json!("web")),
        ("--container", &id[..12], json!("web")),
        ("--log", &log, json!("web")),
        ("--ip", status["podIP"].as_str().unwrap(), Value::Null),
    ] {
        let output = lookup(&[flag, value, "-ojson"]).await;
        let found: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let expected = [json!(namespace.name()), json!("web"), json!(uid), container];
        let keys = ["namespace", "name", "uid", "container"];
        assert_eq!(keys.map(|key| found.get(key)), expected.each_ref().map(Some), "{output:?}");
    }
    let page = lookup(&["--pid", &pid, "--with=nodeLabels"]).await.stdout;
    assert!(String::from_utf8(page).unwrap().contains("kubernetes.io/os=linux\n"));
    let none = lookup(&["--pid", &std::process::id().to_string()]).await;
    assert_eq!((none.status.code(), &none.stdout[..]), (Some(1), &b""[..]));

    let mut python = Command::new(PYTHON_CLIENT);
    let found = stdout_of(python.args([&socket, &format!("pid={pid}")]), b"").await;
    assert_eq!(found, format!("{name} web\n"));

    namespace.kubectl(&["delete", "pod/web", "--now"]).await;
    prints(&format!("REMOVE {name} ")).await;
    let mut curl = Command::new("curl");
    curl.args(["-sfG", "--unix-socket", &socket, "http://localhost/v1/lookup", "--data-urlencode"]);
    let late: Value =
        serde_json::from_str(&stdout_of(curl.arg(format!("log={log}")), b"").await).unwrap();
    assert_eq!((&late["uid"], &late["removed"]), (&json!(uid), &json!("deleted")));
}

/// For a namespace in which the pod `web` runs, on a node with `deploy/pods-socket`.
pub(super) async fn the_daemon_set_finds_a_process(namespace: &Namespace) {
    let (_, pid, _) = first_container(&namespace.wait_for_ready("web").await);
    let mut lookup = Command::new(PODWRIGHT);
    lookup.args(["lookup", "--socket=/run/podwright/pods.sock", "--with=namespaceLabels"]);
    let page = stdout_of(lookup.args(["--pid", &pid]), b"").await;
    let label = format!("kubernetes.io/metadata.name={}\n", namespace.name());
    assert!(page.contains("Container:            main\n") && page.contains(&label), "{page}");
}

/// Its ID, a PID and its cgroup.
fn first_container(pod: &Pod) -> (String, String, String) {
    let id = &container_id(pod);
    let found = fs::read_dir("/proc").expect("/proc").flatten().find_map(|process| {
        let cgroups = fs::read_to_string(process.path().join("cgroup")).ok()?;
        let cgroup = cgroups.lines().find(|line| line.contains(id))?.splitn(3, ':').last()?;
        Some((id.into(), process.file_name().into_string().ok()?, cgroup.into()))
    });
    found.expect("the container has a process")
}
