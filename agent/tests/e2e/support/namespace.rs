//! A namespace for one test.

use std::process::{Output, Stdio};

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{self as core, ConfigMap, Pod, ServiceAccount};
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use tokio::process::Command;

use super::{DEADLINE, output_of, stdout_of, wait_until, wait_within};

/// Deleted, with all that is in it, when dropped.
pub(crate) struct Namespace {
    client: Client,
    name: String,
    left: bool,
}

impl Namespace {
    pub(super) async fn create(client: Client, prefix: &str) -> Self {
        let metadata =
            ObjectMeta { generate_name: Some(format!("{prefix}-")), ..Default::default() };
        let wanted = core::Namespace { metadata, ..Default::default() };
        let created = Api::all(client.clone()).create(&PostParams::default(), &wanted).await;
        let namespace =
            Self { client, name: created.expect("a new namespace").name_any(), left: false };
        wait_until("the namespace has its service account and CA bundle", async || {
            namespace.api::<ServiceAccount>().get("default").await.is_ok()
                && namespace.api::<ConfigMap>().get("kube-root-ca.crt").await.is_ok()
        })
        .await;
        namespace
    }

    /// Lets the namespace stay until the lab goes.
    pub(crate) fn leave(mut self) {
        self.left = true;
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn api<K>(&self) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), &self.name)
    }

    /// kubectl in this namespace, for a test that needs its pipes.
    pub(crate) fn kubectl_command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("kubectl");
        command.args(["--namespace", &self.name]).args(args).kill_on_drop(true);
        command
    }

    /// What kubectl prints. Fails the test if kubectl fails.
    pub(crate) async fn kubectl(&self, args: &[&str]) -> String {
        stdout_of(&mut self.kubectl_command(args), b"").await
    }

    /// Runs kubectl, which may fail.
    pub(crate) async fn try_kubectl(&self, args: &[&str]) -> Output {
        output_of(&mut self.kubectl_command(args), b"").await
    }

    /// Applies one or more manifests, in YAML or JSON.
    pub(crate) async fn apply(&self, manifests: &str) {
        let mut apply = self.kubectl_command(&["apply", "--server-side", "-f", "-"]);
        stdout_of(&mut apply, manifests.as_bytes()).await;
    }

    /// The pod, once `holds` is true of it. At the deadline, fails the test and shows its status.
    pub(crate) async fn wait_for_pod(&self, name: &str, holds: impl Fn(&Pod) -> bool) -> Pod {
        let pods = self.api::<Pod>();
        match wait_within(DEADLINE, async || pods.get(name).await.ok().filter(&holds)).await {
            Some(pod) => pod,
            None => {
                let status = pods.get(name).await.map(|pod| serde_json::json!(pod.status));
                let seen = status.map_or_else(|error| error.to_string(), |s| format!("{s:#}"));
                panic!("timed out waiting for pod {}/{name}: {seen}", self.name)
            }
        }
    }

    pub(crate) async fn wait_for_phase(&self, name: &str, phase: &str) -> Pod {
        self.wait_for_pod(name, |pod| {
            pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some(phase)
        })
        .await
    }

    pub(crate) async fn wait_for_ready(&self, name: &str) -> Pod {
        self.wait_for_pod(name, |pod| {
            let conditions = pod.status.iter().flat_map(|status| &status.conditions);
            conditions.flatten().any(|c| c.type_ == "Ready" && c.status == "True")
        })
        .await
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if self.left {
            return;
        }
        // If the test left the API server stopped, the namespace goes with the lab.
        let _ = std::process::Command::new("kubectl")
            .args(["delete", "namespace", &self.name, "--wait=false", "--request-timeout=10s"])
            .stdout(Stdio::null())
            .status();
    }
}
