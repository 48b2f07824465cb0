//! What a cluster sees of static pods.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::*;
use crate::support::{container_id, wait_until};

/// The keys whose values differ from run to run, or between agents by design.
const VARYING: &str = "uid containerID imageID startTime startedAt lastTransitionTime \
    creationTimestamp resourceVersion managedFields kubernetes.io/config.hash \
    kubernetes.io/config.mirror kubernetes.io/config.seen";

fn mask(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask),
        Value::Object(fields) => {
            for (name, field) in fields {
                if VARYING.split_whitespace().any(|varying| varying == name) {
                    *field = "...".into();
                }
                mask(field);
            }
        }
        _ => {}
    }
}

/// `kubeadm-mirror.json` is what the kubelet 1.34 gives. This test passes on it too, and leaves
/// what it saw in the lab's folder under that name.
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_pod_in_kubeadms_style_is_mirrored_as_by_the_kubelet() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("static").await;
    let (manifest, name) = (Manifest::new(&lab, &namespace), web());
    let folder = lab.path("").display().to_string();
    let text = include_str!("kubeadm.yaml").replace("NAMESPACE", namespace.name());
    manifest.write_text(&text.replace("LAB/", &folder));
    let first = namespace.wait_for_ready(&name).await;
    assert_eq!(namespace.kubectl(&["logs", &name]).await, "serving\n");
    assert_eq!(namespace.kubectl(&["exec", &name, "--", "cat", "/data/livez"]).await, "ok\n");

    namespace.kubectl(&["delete", "pod", &name, "--wait=false"]).await;
    namespace.wait_for_pod(&name, |pod| pod.uid() != first.uid()).await;
    assert_eq!(container_id(&namespace.wait_for_ready(&name).await), container_id(&first));

    drop(manifest);
    let is_gone = async || matches!(namespace.api::<Pod>().get_opt(&name).await, Ok(None));
    wait_until("the mirror goes with its file", is_gone).await;

    let mut mirror = json!(first);
    mask(&mut mirror);
    let seen =
        format!("{mirror:#}\n").replace(&folder, "LAB/").replace(namespace.name(), "NAMESPACE");
    fs::write(lab.path("kubeadm-mirror.json"), &seen).unwrap();
    let diff = similar::TextDiff::from_lines(include_str!("kubeadm-mirror.json"), &seen);
    assert!(diff.ratio() == 1.0, "{}", diff.unified_diff());
}

/// kubernetes/kubernetes#112814, #104648 and #67537, one after the other.
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn runs_never_overlap_and_need_no_api_server() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("static").await;
    let journal = lab.path(&format!("run/{}", namespace.name()));
    let spec = |version: &str| {
        let mut container = script(&format!(
            "trap 'echo stopping >> /j; sleep 2; echo -{version} >> /j; exit' TERM
             echo +{version} >> /j; sleep 3600 & wait"
        ));
        container["volumeMounts"] = json!([{"name": "j", "mountPath": "/j"}]);
        let volume = json!({"name": "j", "hostPath": {"path": journal, "type": "FileOrCreate"}});
        json!({"containers": [container], "volumes": [volume]})
    };
    let read = || fs::read_to_string(&journal).unwrap_or_default().replace('\n', " ");
    let reaches = async |end: &str| wait_until(end, async || read().contains(end)).await;

    let manifest = Manifest::new(&lab, &namespace);
    manifest.write(spec("a"));
    let first = namespace.wait_for_ready(&web()).await;
    reaches("+a").await;
    lab.kill("node").await;
    lab.kill("apiserver").await;
    manifest.write(spec("b"));
    lab.again("node").await;
    reaches("+a stopping -a +b").await;

    fs::remove_file(&manifest.path).unwrap();
    reaches("+b stopping").await;
    manifest.write(spec("b"));
    reaches("+b stopping -b +b").await;

    lab.kill("node").await;
    manifest.write_text("kind: [");
    lab.again("node").await;
    lab.again("apiserver").await;
    namespace.wait_for_pod(&web(), |pod| pod.uid() != first.uid()).await;
    namespace.wait_for_ready(&web()).await;
    assert_eq!(read(), "+a stopping -a +b stopping -b +b ");
}
