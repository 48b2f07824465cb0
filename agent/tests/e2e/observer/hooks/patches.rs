//! What hooks write to `KUBERNETES_PATCH_PATH`.

use k8s_openapi::api::core::v1::{ConfigMap, Service};

use super::*;

/// A hook that writes the operations once, and then ends with `code`.
async fn writer(operations: &[Value], code: u8) -> Recorder {
    let binding = json!({"kind": "ns", "nameSelector": ["default"], "allowFailure": true});
    let hook = Recorder::new(json!([binding])).await;
    hook.write(".patch", &operations.iter().map(Value::to_string).collect::<String>());
    let script = format!(
        "#!/bin/sh\n[ $# = 0 ] || exec cat .config\ncat .patch > \"$KUBERNETES_PATCH_PATH\"; exit {code}"
    );
    install(&hook.0.path().join("record"), &script).await;
    hook
}

fn on(namespace: &Namespace, kind: &str, name: &str, mut operation: Value) -> Value {
    (operation["kind"], operation["name"]) = (kind.into(), name.into());
    operation["namespace"] = namespace.name().into();
    operation
}

fn create(namespace: &Namespace, operation: &str, name: &str, data: Value) -> Value {
    let metadata = json!({"namespace": namespace.name(), "name": name});
    let object =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    json!({"operation": operation, "object": object})
}

async fn maps(namespace: &Namespace) -> Value {
    let all = namespace.api::<ConfigMap>().list(&Default::default()).await.expect("a list");
    let ours = all.into_iter().filter(|it| it.metadata.name.as_deref() != Some("kube-root-ca.crt"));
    let ours = ours.filter(|it| it.metadata.deletion_timestamp.is_none());
    ours.map(|it| (it.metadata.name.unwrap_or_default(), json!(it.data))).collect()
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn every_operation_is_carried_out_in_order() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("hooks-patch").await;
    let on = |name, operation| on(&namespace, "cm", name, operation);
    let create = |operation, name, data| create(&namespace, operation, name, data);
    let mut operations = vec![
        create("Create", "kept", json!({"a": "1"})),
        create("CreateIfNotExists", "kept", json!({"a": "2"})),
        create("CreateOrUpdate", "edited", json!({"old": "1"})),
        create("CreateOrUpdate", "edited", json!({"a": "1", "b": "1"})),
        on("edited", json!({"operation": "MergePatch", "mergePatch": "data: {c: '3'}"})),
        on(
            "edited",
            json!({"operation": "JSONPatch", "jsonPatch": [{"op": "remove", "path": "/data/b"}]}),
        ),
        on("edited", json!({"operation": "JQPatch", "jqFilter": ".data.a += .data.c"})),
        on("absent", json!({"operation": "JQPatch", "jqFilter": ".", "ignoreMissingObject": true})),
        on("absent?x", json!({"operation": "Delete"})),
    ];
    for (operation, name) in
        [("Delete", "x"), ("DeleteInBackground", "y"), ("DeleteNonCascading", "z")]
    {
        operations.push(create("CreateIfNotExists", name, json!({})));
        operations.push(on(name, json!({"operation": operation})));
    }
    let hook = writer(&operations, 0).await;
    let observer = Observer::start(&lab, &[&hook.flag()]).await;
    let succeeded = r#"podwright_hook_runs_total{hook="record",outcome="succeeded"}"#;
    assert_eq!(observer.metric(succeeded).await, Some(1.0));
    assert_eq!(
        maps(&namespace).await,
        json!({"kept": {"a": "1"}, "edited": {"a": "13", "c": "3"}})
    );
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_refused_operation_fails_the_run_but_not_the_rest_and_shows_no_secret() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("hooks-refused").await;
    namespace.kubectl(&["create", "secret", "generic", "key"]).await;
    let invalid = json!({"operation": "MergePatch", "mergePatch": {"data": {"a": "hunter2!"}}});
    let hook = writer(
        &[
            on(&namespace, "Secret", "key", invalid),
            on(&namespace, "cm", "absent", json!({"operation": "MergePatch", "mergePatch": {}})),
            create(&namespace, "Create", "once", json!({"a": "1"})),
            create(&namespace, "Create", "once", json!({"a": "2"})),
        ],
        0,
    )
    .await;
    let observer = Observer::start(&lab, &[&hook.flag()]).await;
    let name = namespace.name();
    observer
        .wait_for_log(&format!("3 of its operations failed; the first, on secret {name}/key: 4"))
        .await;
    assert!(!observer.log().contains("hunter2"));
    assert_eq!(maps(&namespace).await, json!({"once": {"a": "1"}}));
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn of_a_failed_hook_only_the_marked_patches_of_a_status_apply() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("hooks-failed").await;
    namespace
        .kubectl(&["create", "service", "externalname", "db", "--external-name=db.example"])
        .await;
    let report = |reason: &str, is_marked: bool| {
        let condition = json!({"type": "Hooked", "status": "False", "reason": reason, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let patch = json!({
            "operation": "MergePatch", "subresource": "/status", "ignoreHookError": is_marked,
            "mergePatch": {"status": {"conditions": [condition]}},
        });
        on(&namespace, "Service", "db", patch)
    };
    let operations = [
        report("Marked", true),
        report("Unmarked", false),
        create(&namespace, "Create", "a", json!({})),
    ];
    let hook = writer(&operations, 1).await;
    let _observer = Observer::start(&lab, &[&hook.flag()]).await;
    let service = namespace.api::<Service>().get("db").await.unwrap();
    assert_eq!(service.status.unwrap().conditions.unwrap()[0].reason, "Marked");
    assert_eq!(maps(&namespace).await, json!({}));
}
