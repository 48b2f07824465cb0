//! Probe markers, on pods that the lab's node runs.

mod faults;
mod kruise;
mod marking;
mod policy;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use super::{Observer, install_crds, messages};
use crate::support::{BUSYBOX, CONTAINERD, DEADLINE, Lab, NODE, Namespace, wait_for, wait_within};

const LEDGER: &str = "podwright.io/probe-marks";
const WITH_EXEC: &[&str] = &["--probe-markers", "--container-runtime-endpoint", CONTAINERD];
const SUCCEEDED: &str = "+ Idle=True cost=-1 idle=yes";
const FAILED: &str = "+ Idle=False idle=no";

/// An observer acts on every marker in the cluster, so these tests take turns.
async fn enter() -> (MutexGuard<'static, ()>, Lab, Namespace) {
    static TURN: Mutex<()> = Mutex::const_new(());
    let (turn, lab) = (TURN.lock().await, Lab::shared().await);
    install_crds(&lab).await;
    let namespace = lab.namespace("markers").await;
    (turn, lab, namespace)
}

/// A pod that has the file `/tmp/idle`, and serves it on its port `web`.
fn game(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": "game"}},
        "spec": {"nodeName": NODE, "terminationGracePeriodSeconds": 0, "containers": [{
            "name": "main", "image": BUSYBOX, "ports": [{"name": "web", "containerPort": 8080}],
            "command": ["sh", "-c", "mkdir -p /tmp && touch /tmp/idle && exec httpd -f -p 8080 -h /tmp"],
        }]},
    })
}

fn by_exec() -> Value {
    json!({"exec": {"command": ["test", "-e", "/tmp/idle"]}})
}

fn by_http() -> Value {
    json!({"httpGet": {"port": "web", "path": "/idle"}})
}

/// A marker that gives the marks [`SUCCEEDED`] or [`FAILED`].
fn marker(name: &str, mut probe: Value) -> Value {
    (probe["periodSeconds"], probe["failureThreshold"]) = (1.into(), 1.into());
    probe["timeoutSeconds"] = 30.into();
    json!({
        "apiVersion": "podwright.io/v1alpha1", "kind": "PodProbeMarker", "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": {"app": "game"}}, "probes": [{
            "name": "idle", "containerName": "main", "probe": probe, "podConditionType": "Idle",
            "markerPolicy": [
                {"state": "Succeeded", "labels": {"idle": "yes"}, "annotations": {"cost": "-1"}},
                {"state": "Failed", "labels": {"idle": "no"}},
            ],
        }]},
    })
}

/// One that sets only a condition, of its own name.
fn condition_marker(name: &str, probe: Value) -> Value {
    let mut marker = marker(&name.to_lowercase(), probe);
    marker["spec"]["probes"][0]["podConditionType"] = name.into();
    marker["spec"]["probes"][0]["markerPolicy"] = json!([]);
    marker
}

async fn apply(namespace: &Namespace, items: &[Value]) {
    namespace.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).await;
}

async fn label(namespace: &Namespace, pod: &str, labels: Value) {
    let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
    namespace.api::<Pod>().patch(pod, &PatchParams::default(), &patch).await.expect("a patch");
}

/// The pod's labels but `app`, its annotations, and the conditions of markers. The ledger is `+`.
async fn marks(namespace: &Namespace, pod: &str) -> String {
    let Pod { metadata, status, .. } = namespace.api::<Pod>().get(pod).await.expect("the pod");
    let conditions = status.and_then(|status| status.conditions).into_iter().flatten();
    let conditions = conditions
        .filter(|it| it.reason.as_ref().is_some_and(|reason| reason.starts_with("Probe")))
        .map(|it| (it.type_, it.status));
    let pairs = metadata.labels.into_iter().chain(metadata.annotations).flatten().chain(conditions);
    let mut words: Vec<_> = pairs
        .filter(|(key, _)| key != "app")
        .map(|(key, value)| if key == LEDGER { "+".into() } else { format!("{key}={value}") })
        .collect();
    words.sort();
    words.join(" ")
}

async fn wait_for_marks(namespace: &Namespace, pod: &str, expected: &str) {
    let look = async || (marks(namespace, pod).await == expected).then_some(());
    if wait_within(DEADLINE, look).await.is_none() {
        assert_eq!(marks(namespace, pod).await, expected, "the marks of {pod}");
    }
}

/// Waits until `kubectl get` shows these numbers of matched and passing pods.
async fn wait_for_counts(namespace: &Namespace, marker: &str, expected: [&str; 2]) {
    wait_for(&format!("{marker} has the counts {expected:?}"), async || {
        let row = namespace.kubectl(&["get", marker, "--no-headers"]).await;
        row.split_whitespace().skip(1).take(2).eq(expected).then_some(())
    })
    .await;
}

/// The events of this reason about the object of this name, once there is one.
async fn events(namespace: &Namespace, object: &str, reason: &str) -> Vec<String> {
    messages(namespace.api(), &format!("involvedObject.name={object},reason={reason}")).await
}

/// Waits until `count` more probes have passed.
async fn wait_for_successes(observer: &Observer, count: f64) {
    let series = "podwright_marker_probes_total{result=\"success\"}";
    let enough = observer.metric(series).await.expect("the counter") + count;
    wait_for("more probes", async || observer.metric(series).await.filter(|n| *n >= enough)).await;
}

/// A namespace goes slowly, and the next test's observer would find work in it meanwhile.
async fn clean_up(namespace: &Namespace) {
    namespace.kubectl(&["delete", "podprobemarkers.podwright.io,pods", "--all"]).await;
}
