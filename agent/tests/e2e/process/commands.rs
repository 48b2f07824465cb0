//! kubectl's habits, and the sockets of `run`, on a node without root or a cluster.

use std::{fs, process::Stdio};

use podwright_grpc::{Client, Method};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::timeout,
};

use super::host::Host;
use crate::support::{DEADLINE, PODWRIGHT, stdout_of, wait_until};

const ROOT_DIR: &str = ".local/state/podwright";

/// Has the pods `db-n` and `web-n`, each of which has logged twelve lines.
async fn node(flags: &[&str]) -> Host {
    let mut host = Host::unprivileged();
    for name in ["db", "web"] {
        let container = host.script(name, "seq 12; until [ -e done ]; do sleep 0.1; done");
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}},
            "spec": {"containers": [container], "restartPolicy": "Never"},
        });
        host.write(&format!("manifests/{name}.json"), &pod.to_string());
    }
    host.start(&[&["--hostname-override=n", "--node-ip=127.0.0.1"], flags].concat());
    wait_until("both run and have logged", async || {
        said(&host, "pods").matches("1/1").count() == 2
            && host.log("db").len() + host.log("web").len() == 24
    })
    .await;
    host
}

/// stdout, then stderr.
fn said(host: &Host, line: &str) -> String {
    let output = host.podwright(&Vec::from_iter(line.split(' ')));
    String::from_utf8([output.stdout, output.stderr].concat()).expect("text")
}

#[tokio::test]
async fn pods_logs_and_describe_take_kubectls_habits() {
    let host = node(&[]).await;
    let twelve = String::from_iter((1..=12).map(|number| format!("{number}\n")));
    for (line, expected) in [
        ("pods -n other -A -o name", "pod/db-n\npod/web-n\n"),
        ("pods -l app!=db -oname", "pod/web-n\n"),
        ("pods web pod/db-n -oname", "pod/web-n\npod/db-n\n"),
        ("pods -n other", "No pods.\n"),
        ("logs pod/web --tail=-1", &twelve),
        ("logs web web --tail -1 --since 1h", &twelve),
        ("logs web --since-time 2999-01-01T00:00:00Z", ""),
        ("logs -l app=db", &twelve[4..]),
        ("logs -l app --tail=1 --prefix", "[pod/db-n/db] 12\n[pod/web-n/web] 12\n"),
    ] {
        assert_eq!(said(&host, line), expected, "{line}");
    }
    for (line, part) in [
        ("pods web -o wide", "127.0.0.1   n\n"),
        ("pods web nothing", "there is no pod \"nothing\""),
        ("pods -l a=b=c", "\"b=c\" is not the value of a label"),
        ("describe pod web", "    State:            Running\n"),
        ("describe -l app=db", "Labels:               app=db\n"),
    ] {
        assert!(said(&host, line).contains(part), "{line}: {}", said(&host, line));
    }
    let json: Value = serde_json::from_str(&said(&host, "pods web -o json")).unwrap();
    assert_eq!(json["metadata"]["name"], "web-n");
    assert_eq!(serde_saphyr::from_str::<Value>(&said(&host, "pods web -o yaml")).unwrap(), json);
    wait_until("the lines are old", async || said(&host, "logs web --since=1s").is_empty()).await;

    let mut watch = Command::new(PODWRIGHT);
    watch.args(["pods", "web", "-w", "--no-headers", "--root-dir"]).arg(host.path(ROOT_DIR));
    let mut watcher = watch.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut rows = BufReader::new(watcher.stdout.take().unwrap()).lines();
    let mut prints = async |part: &str| loop {
        let row = timeout(DEADLINE, rows.next_line()).await.expect(part).unwrap().unwrap();
        assert!(row.starts_with("default   web-n "), "{row}");
        if row.contains(part) {
            break;
        }
    };
    prints("Running").await;
    host.write("done", "");
    prints("Completed").await;
    fs::remove_file(host.path("manifests/web.json")).unwrap();
    prints("removed").await;
}

#[tokio::test]
async fn a_container_that_has_not_started_hides_no_other_log() {
    let mut host = Host::unprivileged();
    let init = host.script("init", "echo begun; until [ -e done ]; do sleep 0.1; done");
    let app = host.script("app", "true");
    host.add_pod("web", json!({"initContainers": [init], "containers": [app]}));
    host.start(&[]);
    wait_until("init has logged", async || said(&host, "logs web init") == "begun\n").await;
    let output = said(&host, "logs web --all-containers");
    assert!(output.starts_with("begun\n"), "{output}");
    assert!(output.contains("1 of 2 logs cannot be read"), "{output}");
}

#[tokio::test]
async fn run_serves_its_own_statuses_on_both_sockets() {
    let host = node(&["--pods-socket=pods.sock"]).await;
    let get = async |target: &str| {
        let mut curl = Command::new("curl");
        curl.args(["-s", "--unix-socket"]).arg(host.path("pods.sock"));
        let body = stdout_of(curl.arg(format!("http://localhost/v1/{target}")), b"").await;
        serde_json::from_str::<Value>(&body).unwrap()
    };
    wait_until("web runs", async || get("pods").await["items"][1]["status"]["phase"] == "Running")
        .await;
    let web = &get("pods").await["items"][1];
    let uid = web["metadata"]["uid"].as_str().unwrap().to_owned();
    let id = web["status"]["containerStatuses"][0]["containerID"].as_str().unwrap();
    let page = said(&host, &format!("lookup --socket pods.sock --container {id}"));
    assert!(
        page.starts_with("Namespace:            default\nName:                 web-n\n"),
        "{page}"
    );

    host.write("done", "");
    let client = Client::new(host.path(ROOT_DIR).join("pods-api/pods-api.sock"));
    wait_until("the pods API has its end", async || {
        let pod = client.call(Method::<_, Vec<u8>>::new("/v1alpha1.Pods/GetPod"), &uid, DEADLINE);
        String::from_utf8_lossy(&pod.await.unwrap()).contains("\n\tSucceeded")
    })
    .await;
    fs::remove_file(host.path("manifests/web.json")).unwrap();
    wait_until("it is removed", async || {
        get(&format!("lookup?uid={uid}")).await["removed"] == "deleted"
    })
    .await;
}
