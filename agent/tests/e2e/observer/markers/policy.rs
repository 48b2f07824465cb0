//! The rights that `deploy/markers` gives, and those that it withholds.

use std::fs;

use kube::{Api, Client, Config, config::Kubeconfig};
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::{super::DEPLOY, *};
use crate::support::{Cleanup, stdout_of, wait_until};

/// All of the overlays but the DaemonSet, which has no image here, and the CRDs, which are shared.
async fn install(lab: &Lab) -> (Cleanup, NamedTempFile) {
    let all = lab.kubectl(&["kustomize", &format!("{DEPLOY}/exec")]).await;
    let is = |kind: &str, object: &str| object.contains(&format!("\nkind: {kind}\n"));
    let (daemon_set, rest): (Vec<_>, Vec<_>) = (all.split("\n---\n"))
        .filter(|object| !is("CustomResourceDefinition", object))
        .partition(|object| is("DaemonSet", object));
    let file = NamedTempFile::new().expect("a file");
    fs::write(&file, rest.join("\n---\n")).expect("the manifests");
    let path = file.path().display().to_string();
    let installed = (Cleanup::new("kubectl", &["delete", "--timeout=120s", "-f", &path]), file);
    lab.kubectl(&["apply", "-f", &path]).await;
    // A template that the namespace's Pod Security level would refuse gets a warning.
    let check = ["apply", "--dry-run=server", "--warnings-as-errors", "-f", "-"];
    stdout_of(Command::new("kubectl").args(check), daemon_set[0].as_bytes()).await;
    installed
}

/// A kubeconfig of the observer's service account.
async fn credentials(lab: &Lab, binding: &[&str]) -> String {
    let create = ["create", "token", "podwright-observe", "--namespace=podwright"];
    let token = lab.kubectl(&[&create, binding].concat()).await;
    let mut kubeconfig = lab.kubeconfig(json!({"token": token.trim()}));
    kubeconfig["contexts"][0]["context"]["namespace"] = "podwright".into();
    kubeconfig.to_string()
}

fn pods_as(kubeconfig: &str, namespace: &Namespace) -> Api<Pod> {
    let config = Kubeconfig::from_yaml(kubeconfig).and_then(Config::try_from).expect("a config");
    Api::namespaced(Client::try_from(config).expect("a client"), namespace.name())
}

/// Why a patch of the pod's status would be refused; empty if it would not.
async fn denial(pods: &Api<Pod>, pod: &str, patch: &Value) -> String {
    let dry_run = PatchParams::default().dry_run();
    let outcome = pods.patch_status(pod, &dry_run, &Patch::Strategic(patch)).await;
    outcome.err().map(|error| error.to_string()).unwrap_or_default()
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_service_account_can_mark_its_own_nodes_pods_and_no_more() {
    let (_turn, lab, namespace) = enter().await;
    let _installed = install(&lab).await;
    namespace.start(&game("game")).await;
    let bound = credentials(&lab, &["--bound-object-kind=Node", "--bound-object-name", NODE]).await;
    let pods = pods_as(&bound, &namespace);

    let mark = json!({"metadata": {"labels": {"a": "b"}}});
    let unbound = pods_as(&credentials(&lab, &[]).await, &namespace);
    let wrong_node = "only pods on the node that its token is bound to";
    let is_in_force = async || denial(&unbound, "game", &mark).await.contains(wrong_node);
    wait_until("the policy is in force", is_in_force).await;
    assert_eq!(denial(&pods, "game", &mark).await, "");

    let mut away = game("away");
    away["spec"]["nodeName"] = "elsewhere".into();
    apply(&namespace, &[away]).await;
    let denied = denial(&pods, "away", &mark).await;
    assert!(denied.contains(wrong_node), "{denied}");

    let (fields, conditions) = ("only labels, annotations and conditions", "kubelet's conditions");
    let condition = |condition: Value| json!({"status": {"conditions": [condition]}});
    for (patch, expected) in [
        (json!({"status": {"phase": "Failed"}}), fields),
        (json!({"status": {"message": "new"}}), fields),
        (json!({"status": {"podIP": null, "podIPs": null}}), fields),
        (json!({"metadata": {"finalizers": ["example.com/hold"]}}), fields),
        (condition(json!({"type": "Ready", "status": "False"})), conditions),
        (condition(json!({"type": "Ready", "$patch": "delete"})), conditions),
        (condition(json!({"type": "DisruptionTarget", "status": "True"})), conditions),
    ] {
        let denied = denial(&pods, "game", &patch).await;
        assert!(denied.contains(expected), "{patch}: {denied:?}");
    }
    let denied = pods.patch("game", &PatchParams::default(), &Patch::Merge(&mark)).await;
    assert!(denied.unwrap_err().to_string().contains("cannot patch resource"));

    // Those rights are all that the observer needs.
    let kubeconfig = NamedTempFile::new().unwrap();
    fs::write(&kubeconfig, bound).unwrap();
    let args = ["--probe-markers", "--kubeconfig", kubeconfig.path().to_str().unwrap()];
    let _observer = Observer::start(&lab, &args).await;
    apply(&namespace, &[marker("idle", by_http())]).await;
    wait_for_marks(&namespace, "game", SUCCEEDED).await;
    wait_for_counts(&namespace, "podprobemarker.podwright.io/idle", ["1", "1"]).await;
    namespace.kubectl(&["delete", "podprobemarker.podwright.io", "idle"]).await;
    wait_for_marks(&namespace, "game", "").await;
}
