//! Credential provider plugins, with the lab's registry that wants a password.

use std::fs;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::support::{Cleanup, Lab, NODE, install, pod_with};

const VERSION: &str = "credentialprovider.kubelet.k8s.io/v1";
const ROLE: &str = "registry-audience";
const PLUGIN: &str = r#"#!/bin/sh
cat >>"$0.requests"
echo "the password is $PASSWORD" >&2
[ "$1" = succeed ] || exit 1
cat <<END
{"apiVersion": "credentialprovider.kubelet.k8s.io/v1", "kind": "CredentialProviderResponse",
 "cacheKeyType": "Registry", "auth": {"127.0.0.1:5001": {"username": "lab", "password": "$PASSWORD"}}}
END
"#;

fn provider(name: &str, argument: &str) -> Value {
    json!({
        "name": name,
        "apiVersion": VERSION,
        "matchImages": [format!("127.0.0.1:5001/by-{name}")],
        "defaultCacheDuration": "1h",
        "args": [argument],
        "env": [{"name": "PASSWORD", "value": "lab-password"}],
    })
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn plugins_give_the_logins_for_their_images() {
    let lab = Lab::exclusive().await;
    let (namespace, folder) = (lab.namespace("providers").await, tempfile::tempdir().unwrap());
    let mut providers =
        [provider("node", "succeed"), provider("token", "succeed"), provider("broken", "fail")];
    providers[1]["tokenAttributes"] = json!({
        "serviceAccountTokenAudience": "lab-registry",
        "cacheType": "ServiceAccount",
        "requireServiceAccount": true,
        "requiredServiceAccountAnnotationKeys": ["lab.test/role"],
    });
    for name in ["node", "token", "broken"] {
        install(&folder.path().join(name), PLUGIN).await;
        lab.script(&["image", &format!("by-{name}:1")]).await;
    }
    let config = json!({"apiVersion": "kubelet.config.k8s.io/v1", "kind": "CredentialProviderConfig", "providers": providers});
    fs::write(folder.path().join("providers.json"), config.to_string()).unwrap();

    let _role = Cleanup::new("kubectl", &["delete", "clusterrole,clusterrolebinding", ROLE]);
    let verb = "request-serviceaccounts-token-audience";
    let rule = json!({"apiGroups": [""], "resources": ["lab-registry"], "verbs": [verb]});
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": ROLE}, "rules": [rule]});
    namespace.apply(&role.to_string()).await;
    lab.kubectl(&[
        "create",
        "clusterrolebinding",
        ROLE,
        "--clusterrole",
        ROLE,
        "--group=system:nodes",
    ])
    .await;
    namespace.kubectl(&["annotate", "serviceaccount/default", "lab.test/role=puller"]).await;
    let [config, bin_dir] = ["config", "bin-dir"]
        .map(|flag| format!("--image-credential-provider-{flag}={}", folder.path().display()));
    let log = lab.follow_log();
    let _agent = lab.agent_with(&[&config, &bin_dir, "--log-level=debug"]).await;

    let has_failed_to_pull = |pod: &Pod| json!(pod.status).to_string().contains("failed to pull");
    for (name, plugin) in [("a", "node"), ("b", "node"), ("c", "token"), ("d", "broken")] {
        let image = format!("127.0.0.1:5001/by-{plugin}:1");
        let main = json!({"name": "main", "image": image, "imagePullPolicy": "Always", "command": ["true"]});
        let spec = json!({"nodeName": NODE, "restartPolicy": "Never", "containers": [main]});
        namespace.apply(&pod_with(name, spec).to_string()).await;
        match plugin {
            "broken" => namespace.wait_for_pod(name, has_failed_to_pull).await,
            _ => namespace.wait_for_phase(name, "Succeeded").await,
        };
    }

    // A second request would follow the first, and the file would not be one JSON value.
    let [of_node, of_token] = ["node", "token"].map(|name| {
        let requests = fs::read(folder.path().join(format!("{name}.requests"))).unwrap();
        serde_json::from_slice::<Value>(&requests).unwrap()
    });
    let image = "127.0.0.1:5001/by-node";
    assert_eq!(
        of_node,
        json!({"apiVersion": VERSION, "kind": "CredentialProviderRequest", "image": image})
    );
    assert_eq!(of_token["serviceAccountAnnotations"], json!({"lab.test/role": "puller"}));
    let token = of_token["serviceAccountToken"].as_str().unwrap();
    let log = log();
    assert!(log.contains("broken gave no login for 127.0.0.1:5001/by-broken:1"), "{log}");
    assert!(!log.contains("lab-password") && !log.contains(token));
    namespace.kubectl(&["delete", "pods", "--all"]).await;
}
