//! `podwright pods`, `logs` and `completions`.

use std::{path::Path, process::Stdio};

use tokio::process::Command;

use super::*;
use crate::support::{PODWRIGHT, lines, output_of, pod_with, stdout_of, wait_for, wait_until};

fn podwright(args: &[&str], root_dir: &Path) -> Command {
    let mut command = Command::new(PODWRIGHT);
    command.args(args).arg("--root-dir").arg(root_dir).kill_on_drop(true);
    command
}

/// stdout, then stderr.
pub(super) async fn said(args: &[&str], root_dir: &Path) -> String {
    let output = output_of(&mut podwright(args, root_dir), b"").await;
    String::from_utf8([output.stdout, output.stderr].concat()).expect("text")
}

#[tokio::test]
async fn a_standalone_agent_shows_its_rejected_files_and_its_missing_runtime() {
    let folder = tempfile::tempdir().unwrap();
    let root_dir = folder.path().join("root");
    assert!(said(&["pods"], &root_dir).await.contains("no agent is running in"));

    fs::write(folder.path().join("web.yaml"), "apiVersion: v1\nkind: Job\n").unwrap();
    let mut run = podwright(&["run", "--pod-manifest-path=web.yaml"], &root_dir);
    run.args(["--fail-swap-on=false", "--node-ip=127.0.0.1", "--hostname-override=n"]);
    run.arg("--container-runtime-endpoint").arg(folder.path().join("none.sock"));
    let _agent = run.current_dir(&folder).stderr(Stdio::null()).spawn().unwrap();
    let table = wait_for("the file is rejected", async || {
        Some(said(&["pods"], &root_dir).await).filter(|it| it.contains("web.yaml:2: kind: must be"))
    })
    .await;
    assert!(table.starts_with("No pods.\nWaiting for the runtime: cannot reach"), "{table}");
    let list: Value = serde_json::from_str(&said(&["pods", "-ojson"], &root_dir).await).unwrap();
    assert_eq!(list["diagnosis"]["manifestProblems"][0]["line"], 2);
    assert!(said(&["logs", "web"], &root_dir).await.contains("there is no pod \"web\""));
}

#[tokio::test]
async fn bash_completes_commands() {
    let script = stdout_of(Command::new(PODWRIGHT).args(["completions", "bash"]), b"").await;
    let complete = "COMP_WORDS=(podwright po) COMP_CWORD=1; _podwright podwright po podwright";
    let script = format!("{script}\n{complete}; echo \"${{COMPREPLY[@]}}\"");
    assert_eq!(stdout_of(&mut Command::new("bash"), script.as_bytes()).await, "pods\n");
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn pods_says_why_a_pod_waits_and_logs_follows_it() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("inspect").await;
    let (root_dir, only) = (Path::new("/var/lib/kubelet"), format!("-n{}", namespace.name()));
    let shows = async |args: &[&str], part: &str| {
        let args = [args, &[&only]].concat();
        wait_until(part, async || said(&args, root_dir).await.contains(part)).await;
    };
    let shared = lab.path(&format!("run/{}", namespace.name()));
    let mut container = script(
        "[ -e /s/again ] && { echo second; exec sleep 3600; }
         echo first; until [ -e /s/again ]; do sleep 0.1; done; echo last",
    );
    container["volumeMounts"] = json!([{"name": "s", "mountPath": "/s"}]);
    let volumes = json!([{"name": "s", "hostPath": {"path": shared, "type": "Directory"}}]);
    let manifest = Manifest::new(&lab, &namespace);
    manifest.write(
        json!({"containers": [container], "volumes": volumes, "terminationGracePeriodSeconds": 1}),
    );
    shows(&["pods"], "FailedMount: ").await;
    shows(&["logs", "web"], "is waiting to start").await;
    fs::create_dir(&shared).unwrap();
    shows(&["pods"], "1/1     Running").await;

    let mut follow = podwright(&["logs", "-f", &only, &web()], root_dir);
    let mut follower = follow.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = lines(&mut follower.stdout);
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "first");
    fs::write(shared.join("again"), "").unwrap();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "last");
    assert!(follower.wait().await.unwrap().success());
    shows(&["logs", "web", "-c", "main"], "second\n").await;
    assert_eq!(said(&["logs", "web", &only, "--previous", "--tail=1"], root_dir).await, "last\n");
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn pods_agrees_with_kubectl_gives_the_cause_and_steers_no_terminal() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("columns").await;
    let (root_dir, only) = (Path::new("/var/lib/kubelet"), format!("-n{}", namespace.name()));
    let stays = "trap 'exit 143' TERM; sleep 600 & wait";
    let named = |name: &str, text: &str| {
        let mut container = script(text);
        container["name"] = name.into();
        container
    };
    let mut sidecar = named("side", stays);
    sidecar["restartPolicy"] = "Always".into();
    let missing = json!({"name": "main", "image": BUSYBOX, "command": ["/missing"]});
    let fails = script(r"printf 'a\342\200\256b\302\233c' >/dev/termination-log; exit 3");
    let pods = [
        ("job", "Never", vec![sidecar], vec![fails], "0/2 Error 0", r"3 (Error): a\u{202e}b c"),
        ("missing", "Always", vec![], vec![missing], "0/1 CrashLoopBackOff", "no such file"),
        (
            "init",
            "Never",
            vec![named("a", ""), named("b", stays)],
            vec![script("")],
            "0/1 Init:1/2 0",
            "",
        ),
        ("half", "Never", vec![], vec![named("a", ""), script(stays)], "1/2 NotReady 0", ""),
    ];
    for (name, policy, init, main, ..) in &pods {
        let spec = json!({
            "nodeName": NODE, "restartPolicy": policy, "terminationGracePeriodSeconds": 1,
            "initContainers": init, "containers": main,
        });
        namespace.apply(&pod_with(name, spec).to_string()).await;
    }
    for (name, .., columns, cause) in pods {
        let start = format!("{name} {columns} ");
        let row = |table: String| {
            let rows = table.lines().map(|row| Vec::from_iter(row.split_whitespace()).join(" "));
            rows.into_iter().find(|row| row.contains(&start))
        };
        wait_until(&format!("{start}{cause}"), async || {
            row(namespace.kubectl(&["get", "pods"]).await).is_some()
                && row(said(&["pods", &only], root_dir).await).is_some_and(|it| it.contains(cause))
        })
        .await;
    }
    let json = said(&["pods", &only, "-ojson"], root_dir).await;
    assert!(json.contains(r"a\u202eb\u009bc") && json.is_ascii(), "{json}");
}
