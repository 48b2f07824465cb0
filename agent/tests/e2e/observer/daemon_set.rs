//! The image and `deploy/`, as a user installs them. `scripts/test` runs this with podwright as
//! the node, and again with the stock kubelet.

use std::fs;

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;

use super::{DEPLOY, get, node_config::NodeConfig, value_in};
use crate::support::{
    BUSYBOX, Lab, Namespace, PAUSE, PODWRIGHT, pod_with, stdout_of, wait_for, wait_until,
};

const ACCOUNT: &str = "--as=system:serviceaccount:podwright:podwright-observe";
const REGISTRY: &str = "127.0.0.1:5000";
const LABEL: &str = "example.com/idle";

/// A copy of `deploy/` and `examples/observer`. What it applied is deleted when it is dropped.
struct Installation<'a> {
    lab: &'a Lab,
    copy: TempDir,
    tag: String,
}

impl<'a> Installation<'a> {
    /// Builds the image, and pushes it.
    async fn prepare(lab: &'a Lab) -> Self {
        let copy = TempDir::new().expect("a folder");
        // The node may have the image of an earlier run.
        let tag = copy.path().to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "");
        let steps = format!(
            "cp -r --parents deploy examples/observer \"$0\"
             scripts/image --binary \"$1\" --out \"$0/image.tar\"
             skopeo --insecure-policy copy -q --dest-tls-verify=false --preserve-digests \
               \"oci-archive:$0/image.tar\" docker://{REGISTRY}/podwright:{tag}"
        );
        let mut shell = Command::new("sh");
        shell.args(["-ec", &steps]).arg(copy.path()).arg(PODWRIGHT);
        stdout_of(shell.current_dir(format!("{DEPLOY}/..")), b"").await;
        Self { lab, copy, tag }
    }

    fn example(&self) -> String {
        format!("{}/examples/observer", self.copy.path().display())
    }

    /// Applies the example on top of a folder of `deploy/`, and returns the observer's address.
    async fn apply(&self, folder: &str) -> String {
        let example =
            fs::read_to_string(format!("{DEPLOY}/../examples/observer/kustomization.yaml"));
        let components =
            if folder == "exec" { "components: [../../deploy/pods-socket]" } else { "" };
        let edited = (example.expect("the example") + components)
            .replace("../deploy/base", &format!("../deploy/{folder}"))
            .replace("registry.example.com", REGISTRY)
            .replace("newTag: 0.1.0", &format!("newTag: {}", self.tag));
        fs::write(format!("{}/kustomization.yaml", self.example()), edited).expect("the copy");
        self.lab.kubectl(&["apply", "-k", &self.example()]).await;

        let generation = "-o=jsonpath={.metadata.generation}";
        let generation = self.kubectl(&["get", "daemonset/podwright-observe", generation]).await;
        let current =
            ListParams::default().labels(&format!("pod-template-generation={generation}"));
        wait_for("the observer is ready", async || {
            let pods = Api::<Pod>::namespaced(self.lab.client(), "podwright").list(&current).await;
            let ip = pods.ok()?.into_iter().find_map(|pod| pod.status?.pod_ip)?;
            let address = format!("{ip}:8080");
            (get(&address, "/readyz").await?.0 == 200).then_some(address)
        })
        .await
    }

    async fn kubectl(&self, args: &[&str]) -> String {
        self.lab.kubectl(&[&["--namespace=podwright"], args].concat()).await
    }

    async fn log(&self) -> String {
        self.kubectl(&["logs", "daemonset/podwright-observe"]).await
    }

    async fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), async || self.log().await.contains(text)).await;
    }
}

impl Drop for Installation<'_> {
    fn drop(&mut self) {
        let kubectl = |args: &[&str]| {
            let output = std::process::Command::new("kubectl").args(args).output();
            output.map(|it| String::from_utf8_lossy(&[it.stdout, it.stderr].concat()).into_owned())
        };
        if std::thread::panicking() {
            for args in [&["describe", "daemonsets,pods"], &["logs", "daemonset/podwright-observe"]]
            {
                let output = kubectl(&[&["--namespace=podwright"], &args[..]].concat());
                eprintln!("{}", output.unwrap_or_default());
            }
        }
        let _ = kubectl(&["delete", "--ignore-not-found", "--timeout=2m", "-k", &self.example()]);
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn hooks_markers_and_node_configs_work_under_its_own_service_account() {
    let lab = Lab::exclusive().await;
    let installation = Installation::prepare(&lab).await;
    let namespace = lab.namespace("daemon-set").await;

    let observer = installation.apply("base").await;
    the_base_is_unprivileged(&installation).await;
    start_web_server(&namespace).await;
    installation.wait_for_log(&format!("Added {}/web", namespace.name())).await;
    a_node_config_pauses_hooks(&installation, &observer, &namespace).await;

    installation.apply("markers").await;
    let example = fs::read_to_string(format!("{}/marker.yaml", installation.example())).unwrap();
    let quick = example.replace("  probe:\n", "  probe:\n        periodSeconds: 1\n");
    a_marker_flips_and_is_cleaned_up(&namespace, &quick).await;

    installation.apply("exec").await;
    let http = "httpGet:\n          path: /idle\n          port: 8080";
    assert!(quick.contains(http));
    let exec = quick.replace(http, "exec: {command: [test, -e, /tmp/idle]}");
    a_marker_flips_and_is_cleaned_up(&namespace, &exec).await;
    super::pods_service::the_daemon_set_finds_a_process(&namespace).await;

    // The node's own probes pass too, and no right was missing.
    installation.kubectl(&["rollout", "status", "daemonset/podwright-observe"]).await;
    assert!(!installation.log().await.to_lowercase().contains("forbidden"));
}

async fn the_base_is_unprivileged(installation: &Installation<'_>) {
    let exec = ["exec", "daemonset/podwright-observe", "--"];
    let user = installation.kubectl(&[&exec[..], &["stat", "-c%u", "/proc/1"]].concat()).await;
    assert_eq!(user, "65532\n");
    let rights = installation.kubectl(&["auth", "can-i", "--list", ACCOUNT]).await;
    let on_pods: Vec<_> = rights.lines().filter(|line| line.starts_with("pods")).collect();
    assert!(matches!(on_pods[..], [only] if only.ends_with("[list watch]")), "{rights}");
}

async fn start_web_server(namespace: &Namespace) {
    let command = ["httpd", "-f", "-p", "8080", "-h", "/tmp"];
    let main = json!({"name": "main", "image": BUSYBOX, "command": command});
    let mut web =
        pod_with("web", json!({"terminationGracePeriodSeconds": 1, "containers": [main]}));
    web["metadata"]["labels"]["app"] = "web".into();
    namespace.start(&web).await;
}

async fn a_node_config_pauses_hooks(
    installation: &Installation<'_>,
    observer: &str,
    namespace: &Namespace,
) {
    let metric = async |series: &str| value_in(&get(observer, "/metrics").await?.1, series);
    let config = NodeConfig("pause");
    config.set("{hooksPaused: true}").await;
    let paused = config.series("hooksPaused", "true");
    wait_until("hooks are paused", async || metric(&paused).await.is_some()).await;

    namespace.kubectl(&["run", "late", "--image", PAUSE]).await;
    namespace.wait_for_ready("late").await;
    config.set("{hooksPaused: false, hookTimeout: soon}").await;
    assert!(config.complaints(installation.lab).await[0].starts_with("spec.hookTimeout"));
    let line = format!("Added {}/late", namespace.name());
    assert!(!installation.log().await.contains(&line), "a hook ran while they were paused");

    drop(config);
    installation.wait_for_log(&line).await;
}

async fn a_marker_flips_and_is_cleaned_up(namespace: &Namespace, marker: &str) {
    let is_marked = |pod: &Pod, expected: Option<(&str, &str)>| {
        let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
        let condition = conditions.find(|it| it.type_ == "example.com/Idle");
        (pod.labels().get(LABEL).map(String::as_str), condition.map(|it| it.status.as_str()))
            == expected.unzip()
    };
    let before = namespace.wait_for_pod("web", |pod| is_marked(pod, None)).await;
    namespace.kubectl(&["exec", "web", "--", "rm", "-f", "/tmp/idle"]).await;
    namespace.apply(marker).await;
    namespace.wait_for_pod("web", |pod| is_marked(pod, Some(("false", "False")))).await;
    namespace.kubectl(&["exec", "web", "--", "touch", "/tmp/idle"]).await;
    namespace.wait_for_pod("web", |pod| is_marked(pod, Some(("true", "True")))).await;
    namespace.kubectl(&["delete", "podprobemarker.podwright.io", "idle"]).await;
    namespace
        .wait_for_pod("web", |pod| {
            is_marked(pod, None) && pod.annotations() == before.annotations()
        })
        .await;
}
