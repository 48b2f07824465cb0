//! podwright under the kubelet's name, with the same command line and a `staticPodURL`.

use std::{
    collections::BTreeMap,
    net::{TcpListener, TcpStream},
    os::unix::fs::{PermissionsExt, symlink},
};

use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::*;
use crate::support::{NODE_IP, output_of, stdout_of, wait_for};

/// What `/configz` shows in place of the kubelet's value. The manual has the reasons.
const DIFFERENCES: &str = r#"{
    "contentType": "application/json", "cpuManagerReconcilePeriod": "0s",
    "enableDebugFlagsHandler": false, "enableProfilingHandler": false, "hairpinMode": "none",
    "iptablesDropBit": 0, "iptablesMasqueradeBit": 0, "kubeAPIBurst": 0, "kubeAPIQPS": 0,
    "logging.flushFrequency": "0s", "serializeImagePulls": false,
    "streamingConnectionIdleTimeout": "0s", "syncFrequency": "0s", "volumePluginDir": ""
}"#;

/// A folder with a link named `kubelet`, and that link.
fn link() -> (TempDir, String) {
    let folder = tempfile::tempdir().expect("a folder");
    let link = folder.path().join("kubelet");
    symlink(PODWRIGHT, &link).expect("a link");
    (folder, link.display().to_string())
}

/// Serves the files of `folder`, which are whole HTTP answers, with a certificate of the lab's CA.
async fn serve(lab: &Lab, folder: &Path) -> (Child, String) {
    let address = TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr()).expect("a port");
    let mut server = Command::new("openssl");
    server.args(["s_server", "-quiet", "-HTTP", "-accept", &address.to_string()]);
    server.arg("-cert").arg(lab.path("pki/apiserver.crt"));
    server.arg("-key").arg(lab.path("pki/apiserver.key"));
    let server = server.current_dir(folder).stderr(Stdio::null()).kill_on_drop(true).spawn();
    wait_until("the server listens", async || TcpStream::connect(address).is_ok()).await;
    (server.expect("openssl"), format!("https://{address}"))
}

fn leaves(value: &Value, path: &str, found: &mut BTreeMap<String, Value>) {
    let Some(fields) = value.as_object() else {
        return drop(found.insert(path[1..].into(), value.clone()));
    };
    fields.iter().for_each(|(name, field)| leaves(field, &format!("{path}.{name}"), found));
}

async fn configz(lab: &Lab) -> BTreeMap<String, Value> {
    let path = format!("/api/v1/nodes/{NODE}/proxy/configz");
    let page = wait_for("/configz", async || {
        serde_json::from_slice::<Value>(&lab.try_kubectl(&["get", "--raw", &path]).await.stdout)
            .ok()
    });
    let mut found = BTreeMap::new();
    leaves(&page.await["kubeletconfig"], "", &mut found);
    found
}

#[tokio::test]
async fn tools_can_read_its_version() {
    let (_folder, link) = link();
    let said = async |flag| stdout_of(Command::new(&link).arg(flag), b"").await;
    let version = podwright_config::KUBELET_VERSION;
    assert_eq!(said("--version").await, format!("Kubernetes {version}\n"));
    let raw = said("--version=raw").await;
    assert!(raw.starts_with(r#"version.Info{Major:"1", Minor:"34", GitVersion:"v1.34."#), "{raw}");
    let help = said("--help").await;
    assert!(help.contains("kubelet [flags]") && help.contains("--kubeconfig"), "{help}");
    for (argument, complaint) in [("run", "unexpected argument"), ("--max_pods=x", "--max-pods:")] {
        let output = output_of(Command::new(&link).arg(argument), b"").await;
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && errors.contains(complaint), "{errors}");
    }
}

#[tokio::test]
async fn it_gives_way_to_the_next_one_who_wants_its_lock_file() {
    let (folder, link) = link();
    let start = || {
        let flags = "--runtime=process --node-ip=127.0.0.1 --root-dir=root --pod-manifest-path=pods \
                     --hostname-override=n --lock-file=lock --exit-on-lock-contention";
        let mut agent = Command::new(&link);
        agent.args(flags.split(' ')).current_dir(folder.path()).stderr(Stdio::null());
        agent.kill_on_drop(true).spawn().unwrap()
    };
    let answers = async || {
        let mut ask = Command::new(PODWRIGHT);
        ask.args(["pods", "--root-dir=root"]).current_dir(folder.path());
        output_of(&mut ask, b"").await.status.success()
    };
    let mut first = start();
    wait_until("the first runs", &answers).await;
    let _second = start();
    assert!(wait_for("the first ends", async || first.try_wait().unwrap()).await.success());
    wait_until("the second runs", &answers).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn it_takes_the_place_of_a_kubelet_with_a_url() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("as-kubelet").await;
    let turns = Turns { lab: &lab, namespace: &namespace };
    let (folder, link) = link();
    let (_server, origin) = serve(&lab, folder.path()).await;
    let answer = |status: &str, names: &[&str]| {
        let item = |name: &&str| {
            let mut pod = pod(name, json!([]));
            pod["metadata"]["namespace"] = namespace.name().into();
            pod
        };
        let items: Value = names.iter().map(item).collect();
        let body = json!({"apiVersion": "v1", "kind": "PodList", "items": items}).to_string();
        let whole = format!("HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        fs::write(folder.path().join("draft"), whole).unwrap();
        fs::rename(folder.path().join("draft"), folder.path().join("pods")).unwrap();
    };
    let start = async |program: &str, more: &str| {
        let line = format!(
            "start node env SSL_CERT_FILE={0}pki/ca.crt {program} --config {0}kubelet.yaml \
             --kubeconfig {0}node.kubeconfig --hostname-override {NODE} --node-ip {NODE_IP} \
             --manifest-url {origin}/pods --http-check-frequency 1s {more}",
            lab.path("").display()
        );
        lab.script(&["stop", "node"]).await;
        lab.script(&Vec::from_iter(line.split_whitespace())).await;
    };
    let [old, new] = ["old", "new"].map(|name| format!("{name}-{NODE}"));

    answer("200 OK", &["old"]);
    start("kubelet", "").await;
    let theirs = namespace.wait_for_ready(&old).await;
    let mut expected = configz(&lab).await;
    assert!(expected.len() > 85, "{expected:?}");
    expected.extend(serde_json::from_str::<BTreeMap<_, _>>(DIFFERENCES).unwrap());

    // Nothing but the start makes this one.
    let made = Path::new("/var/lib/kubelet/checkpoints");
    let mode = |path| fs::metadata(path).unwrap().permissions().mode();
    let kubelets_mode = mode(made);
    fs::remove_dir(made).unwrap();

    start(&link, "--pod-sysctls=net.core.somaxconn=777").await;
    turns.await_version(|version| version.contains("podwright")).await;
    let shown = configz(&lab).await;
    expected.retain(|key, value| shown.get(key) != Some(value));
    assert_eq!(expected, BTreeMap::new(), "but it shows {shown:?}");
    assert_eq!(mode(made), kubelets_mode);

    answer("200 OK", &["old", "new"]);
    let ours = namespace.wait_for_ready(&new).await;
    assert_eq!(shell(&namespace, &new, "cat /proc/sys/net/core/somaxconn").await, "777\n");
    let marks = |pod: &Pod| {
        let annotations = pod.metadata.annotations.clone().unwrap();
        let tolerations = &pod.spec.as_ref().unwrap().tolerations;
        json!([
            annotations["kubernetes.io/config.source"],
            Vec::from_iter(annotations.keys()),
            tolerations
        ])
    };
    assert_eq!(marks(&ours), marks(&theirs));

    answer("500 Internal Server Error", &[]);
    start(&link, "").await;
    wait_until("the failure is shown", async || {
        let errors = output_of(Command::new(PODWRIGHT).arg("pods"), b"").await.stderr;
        String::from_utf8_lossy(&errors).contains("the answer is 500")
    })
    .await;
    for (name, before) in [(&old, &theirs), (&new, &ours)] {
        assert_eq!(shell(&namespace, name, "echo here").await, "here\n");
        assert_eq!(identity(&namespace.wait_for_ready(name).await), identity(before));
    }

    answer("200 OK", &[]);
    wait_until("the pods have stopped, and their mirrors are gone", async || {
        let is_ours =
            |entry: fs::DirEntry| entry.path().to_string_lossy().contains(namespace.name());
        !fs::read_dir("/var/log/pods").unwrap().flatten().any(is_ours)
            && namespace.kubectl(&["get", "pods", "-o=name"]).await.is_empty()
    })
    .await;
    turns.podwright().await;
}
