//! `--node-config`.

use kube::Api;
use tokio::process::Command;

use super::{DEPLOY, Observer, install_crds, messages};
use crate::support::{Lab, NODE, output_of, wait_until};

/// A `NodeConfig`, which is deleted when dropped.
pub(super) struct NodeConfig(pub(super) &'static str);

impl NodeConfig {
    pub(super) async fn set(&self, spec: &str) {
        self.try_set(spec).await.expect("the server takes the NodeConfig");
    }

    async fn try_set(&self, spec: &str) -> Result<(), String> {
        let manifest = format!(
            "apiVersion: podwright.io/v1alpha1\nkind: NodeConfig\nmetadata: {{name: {}}}\nspec: {spec}",
            self.0
        );
        let apply = ["apply", "--server-side", "-f", "-"];
        let output = output_of(Command::new("kubectl").args(apply), manifest.as_bytes()).await;
        let complaint = String::from_utf8_lossy(&output.stderr).into_owned();
        output.status.success().then_some(()).ok_or(complaint)
    }

    /// The series that shows it deciding a setting.
    pub(super) fn series(&self, setting: &str, value: &str) -> String {
        let labels = format!(r#"setting="{setting}",value="{value}",node_config="{}""#, self.0);
        format!("podwright_node_config_setting{{{labels}}}")
    }

    /// The messages of its events, once it has some.
    pub(super) async fn complaints(&self, lab: &Lab) -> Vec<String> {
        let uid = lab.kubectl(&["get", "nodeconfig", self.0, "-o=jsonpath={.metadata.uid}"]).await;
        messages(Api::all(lab.client()), &format!("involvedObject.uid={uid}")).await
    }
}

impl Drop for NodeConfig {
    fn drop(&mut self) {
        let delete =
            ["delete", "nodeconfig", self.0, "--ignore-not-found", "--request-timeout=30s"];
        let _ = std::process::Command::new("kubectl").args(delete).output();
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn it_changes_settings_on_the_nodes_it_selects_and_a_mistake_gets_one_event() {
    // A NodeConfig is for the whole cluster, and so is its CRD.
    let lab = Lab::exclusive().await;
    let crd = format!("{DEPLOY}/base/crds/nodeconfigs.yaml");
    lab.kubectl(&["delete", "--ignore-not-found", "-f", &crd]).await;
    let args = ["--node-config", "--log-level=info"];
    let observer = Observer::start(&lab, &args).await;
    install_crds(&lab).await;
    let mut other = Observer::start(&lab, &["--node-config", "--node=another"]).await;

    let config = NodeConfig("settings");
    let refusal = config.try_set("{logLevel: loud, probeConcurrency: 0}").await.unwrap_err();
    assert!(refusal.contains("spec.logLevel") && refusal.contains("spec.probeConcurrency"));

    let selector = format!("nodeSelector: {{matchLabels: {{kubernetes.io/hostname: {NODE}}}}}");
    assert!(!observer.log().contains("DEBUG"));
    config.set(&format!("{{{selector}, logLevel: debug, hookTimeout: 1m30s}}")).await;
    let timeout = config.series("hookTimeout", "90s");
    observer.wait_for_metric(&timeout, Some(1.0)).await;
    observer.wait_for_log("logLevel is debug, from the NodeConfig settings").await;

    config.set(&format!("{{{selector}, hookTimeout: soon}}")).await;
    for observer in [&observer, &other] {
        observer.wait_for_metric("podwright_node_configs_invalid", Some(1.0)).await;
        // A line at `debug`.
        observer.wait_for_log("the event about NodeConfig settings is there").await;
    }
    let why = r#"spec.hookTimeout: "soon" is not a duration, such as 90s or 5m"#;
    assert_eq!(config.complaints(&lab).await, [why]);
    assert!(lab.kubectl(&["describe", "nodeconfig", "settings"]).await.contains(why));
    assert_eq!(observer.metric(&timeout).await, Some(1.0));
    assert_eq!(other.metric(&timeout).await, None);
    other.stop().await;

    drop(config);
    observer.wait_for_metric(&timeout, None).await;
    observer.wait_for_log("logLevel is back to its value at start").await;
    let config = NodeConfig("later");
    config.set("{hookTimeout: never}").await;
    config.complaints(&lab).await;
    drop(config);
    observer.wait_for_metric("podwright_node_configs_invalid", Some(0.0)).await;
    let log = observer.log();
    let since = log.split_once("logLevel is back").unwrap().1;
    assert!(since.contains("later: InvalidNodeConfig") && !since.contains("DEBUG"));
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn it_is_not_ready_while_it_may_not_read_them() {
    let lab = Lab::shared().await;
    let kubeconfig = lab.path("node.kubeconfig");
    let args = ["--node-config", "--kubeconfig", kubeconfig.to_str().unwrap()];
    let observer = Observer::spawn(&lab, &args);
    observer.wait_for_log("nodeconfigs.podwright.io is forbidden").await;
    let expected = (503, "waiting for: node-config\n".into());
    wait_until("only the settings are missing", async || observer.get("/readyz").await == expected)
        .await;
}
