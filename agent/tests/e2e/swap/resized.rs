//! Pods that have been resized, or wait to be, pass between the two agents.

use super::*;

/// One restarts for a resize of its memory, and the other does not.
const PODS: [(&str, &str); 2] = [("rigid", "RestartContainer"), ("supple", "NotRequired")];

async fn resize(namespace: &Namespace, resources: Value) {
    let patch = json!({"spec": {"containers": [{"name": "main", "resources": resources}]}});
    for (name, _) in PODS {
        let patch = patch.to_string();
        namespace.kubectl(&["patch", "pod", name, "--subresource=resize", "-p", &patch]).await;
    }
}

/// Both pods have this much memory and their first CPU, by an agent that has seen their last change.
async fn assert_size(namespace: &Namespace, mib: u64, pending: Option<&str>, restarts: u64) {
    let limit = "cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes 2>/dev/null; true";
    for (name, policy) in PODS {
        let has_settled = |pod: &Pod| {
            let status = json!(pod.status);
            let conditions = status["conditions"].as_array().into_iter().flatten();
            let resizes = conditions.filter(|it| it["type"].to_string().contains("Resize"));
            let main = &status["containerStatuses"][0];
            status["observedGeneration"] == json!(pod.metadata.generation)
                && resizes.map(|it| it["reason"].as_str()).eq(pending.map(Some))
                && main["resources"]["limits"]["memory"] == format!("{mib}Mi")
                && main["ready"] == true
        };
        let main =
            &json!(namespace.wait_for_pod(name, has_settled).await.status)["containerStatuses"][0];
        assert_eq!(main["allocatedResources"]["cpu"], "10m");
        assert_eq!(
            main["restartCount"],
            if policy == "NotRequired" { 0 } else { restarts },
            "{name}"
        );
        assert_eq!(shell(namespace, name, limit).await.trim(), (mib << 20).to_string());
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn each_agent_carries_on_from_the_sizes_that_the_other_granted() {
    let lab = Lab::exclusive().await;
    let namespace = &lab.namespace("swap").await;
    let turns = Turns { lab: &lab, namespace };
    let size =
        |cpu: &str, memory: &str| json!({"requests": {"cpu": cpu}, "limits": {"memory": memory}});
    for (name, policy) in PODS {
        let mut pod = pod(name, json!([]));
        let main = &mut pod["spec"]["containers"][0];
        main["resources"] = size("10m", "64Mi");
        main["resizePolicy"] = json!([{"resourceName": "memory", "restartPolicy": policy}]);
        namespace.apply(&pod.to_string()).await;
    }
    assert_size(namespace, 64, None, 0).await;
    resize(namespace, size("10m", "80Mi")).await;
    assert_size(namespace, 80, None, 1).await;
    resize(namespace, size("9000", "96Mi")).await;
    assert_size(namespace, 80, Some("Infeasible"), 1).await;

    // A kubelet that took the spec for the pods' size would reject them.
    turns.kubelet().await;
    resize(namespace, size("9001", "96Mi")).await;
    assert_size(namespace, 80, Some("Infeasible"), 1).await;
    resize(namespace, size("10m", "96Mi")).await;
    assert_size(namespace, 96, None, 2).await;
    resize(namespace, size("9000", "128Mi")).await;
    assert_size(namespace, 96, Some("Infeasible"), 2).await;

    turns.podwright().await;
    resize(namespace, size("9001", "128Mi")).await;
    assert_size(namespace, 96, Some("Infeasible"), 2).await;
    resize(namespace, size("10m", "128Mi")).await;
    assert_size(namespace, 128, None, 3).await;
}
