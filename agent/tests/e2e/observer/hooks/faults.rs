//! An API server that refuses a binding, or cannot be reached.

use std::sync::Arc;

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::*;
use crate::support::wait_until;

const API_SERVER: &str = "127.0.0.1:6443";

/// Passes connections on to the API server. Dropping the result cuts them all.
fn relay(listener: Arc<TcpListener>) -> JoinSet<()> {
    let mut relay = JoinSet::new();
    relay.spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((mut client, _)) = listener.accept().await {
            connections.spawn(async move {
                copy_bidirectional(&mut client, &mut TcpStream::connect(API_SERVER).await?).await
            });
        }
    });
    relay
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_forbidden_binding_is_named_holds_up_no_other_and_starts_once_allowed() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("hooks-forbidden").await;
    namespace.kubectl(&["create", "configmap", "a"]).await;
    let hook = Recorder::new(json!([
        {"name": "maps", "kind": "cm", "namespace": only(&namespace), "nameSelector": ["a"]},
        {"name": "pods", "kind": "Pod", "namespace": only(&namespace)},
    ]))
    .await;
    let kubeconfig = format!("--kubeconfig={}", lab.path("node.kubeconfig").display());
    let mut observer = Observer::spawn(&lab, &[&hook.flag(), &kubeconfig]);

    assert_eq!(hook.summary(1).await, ["pods Synchronization"]);
    assert!(observer.log().contains(r#"the binding "maps" of record cannot be listed yet"#));
    let is_warning = |line: &str| line.contains("WARN") && line.contains("forbidden");
    wait_until("the cause is logged", async || observer.log().lines().any(is_warning)).await;
    assert_eq!(observer.get("/readyz").await, (503, "waiting for: hooks\n".into()));

    let rights = ["--verb=list,watch", "--resource=configmaps", "--resource-name=a"];
    namespace.kubectl(&[&["create", "role", "a"][..], &rights].concat()).await;
    namespace.kubectl(&["create", "rolebinding", "a", "--role=a", "--group=system:nodes"]).await;
    assert_eq!(hook.summary(2).await[1], "maps Synchronization a");
    wait_until("it is ready", async || observer.get("/readyz").await.0 == 200).await;
    observer.stop().await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn hooks_go_on_in_an_outage_and_then_hear_what_they_missed() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("hooks-outage").await;
    let hook = Recorder::new(json!([{
        "name": "pods", "kind": "Pod", "namespace": only(&namespace),
        "executeHookOnEvent": ["Added", "Deleted"],
    }]))
    .await;
    let listener = Arc::new(TcpListener::bind("127.0.0.1:0").await.unwrap());
    let direct = fs::read_to_string(lab.path("admin.kubeconfig")).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    hook.write(".kubeconfig", &direct.replace(API_SERVER, &address));
    let kubeconfig = format!("--kubeconfig={}/.kubeconfig", hook.0.path().display());
    let link = relay(listener.clone());
    let mut observer = Observer::start(&lab, &[&hook.flag(), &kubeconfig]).await;

    hook.write(".busy", "");
    add_pod(&namespace, "a", NODE).await;
    hook.contexts(2).await;
    add_pod(&namespace, "b", NODE).await;
    observer.wait_for_metric(r#"podwright_hook_queue_length{queue="main"}"#, Some(1.0)).await;
    drop(link);
    observer.wait_for_metric("podwright_pod_watch_up", Some(0.0)).await;
    delete_pod(&namespace, "a").await;
    add_pod(&namespace, "a", NODE).await;
    fs::remove_file(hook.0.path().join(".busy")).unwrap();
    assert_eq!(hook.summary(3).await, ["pods Synchronization", "pods Added a", "pods Added b"]);
    assert_eq!(observer.get("/readyz").await.0, 200);

    let _link = relay(listener);
    assert_eq!(hook.summary(5).await[3..], ["pods Deleted a", "pods Added a"]);
    observer.stop().await;
}
