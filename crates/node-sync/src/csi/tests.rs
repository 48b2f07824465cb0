use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use pod_manager::{
    Lookup,
    csi::{Csi, SeLinuxMount},
};
use serde_json::{Value, from_value, json};
use tokio::sync::watch;

use super::in_use;
use crate::{
    ApiCluster, Config,
    fake::{Server, refused},
};

const STAGED: &str = "kubernetes.io/csi/d^staged";

fn node(version: u32, status: Value) -> Lookup<Node> {
    let metadata = json!({"name": "n", "uid": "u", "resourceVersion": version.to_string()});
    Lookup::Present(from_value(json!({"metadata": metadata, "status": status})).unwrap())
}

#[tokio::test(start_paused = true)]
async fn the_list_waits_for_the_disk_and_is_put_right_whenever_it_is_wrong() {
    let (server, root) = (Server::new(), tempfile::tempdir().unwrap());
    let record = root.path().join("pods/u/volumes/kubernetes.io~csi/pv");
    std::fs::create_dir_all(&record).unwrap();
    std::fs::write(record.join("vol_data.json"), r#"{"driverName":"d","volumeHandle":"staged"}"#)
        .unwrap();
    let api = server.api();
    let csi = Csi::new(
        "n",
        root.path(),
        SeLinuxMount::Disabled,
        Arc::new(ApiCluster::new(api.0.clone(), "n")),
    );
    let config = Config { csi: Some(csi.clone()), ..Config::new(Node::default()) };
    let (nodes, subscription) =
        watch::channel(node(1, json!({"volumesInUse": [STAGED, "unmounted"]})));
    tokio::spawn(async move { in_use::publish(&api, &config, subscription).await });
    let written = async || {
        Value::from_iter(
            server.seen().await.iter().map(|it| it.body["status"]["volumesInUse"].clone()),
        )
    };
    assert_eq!(written().await, json!([]));

    tokio::spawn(async move { csi.run().await });
    assert_eq!(written().await, json!([[STAGED]]));
    // The watch is behind the write.
    nodes.send_replace(node(2, json!({"volumesInUse": [STAGED, "unmounted"]})));
    assert_eq!(written().await, json!([]));

    let mut answers = [refused(500, "", "busy")].into_iter();
    server.answer(move |_| {
        answers.next().unwrap_or((200, json!({"metadata": {"resourceVersion": "102"}})))
    });
    nodes.send_replace(node(101, json!({"volumesAttached": [{"name": STAGED, "devicePath": ""}]})));
    assert_eq!(written().await, json!([[STAGED], [STAGED]]));
}
