//! Which pods may use an image that another pod has pulled with its Secret.

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::{
    support::{Lab, Namespace, has_restarted, main_status},
    swap::pod,
};

/// Adds an image that is like no other to both registries, and returns its name in the private one.
pub(crate) async fn push(lab: &Lab, namespace: &Namespace, version: &str) -> String {
    let ns = namespace.name();
    let config = json!({"Env": ["PATH=/bin", format!("OWNER={ns}"), format!("VERSION={version}")]});
    lab.script(&["image", &format!("{ns}/app:1"), &config.to_string()]).await;
    format!("127.0.0.1:5001/{ns}/app:1")
}

pub(crate) async fn set_login(namespace: &Namespace, password: &str) {
    let logins = json!({"auths": {"127.0.0.1:5001": {"username": "lab", "password": password}}});
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "login"},
        "type": "kubernetes.io/dockerconfigjson",
        "stringData": {".dockerconfigjson": logins.to_string()},
    });
    namespace.apply(&secret.to_string()).await;
}

/// It names the Secret of [`set_login`].
pub(crate) fn pod_of(name: &str, image: &str, policy: &str) -> Value {
    let mut pod = pod(name, json!([]));
    pod["spec"]["imagePullSecrets"] = json!([{"name": "login"}]);
    let main = &mut pod["spec"]["containers"][0];
    (main["image"], main["imagePullPolicy"]) = (image.into(), policy.into());
    pod
}

async fn starts(namespace: &Namespace, name: &str, image: &str, policy: &str) -> bool {
    namespace.apply(&pod_of(name, image, policy).to_string()).await;
    let is_decided = |pod: &Pod| {
        let status = main_status(pod);
        let reason = status["state"]["waiting"]["reason"].as_str();
        status["ready"] == true || reason.is_some_and(|reason| reason.contains("Image"))
    };
    main_status(&namespace.wait_for_pod(name, is_decided).await)["ready"] == true
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn an_image_is_only_for_those_who_could_pull_it() {
    let lab = Lab::shared().await;
    let (owner, other) = tokio::join!(lab.namespace("owner"), lab.namespace("other"));
    let image = push(&lab, &owner, "1").await;
    set_login(&owner, "lab-password").await;
    set_login(&other, "guess").await;
    assert!(starts(&owner, "first", &image, "IfNotPresent").await);
    let first = main_status(&owner.wait_for_ready("first").await);
    let digest = first["imageID"].as_str().expect("a digest");

    let started = tokio::join!(
        starts(&other, "by-tag", &image, "IfNotPresent"),
        starts(&other, "by-digest", digest, "IfNotPresent"),
        starts(&other, "never", &image, "Never"),
    );
    assert_eq!(started, (false, false, false));

    // The registry knows no such password, so a pull would fail.
    set_login(&owner, "rotated").await;
    assert!(starts(&owner, "second", digest, "Never").await);

    owner.kubectl(&["delete", "secret", "login"]).await;
    assert!(!starts(&owner, "third", &image, "Never").await);
    owner.try_kubectl(&["exec", "first", "--", "kill", "1"]).await;
    owner.wait_for_pod("first", has_restarted).await;
}
