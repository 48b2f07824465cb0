//! The contract, with nothing going wrong.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use pod_source::PodFilter;
use resource_watch::{Event, Query, Watch};
use serde_json::json;
use tokio::time::timeout;

use super::{Follower, Pods, config, http2, proxy::Proxy};
use crate::support::{DEADLINE, Lab, wait_until};

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_pods_life_is_told_in_order_with_what_changed_and_why_it_went() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("source").await;
    let pods = Pods::new(lab.client(), namespace.name(), namespace.name());
    Pods::new(lab.client(), namespace.name(), "another-node").create("elsewhere").await;
    let client = http2(config(&lab.path("admin.kubeconfig")));
    let mut source =
        Follower::start(client, PodFilter::node(namespace.name()).labels("app in (web, shop)"));
    source.expect(&["ADD"]).await;

    pods.create("a").await;
    let status = Patch::Merge(json!({"status": {"phase": "Running"}}));
    pods.api.patch_status("a", &PatchParams::default(), &status).await.unwrap();
    pods.label("a", "shop").await;
    pods.patch("a", json!({"spec": {"activeDeadlineSeconds": 1000}})).await;
    source.expect(&["ADD a", "UPDATE a status", "UPDATE a metadata", "UPDATE a spec"]).await;

    pods.label("a", "db").await;
    pods.label("a", "web").await;
    source.expect(&["REMOVE a filtered", "ADD a"]).await;

    pods.delete("a", 30).await;
    source.expect(&["UPDATE a deletion"]).await;
    pods.delete("a", 0).await;
    source.expect(&["UPDATE a deletion", "REMOVE a deleted"]).await;

    // Even a forced deletion is not taken for a change of labels.
    pods.create("a").await;
    pods.delete("a", 0).await;
    source.expect(&["ADD a", "UPDATE a deletion", "REMOVE a deleted"]).await;
    assert_eq!(source.health().errors, 0);
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn pods_come_and_go_with_the_labels_of_their_namespace() {
    let lab = Lab::shared().await;
    let (red, blue) = (lab.namespace("source").await, lab.namespace("source").await);
    for (namespace, name) in [(&red, "red"), (&blue, "blue")] {
        Pods::new(lab.client(), namespace.name(), red.name()).create(name).await;
    }
    let label = format!("{}=yes", red.name());
    lab.kubectl(&["label", "namespace", red.name(), &label]).await;
    let filter =
        PodFilter::node(red.name()).namespace_labels(format!("{} in (yes), !retired", red.name()));
    let mut source = Follower::start(lab.client(), filter);
    source.expect(&["ADD red"]).await;
    lab.kubectl(&["label", "namespace", blue.name(), &label]).await;
    lab.kubectl(&["label", "namespace", red.name(), "retired=yes"]).await;
    source.expect(&["ADD blue", "REMOVE red filtered"]).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn more_watches_than_one_connection_allows_share_a_few() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("source").await;
    let proxy = Proxy::start(config(&lab.path("admin.kubeconfig"))).await;
    let client = http2(proxy.config.clone());
    client.apiserver_version().await.unwrap();

    let query = Query::all().namespace(namespace.name()).name("shared");
    let watches = (0..250).map(|_| {
        let mut watch = Watch::<ConfigMap>::new(client.clone(), query.clone());
        let monitor = watch.monitor();
        (
            monitor,
            tokio::spawn(async move { while !matches!(watch.next().await, Event::Added(_)) {} }),
        )
    });
    let (monitors, tasks): (Vec<_>, Vec<_>) = watches.unzip();
    wait_until("all are watching at once", async || {
        monitors.iter().all(|one| one.health().watching)
    })
    .await;
    namespace.kubectl(&["create", "configmap", "shared"]).await;
    timeout(DEADLINE, futures_util::future::try_join_all(tasks)).await.unwrap().unwrap();
    // Three hold them. Requests that end early can leave one unused, to be closed and opened again.
    assert!((3..10).contains(&proxy.accepted()), "{} connections", proxy.accepted());
}
