//! What takes root or an API server.

use std::{fs, path::Path};

use runtime_process::TAINT_KEY;
use serde_json::{Value, json};

use super::host::Host;
use crate::support::{Lab, NODE_IP, kill, wait_until};

#[tokio::test]
#[ignore = "needs root and the lab's cgroup: run scripts/test"]
async fn root_gives_users_mounts_and_limits() {
    let _lab = Lab::shared().await;
    let mut host = Host::root();
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupRoot": std::env::var("LAB_CGROUP").unwrap(),
    });
    host.write("config.json", &config.to_string());
    // The mount points are made under the lab's own /run.
    let container = |name, script| {
        let mut container = host.script(name, script);
        container["workingDir"] = "/run/process/data".into();
        container["terminationMessagePath"] = "/run/process/message".into();
        container["volumeMounts"] = json!([
            {"name": "data", "mountPath": "/run/process/data"},
            {"name": "data", "mountPath": "/run/process/view", "readOnly": true},
        ]);
        container["resources"] = json!({"limits": {"memory": "32Mi", "cpu": "500m"}});
        container
    };
    let mut user = container(
        "user",
        "until [ -e hooked ]; do sleep 0.1; done; id -u; id -G >/dev/stdout; cat ../view/hooked; \
         touch ../view/new 2>/dev/null || echo read-only; echo bye >../message && echo written; \
         exec sleep 600",
    );
    user["lifecycle"] =
        json!({"postStart": {"exec": {"command": ["sh", "-c", "id -u >new; mv new hooked"]}}});
    let hog = container("hog", "exec dd if=/dev/zero of=/dev/null bs=200M count=1");
    let security = json!({"runAsUser": 4321, "runAsGroup": 4322, "supplementalGroups": [4323]});
    let volumes = json!([{"name": "data", "emptyDir": {}}]);
    host.add_pod(
        "root",
        json!({"containers": [user, hog], "securityContext": security, "volumes": volumes}),
    );
    host.start(&["--root-dir", "root", "--config", "config.json", "--node-ip", NODE_IP]);

    host.await_line("user", "written").await;
    assert_eq!(host.log("user"), ["4321", "4322 4323", "4321", "read-only", "written"]);
    assert_eq!(
        fs::read_dir(Path::new("/run/process/data")).unwrap().count(),
        0,
        "the host sees the mount"
    );
    let end = host.await_end("hog").await;
    assert_eq!((&end["code"], &end["reason"]), (&json!(137), &json!("OOMKilled")));
}

#[tokio::test]
#[ignore = "needs root: run scripts/test"]
async fn mount_points_go_with_the_last_container_that_uses_them() {
    let mut host = Host::root();
    let container = |name: &str| {
        let wait = format!("echo supervisor $PPID; until [ -e {name} ]; do sleep 0.1; done");
        let script = format!("touch new/data/{name}; {wait}; ls new/data; exec sleep $PAUSE");
        let mut container = host.script(name, &script);
        container["env"] =
            json!([{"name": "PAUSE", "value": if name == "a" { "0" } else { "600" }}]);
        container["terminationMessagePath"] = json!(host.path("new/message"));
        container["volumeMounts"] = json!([{"name": "data", "mountPath": host.path("new/data")}]);
        container
    };
    let volumes = json!([{"name": "data", "emptyDir": {}}]);
    host.add_pod(
        "pod",
        json!({"containers": [container("a"), container("b")], "volumes": volumes}),
    );
    host.start(&["--root-dir", "root"]);
    let supervisor = host.await_line("b", "supervisor ").await;
    host.write("a", "");
    host.await_end("a").await;
    host.write("b", "");
    host.await_line("b", "b").await;

    kill("KILL", &supervisor["supervisor ".len()..]);
    host.await_end("b").await;
    assert!(!host.path("new").exists());
}

#[test]
#[ignore = "needs root: run scripts/test"]
fn root_does_not_act_on_another_users_records() {
    let host = Host::root();
    fs::create_dir_all(host.path("root/processes")).unwrap();
    std::os::unix::fs::chown(host.path("root/processes"), Some(4321), None).unwrap();
    let stop = host.podwright(&["stop", "--root-dir", "root"]);
    assert!(String::from_utf8_lossy(&stop.stderr).contains("belongs to the user 4321"));
    assert_eq!(stop.status.code(), Some(1));
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_clusters_pods_run_only_if_they_ask_for_the_host() {
    const NODE: &str = "process-node";
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("process").await;
    let mut host = Host::unprivileged();
    host.write("kubeconfig", &lab.kubectl(&["config", "view", "--raw", "--flatten"]).await);
    host.write("ca.crt", &fs::read_to_string(lab.path("pki/ca.crt")).unwrap());
    let flags = [
        "--kubeconfig=kubeconfig",
        "--hostname-override",
        NODE,
        "--node-ip",
        NODE_IP,
        "--port=10252",
        "--client-ca-file=ca.crt",
    ];
    host.start(&flags);
    wait_until("the Node is registered with the taint", async || {
        let node = lab.try_kubectl(&["get", "node", NODE, "-o=jsonpath={.spec.taints}"]).await;
        String::from_utf8_lossy(&node.stdout).contains(TAINT_KEY)
    })
    .await;

    let script = r#"echo ran; cd "$PODWRIGHT_SERVICE_ACCOUNT_DIR" && test -s token && cat namespace >"$PODWRIGHT_TERMINATION_LOG""#;
    let by_key = json!({"key": TAINT_KEY, "operator": "Exists"});
    let pods = [
        ("willing", &by_key, true),
        ("wildcard", &json!({"operator": "Exists"}), true),
        ("hidden", &by_key, false),
    ];
    for (name, toleration, host_pid) in pods {
        let spec = json!({
            "nodeName": NODE,
            "restartPolicy": "Never",
            "hostNetwork": true,
            "hostPID": host_pid,
            "tolerations": [toleration],
            "containers": [host.script(name, script)],
        });
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
        namespace.apply(&pod.to_string()).await;
    }
    let state = |pod: &_| -> Value { json!(pod)["status"]["containerStatuses"][0]["state"].take() };
    let willing = namespace.wait_for_phase("willing", "Succeeded").await;
    assert_eq!(state(&willing)["terminated"]["message"], namespace.name());
    assert_eq!(namespace.kubectl(&["logs", "willing"]).await, "ran\n");
    for (name, field) in [("wildcard", "spec.tolerations: "), ("hidden", "spec.hostPID: ")] {
        let names_it = |pod: &_| {
            state(pod)["waiting"]["message"].as_str().is_some_and(|it| it.starts_with(field))
        };
        namespace.wait_for_pod(name, names_it).await;
    }
    namespace.kubectl(&["delete", "pods", "--all"]).await;

    host.end_agent("TERM").await;
    lab.kubectl(&["taint", "node", NODE, &format!("{TAINT_KEY}-")]).await;
    host.start(&flags);
    let code = host.await_agent().await;
    lab.kubectl(&["delete", "node", NODE]).await;
    assert_eq!(code, Some(1));
    assert!(host.read("agent.log").contains("exists without the process runtime's taint"));
}
