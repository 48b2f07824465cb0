//! Reading what pods refer to, under the Node authorizer.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use node_sync::ApiCluster;
use pod_manager::{Cluster, Lookup, Subscription};

use super::*;

async fn wait_for_state<T>(subscription: &Subscription<T>, holds: impl Fn(&Lookup<T>) -> bool) {
    wait_until("the subscription shows it", async || holds(&subscription.borrow())).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_node_reads_what_its_pods_refer_to_and_nothing_else() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("references").await;
    let (ns, cluster) = (namespace.name(), ApiCluster::new(lab.node_client().await, NODE));
    let (foreign, services) = (cluster.secret(ns, "foreign"), cluster.services());
    let mut user = pod("user", "true");
    user["spec"]["volumes"] = json!([
        {"name": "a", "configMap": {"name": "settings"}},
        {"name": "b", "persistentVolumeClaim": {"claimName": "data"}},
    ]);
    namespace.apply(&user.to_string()).await;

    let uid = namespace.api::<Pod>().get("user").await.unwrap().uid();
    let bound =
        json!({"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "user", "uid": uid}});
    let token = cluster.token(ns, "default", serde_json::from_value(bound).unwrap()).await.unwrap();
    assert!(token.expires_at > std::time::SystemTime::now() && token.value.starts_with("ey"));
    for missing in
        [cluster.claim(ns, "data").await.err(), cluster.runtime_class("none").await.err()]
    {
        assert!(missing.as_ref().unwrap().to_string().contains("not found"), "{missing:?}");
    }

    let settings = cluster.config_map(ns, "settings");
    wait_for_state(&settings, |state| matches!(state, Lookup::Absent)).await;
    namespace.kubectl(&["create", "configmap", "settings", "--from-literal=k=v"]).await;
    wait_for_state(
        &settings,
        |state| matches!(state, Lookup::Present(map) if json!(map.data)["k"] == "v"),
    )
    .await;
    namespace.kubectl(&["delete", "configmap", "settings"]).await;
    wait_for_state(&settings, |state| matches!(state, Lookup::Absent)).await;
    wait_for_state(&foreign, |state| matches!(state, Lookup::Failed(_))).await;

    namespace.kubectl(&["create", "service", "clusterip", "headless", "--clusterip=None"]).await;
    namespace.kubectl(&["create", "service", "clusterip", "db", "--tcp=5432"]).await;
    wait_for_state(&services, |state| {
        let Lookup::Present(all) = state else { return false };
        let ours = all.iter().filter(|service| service.metadata.namespace.as_deref() == Some(ns));
        ours.map(|service| service.name_any()).eq(["db"])
    })
    .await;
}
