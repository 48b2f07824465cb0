//! `podwright watch`, as a user runs it.

use std::{fs, path::Path, process::Stdio};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, BufReader, Lines},
    process::{Child, Command},
    time::timeout,
};

use super::Pods;
use crate::support::{DEADLINE, Lab, NODE, PODWRIGHT, lines, output_of};

fn watch(args: &[&str]) -> Command {
    let mut command = Command::new(PODWRIGHT);
    command
        .arg("watch")
        .args(args)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    command
}

pub(super) fn start(args: &[&str]) -> Child {
    watch(args).spawn().expect("podwright starts")
}

pub(super) async fn next(lines: &mut Lines<BufReader<impl AsyncRead + Unpin>>) -> String {
    timeout(DEADLINE, lines.next_line())
        .await
        .expect("a line in time")
        .expect("text")
        .expect("one more line")
}

#[tokio::test]
async fn manifests_are_watched_without_a_cluster() {
    let folder = tempfile::tempdir().unwrap();
    let (path, file) = (folder.path().to_str().unwrap(), folder.path().join("web.yaml"));
    let spec = "spec: {containers: [{name: app, image: web}]}";
    fs::write(&file, format!("apiVersion: v1\nkind: Pod\nmetadata: {{name: web}}\n{spec}"))
        .unwrap();
    let mut child = start(&["--pod-manifest-path", path, "--node", "n", "-o", "json"]);
    let mut stdout = lines(&mut child.stdout);
    let mut expect = async |op: &str| {
        let message: Value = serde_json::from_str(&next(&mut stdout).await).unwrap();
        let name = &message["pods"][0]["metadata"]["name"];
        assert_eq!(json!([message["op"], message["source"], name]), json!([op, "file", "web-n"]));
    };
    expect("ADD").await;
    fs::remove_file(file).unwrap();
    expect("REMOVE").await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn json_is_a_line_a_message_and_a_closed_pipe_ends_it_quietly() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("watch").await;
    let mut child = start(&["--node", namespace.name(), "-o", "json", "--log-level", "warn"]);
    let mut stdout = lines(&mut child.stdout);
    assert_eq!(next(&mut stdout).await, r#"{"op":"ADD","source":"api","pods":[]}"#);

    let pods = Pods::new(lab.client(), namespace.name(), namespace.name());
    pods.create("a").await;
    let uid = pods.api.get("a").await.unwrap().metadata.uid.unwrap();
    pods.delete("a", 0).await;
    for (op, key, detail) in [
        ("ADD", "changes", Value::Null),
        ("UPDATE", "changes", json!(["deletion"])),
        ("REMOVE", "reasons", json!("deleted")),
    ] {
        let message: Value = serde_json::from_str(&next(&mut stdout).await).unwrap();
        assert_eq!((&message["op"], &message[key][&uid]), (&json!(op), &detail));
        assert_eq!(message["pods"][0]["metadata"]["name"], "a");
    }

    drop(stdout);
    let output = timeout(DEADLINE, child.wait_with_output()).await.unwrap().unwrap();
    assert_eq!(
        (output.status.code(), String::from_utf8_lossy(&output.stderr)),
        (Some(0), "".into())
    );
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn json_has_the_servers_pod_and_compact_has_its_view() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("watch").await;
    let pods = Pods::new(lab.client(), namespace.name(), namespace.name());
    pods.create("a").await;
    let [mut whole, mut compact] =
        ["json", "compact"].map(|format| start(&["--node", namespace.name(), "-o", format]));
    let (mut whole, mut compact) = (lines(&mut whole.stdout), lines(&mut compact.stdout));
    let pod = async |lines: &mut _| next(lines).await.parse::<Value>().unwrap()["pods"][0].take();

    let expected: Value = namespace.kubectl(&["get", "pod/a", "-o", "json"]).await.parse().unwrap();
    assert_eq!(pod(&mut whole).await, expected);
    let view = pod(&mut compact).await;
    assert_eq!(view["uid"], expected["metadata"]["uid"]);
    assert_eq!(view["containers"][0]["image"], expected["spec"]["containers"][0]["image"]);

    // The first change is outside the view.
    namespace.kubectl(&["patch", "pod/a", "-p", r#"{"spec":{"activeDeadlineSeconds":600}}"#]).await;
    pods.label("a", "db").await;
    assert_eq!(pod(&mut whole).await["metadata"]["labels"]["app"], "web");
    assert_eq!(pod(&mut compact).await["labels"]["app"], "db");
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_table_shows_only_what_the_flags_select() {
    let lab = Lab::shared().await;
    let (ours, other) = (lab.namespace("watch").await, lab.namespace("watch").await);
    Pods::new(lab.client(), other.name(), ours.name()).create("in-another-namespace").await;
    let pods = Pods::new(lab.client(), ours.name(), ours.name());
    for name in ["relabelled", "web"] {
        pods.create(name).await;
    }
    pods.label("relabelled", "db").await;

    let by_label = format!("kubernetes.io/metadata.name={}", ours.name());
    for scope in [["-n", ours.name()], ["--namespace-selector", &by_label]] {
        let mut child = start(&["--node", ours.name(), "-l", "app=web", scope[0], scope[1]]);
        let mut stdout = lines(&mut child.stdout);
        assert!(next(&mut stdout).await.starts_with("OP  "));
        let row = next(&mut stdout).await;
        assert_eq!(
            Vec::from_iter(row.split_whitespace()),
            ["ADD", ours.name(), "web", "0/1", "Pending", "0", "<none>"]
        );
        child.kill().await.unwrap();
        assert_eq!(stdout.next_line().await.unwrap(), None);
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_nodes_own_credentials_are_enough_for_its_pods_but_not_for_namespaces() {
    let lab = Lab::shared().await;
    let kubeconfig = format!("--kubeconfig={}", lab.path("node.kubeconfig").display());
    let mut child = start(&["--node", NODE, &kubeconfig, "-o", "json"]);
    assert!(next(&mut lines(&mut child.stdout)).await.starts_with(r#"{"op":"ADD""#));

    let mut child = start(&["--node", NODE, &kubeconfig, "--namespace-selector", "team"]);
    let warning = next(&mut lines(&mut child.stderr)).await;
    assert!(warning.contains(r#"grant the verb "watch" on "namespaces""#), "{warning}");
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn bad_input_gets_one_line_with_the_cause() {
    let _lab = Lab::shared().await;
    for (args, cause) in [
        (&["--node", ""][..], "every unscheduled pod"),
        (&["--node", "a", "-n", "../b"], "not a valid namespace name"),
        (&["--node", "a", "-l", "app in web"], "kubectl -l"),
        (&["--node", "a", "--namespace-selector", "=="], "kubectl -l"),
        (&["--node", "a", "--kubeconfig", "/nonexistent"], "cannot read kubeconfig /nonexistent"),
        (&["--node", "a", "--owners", "--pod-manifest-path", "/none"], "--owners needs a cluster"),
        (&["--node", "a", "--context", "prod"], "to one of: lab"),
    ] {
        let output = output_of(&mut watch(args), b"").await;
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), stderr.lines().count()), (Some(1), 1), "{stderr}");
        assert!(stderr.contains(cause) && output.stdout.is_empty(), "{stderr}");
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn in_a_pod_the_service_account_is_used() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("watch").await;
    let name = namespace.name();
    let create = async |what: &str| {
        lab.kubectl(&Vec::from_iter(["-n", name, "create"].into_iter().chain(what.split(' '))))
            .await
    };
    create("role watcher --verb=list,watch --resource=pods").await;
    create(&format!("rolebinding watcher --role=watcher --serviceaccount={name}:default")).await;
    Pods::new(lab.client(), name, name).create("web").await;

    // The lab has a /run of its own.
    let account = Path::new("/run/secrets/kubernetes.io/serviceaccount");
    fs::create_dir_all(account).unwrap();
    fs::write(account.join("token"), create("token default").await.trim()).unwrap();
    fs::write(account.join("namespace"), name).unwrap();
    fs::copy(lab.path("pki/ca.crt"), account.join("ca.crt")).unwrap();

    let mut command = watch(&["-n", name, "-o", "json"]);
    command.env_clear().stderr(Stdio::inherit()).envs([
        ("HOME", "/nonexistent"),
        ("NODE_NAME", name),
        ("KUBERNETES_SERVICE_HOST", "10.202.0.1"),
        ("KUBERNETES_SERVICE_PORT", "443"),
    ]);
    let mut child = command.spawn().unwrap();
    let first: Value = serde_json::from_str(&next(&mut lines(&mut child.stdout)).await).unwrap();
    assert_eq!(first["pods"][0]["metadata"]["name"], "web");
    fs::remove_dir_all(account).unwrap();
}
