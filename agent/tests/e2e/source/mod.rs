//! pod-source, resource-watch and `podwright watch` against real API servers.
//!
//! The pods here are bound to nodes that do not exist, so only the test changes them.

pub(crate) mod accessor;
mod cli;
mod contract;
mod faults;
mod heartbeat;
mod owners;
mod plane;
mod proxy;

use std::{collections::VecDeque, path::Path};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Config,
    api::{DeleteParams, Patch, PatchParams, PostParams},
    config::Kubeconfig,
};
use pod_source::{Handle, PodFilter, PodSource, Updates};
use serde_json::{Value, json};

use crate::support::{DEADLINE, PAUSE};

fn config(kubeconfig: &Path) -> Config {
    Kubeconfig::read_from(kubeconfig).and_then(Config::try_from).expect("the lab's kubeconfig")
}

fn http2(mut config: Config) -> Client {
    config.default_retry = false;
    resource_watch::http2_client(config).expect("a client")
}

/// The pods of one namespace and node.
struct Pods {
    api: Api<Pod>,
    node: String,
}

impl Pods {
    fn new(client: Client, namespace: &str, node: &str) -> Self {
        Self { api: Api::namespaced(client, namespace), node: node.into() }
    }

    async fn create(&self, name: &str) {
        let pod = json!({
            "metadata": {"name": name, "labels": {"app": "web"}},
            "spec": {"nodeName": self.node, "containers": [{"name": "app", "image": PAUSE}]},
        });
        let pod = serde_json::from_value(pod).expect("a valid pod");
        self.api.create(&PostParams::default(), &pod).await.expect("a new pod");
    }

    async fn patch(&self, name: &str, patch: Value) {
        self.api
            .patch(name, &PatchParams::default(), &Patch::Strategic(patch))
            .await
            .expect("a patch");
    }

    async fn label(&self, name: &str, app: &str) {
        self.patch(name, json!({"metadata": {"labels": {"app": app}}})).await;
    }

    async fn delete(&self, name: &str, grace: u32) {
        self.api
            .delete(name, &DeleteParams::default().grace_period(grace))
            .await
            .expect("a deletion");
    }
}

/// A running source, read as a line for each pod: `OP name detail`.
struct Follower {
    handle: Handle,
    updates: Updates,
    lines: VecDeque<String>,
}

impl Follower {
    fn start(client: Client, filter: PodFilter) -> Self {
        let source = PodSource::builder().api(client, filter).build().expect("a valid filter");
        let follower =
            Self { handle: source.handle(), updates: source.subscribe(), lines: VecDeque::new() };
        tokio::spawn(source.run());
        follower
    }

    fn health(&self) -> resource_watch::Health {
        self.handle.health().api.expect("the API is a source")
    }

    /// Fails the test unless exactly these lines come next. A message with no pods is its `OP` alone.
    async fn expect(&mut self, expected: &[&str]) {
        while self.lines.len() < expected.len() {
            let Ok(Some(update)) = tokio::time::timeout(DEADLINE, self.updates.recv()).await else {
                panic!("expected {expected:?}, got {:?}; {:?}", self.lines, self.handle.health());
            };
            let op = update.op.as_str();
            self.lines.extend(update.pods.is_empty().then(|| op.to_owned()));
            for pod in &update.pods {
                assert_eq!(pod.metadata.managed_fields, None);
                let detail: Vec<_> =
                    pod.changes.names().chain(pod.removal.map(|why| why.as_str())).collect();
                self.lines.push_back(
                    format!("{op} {} {}", pod.full_name().1, detail.join(",")).trim_end().into(),
                );
            }
        }
        assert_eq!(self.lines.drain(..expected.len()).collect::<Vec<_>>(), expected);
    }
}
