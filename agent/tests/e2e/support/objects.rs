//! The objects that many tests make, and short ways into those that come back.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use serde_json::{Value, json};

use super::{BUSYBOX, Lab, NODE, Namespace, wait_for};

pub(crate) fn pod_with(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

/// The Deployment `web`, whose pods have the label `app=web`.
pub(crate) fn deployment(replicas: u32, pod_spec: Value) -> Value {
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec});
    let spec =
        json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})
}

/// The container `main`, which runs this in a shell.
pub(crate) fn script(text: &str) -> Value {
    json!({"name": "main", "image": BUSYBOX, "command": ["sh", "-c", text]})
}

/// The status of the pod's first container, or null.
pub(crate) fn main_status(pod: &Pod) -> Value {
    json!(pod.status)["containerStatuses"][0].clone()
}

/// The ID of the pod's first container, as containerd has it.
pub(crate) fn container_id(pod: &Pod) -> String {
    let id = main_status(pod)["containerID"].clone();
    id.as_str().and_then(|id| id.strip_prefix("containerd://")).expect("an ID").into()
}

pub(crate) fn has_restarted(pod: &Pod) -> bool {
    main_status(pod)["restartCount"] == 1
}

pub(crate) fn is_ready_again(pod: &Pod) -> bool {
    has_restarted(pod) && main_status(pod)["ready"] == true
}

/// A condition in the status of a Node or a pod, or null.
pub(crate) fn condition<'a>(status: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

impl Namespace {
    /// Applies a pod, and waits until it is ready.
    pub(crate) async fn start(&self, pod: &Value) -> Pod {
        self.apply(&pod.to_string()).await;
        self.wait_for_ready(pod["metadata"]["name"].as_str().expect("a pod's name")).await
    }

    pub(crate) async fn wait_for_all_ready(&self, names: &[&str]) {
        for name in names {
            self.wait_for_ready(name).await;
        }
    }
}

impl Lab {
    /// A Node, or null.
    pub(crate) async fn node(&self, name: &str) -> Value {
        json!(Api::<Node>::all(self.client()).get_opt(name).await.expect("an answer"))
    }

    /// The lab's Node, once a condition has this status.
    pub(crate) async fn wait_for_condition(&self, type_: &str, status: &str) -> Value {
        let holds = |node: &Value| condition(&node["status"], type_)["status"] == status;
        let look = async || Some(self.node(NODE).await).filter(holds);
        wait_for(&format!("the Node's {type_} condition is {status}"), look).await
    }

    /// A kubeconfig for the lab's API server, with these credentials.
    pub(crate) fn kubeconfig(&self, user: Value) -> Value {
        let ca = self.path("pki/ca.crt");
        let cluster = json!({"server": "https://127.0.0.1:6443", "certificate-authority": ca});
        json!({
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "me", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "me"}}],
        })
    }
}
