//! What hooks are told, and which ones are refused.

use super::*;
use crate::source::accessor::Widgets;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/hooks");

/// flant/shell-operator#322
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_burst_of_deletions_reaches_a_busy_hook_whole_and_in_order() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("hooks-burst").await;
    for name in ["a", "b", "c", "d", "e", "first"] {
        add_pod(&namespace, name, NODE).await;
    }
    add_pod(&namespace, "elsewhere", "another-node").await;
    let hook = Recorder::new(json!([{
        "name": "pods", "kind": "Pod", "namespace": only(&namespace), "executeHookOnEvent": ["Deleted"],
    }]))
    .await;
    let mut observer = Observer::start(&lab, &[&hook.flag()]).await;

    hook.write(".busy", "");
    delete_pod(&namespace, "first").await;
    hook.contexts(2).await;
    for name in ["d", "a", "e", "c", "b"] {
        delete_pod(&namespace, name).await;
    }
    observer.wait_for_metric(r#"podwright_hook_queue_length{queue="main"}"#, Some(5.0)).await;
    fs::remove_file(hook.0.path().join(".busy")).unwrap();

    let mut expected = vec!["pods Synchronization a b c d e first".to_owned()];
    expected.extend(["first", "d", "a", "e", "c", "b"].map(|name| format!("pods Deleted {name}")));
    assert_eq!(hook.summary(7).await, expected);
    observer.stop().await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn pods_come_and_go_with_the_labels_of_their_namespace() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("hooks-labels").await;
    add_pod(&namespace, "a", NODE).await;
    let hook = Recorder::new(json!([{
        "name": "pods", "kind": "po", "jqFilter": ".metadata.labels",
        "namespace": {"labelSelector": {"matchLabels": {"hooks": namespace.name()}}},
    }]))
    .await;
    let mut observer = Observer::start(&lab, &[&hook.flag()]).await;

    let label = format!("hooks={}", namespace.name());
    lab.kubectl(&["label", "namespace", namespace.name(), &label]).await;
    hook.contexts(2).await;
    let text = "$(touch .owned) `touch .owned` '\"\n";
    namespace.kubectl(&["annotate", "pod", "a", &format!("text={text}")]).await;
    namespace.kubectl(&["label", "pod", "a", "tier=web"]).await;
    let modified = &hook.contexts(3).await[2];
    assert_eq!(modified["filterResult"], json!({"tier": "web"}));
    assert_eq!(modified["object"]["metadata"]["annotations"]["text"], text);
    assert_eq!([&modified["object"]["apiVersion"], &modified["object"]["kind"]], ["v1", "Pod"]);
    lab.kubectl(&["label", "namespace", namespace.name(), "hooks-"]).await;
    let expected = ["pods Synchronization", "pods Added a", "pods Modified a", "pods Deleted a"];
    assert_eq!(hook.summary(4).await, expected);
    assert!(!hook.0.path().join(".owned").exists());
    observer.stop().await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn other_kinds_are_found_by_any_name_and_give_events_and_snapshots() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("hooks-kinds").await;
    namespace.kubectl(&["create", "configmap", "a", "--from-literal=key=1"]).await;
    namespace.kubectl(&["create", "deployment", "idle", "--replicas=0", "--image", PAUSE]).await;
    let hook = Recorder::new(json!([{
        "name": "maps", "kind": "cm", "namespace": only(&namespace), "jqFilter": ".data",
        "nameSelector": {"matchNames": ["a", "b"]}, "includeSnapshotsFrom": ["apps"],
    }, {
        "name": "apps", "kind": "DEPLOYMENTS", "namespace": only(&namespace),
        "labelSelector": {"matchLabels": {"app": "idle"}},
        "fieldSelector": {"matchExpressions": [{"field": "metadata.name", "operator": "!=", "value": "x,y"}]},
        "jqFilter": "[.apiVersion, .kind]", "keepFullObjectsInMemory": false,
        "executeHookOnSynchronization": false, "executeHookOnEvent": [],
    }]))
    .await;
    let mut observer = Observer::start(&lab, &[&hook.flag()]).await;

    namespace.kubectl(&["label", "configmap", "a", "ignored=yes"]).await;
    namespace.kubectl(&["patch", "configmap", "a", "-p", r#"{"data": {"key": "2"}}"#]).await;
    namespace.kubectl(&["delete", "configmap", "a"]).await;
    hook.contexts(3).await;
    namespace.kubectl(&["create", "configmap", "unnamed"]).await;
    namespace.kubectl(&["create", "configmap", "b"]).await;
    let expected = ["maps Synchronization a", "maps Modified a", "maps Deleted a", "maps Added b"];
    assert_eq!(hook.summary(4).await, expected);
    let deleted = &hook.contexts(4).await[2];
    assert_eq!(deleted["filterResult"], json!({"key": "2"}));
    assert_eq!(deleted["object"]["metadata"].get("managedFields"), None);
    assert_eq!(
        deleted["snapshots"],
        json!({"apps": [{"filterResult": ["apps/v1", "Deployment"]}]})
    );
    observer.stop().await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_kind_that_is_installed_later_is_waited_for() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("hooks-late").await;
    let version = format!("{}/v1", Widgets::group(&namespace));
    let hook = Recorder::new(json!([{"kind": "Widget", "apiVersion": version}])).await;
    let mut observer = Observer::spawn(&lab, &[&hook.flag()]);
    observer.wait_for_log("a hook waits for the kind \"widget\"").await;
    assert_eq!(observer.get("/readyz").await.0, 503);

    let widgets = Widgets::install(&namespace, "Cluster").await;
    hook.contexts(1).await;
    namespace.apply(&widgets.object("a", 1).to_string()).await;
    drop(widgets);
    let summary = hook.summary(3).await;
    assert_eq!(
        summary,
        ["kubernetes Synchronization", "kubernetes Added a", "kubernetes Deleted a"]
    );
    observer.stop().await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_hook_that_cannot_work_ends_the_observer_with_the_reason() {
    let lab = Lab::shared().await;
    let refusal = async |hook: &Recorder, reason: &str| {
        let mut observer = Observer::spawn(&lab, &[&hook.flag()]);
        assert_eq!(observer.exit().await.code(), Some(1));
        assert!(observer.log().contains(reason), "{reason}");
    };
    let hook = Recorder::new(json!([{"kind": "Node", "namespace": {"nameSelector": ["a"]}}])).await;
    refusal(&hook, "selects by namespace, but nodes have none").await;
    let hook = Recorder::new(json!([{"kind": "Pod", "grouping": "a"}])).await;
    refusal(&hook, "record --config: kubernetes[0].grouping: there is no such key").await;
    install(&hook.0.path().join("record"), "#!/bin/sh\r\necho\r\n").await;
    refusal(&hook, "CRLF").await;
    install(&hook.0.path().join("record"), "#!/bin/sh\nexec yes").await;
    refusal(&hook, "it printed more than 1 MiB").await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_examples_work() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("hooks-examples").await;
    let folder = tempfile::tempdir().unwrap();
    let targets = folder.path().join("targets.json");
    for name in ["pod-phases.sh", "scrape-targets.sh"] {
        let wrapper =
            format!("#!/bin/sh\nTARGETS_FILE={targets:?} exec '{EXAMPLES}/{name}' \"$@\"");
        install(&folder.path().join(name), &wrapper).await;
    }
    let mut observer =
        Observer::start(&lab, &["--hooks-dir", folder.path().to_str().unwrap()]).await;

    add_pod(&namespace, "a", NODE).await;
    namespace.kubectl(&["label", "pod", "a", "metrics-port=9100"]).await;
    let ip = namespace.wait_for_phase("a", "Running").await.status.unwrap().pod_ip.unwrap();
    let wanted = json!([{
        "targets": [format!("{ip}:9100")], "labels": {"namespace": namespace.name(), "pod": "a"},
    }]);
    let read = || serde_json::from_slice::<Value>(&fs::read(&targets).ok()?).ok();
    wait_for("the pod is a target", async || read().filter(|list| *list == wanted)).await;
    delete_pod(&namespace, "a").await;
    for state in ["Pending", "Running", "gone"] {
        observer
            .wait_for_log(&format!("hook pod-phases.sh: {}/a is {state}", namespace.name()))
            .await;
    }
    wait_for("no target is left", async || read().filter(|list| *list == json!([]))).await;
    observer.stop().await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_binding_on_a_removed_beta_version_gets_the_stable_one() {
    let lab = Lab::shared().await;
    let hook = Recorder::new(json!([{
        "apiVersion": "rbac.authorization.k8s.io/v1beta1", "kind": "ClusterRole", "nameSelector": ["view"],
    }]))
    .await;
    let observer = Observer::start(&lab, &[&hook.flag()]).await;
    let role = &hook.contexts(1).await[0]["objects"][0]["object"];
    assert_eq!(role["apiVersion"], "rbac.authorization.k8s.io/v1");
    observer.wait_for_log("so a hook gets that of rbac.authorization.k8s.io/v1").await;
}
