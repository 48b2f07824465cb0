use podwright_supervisor::User;
use serde_json::{Value, json};

use super::*;

/// What the user `uid` is told of a willing pod with these changes.
fn refusal(uid: u32, can_mount: bool, spec: Value, container: Value) -> Option<String> {
    let merge = |mut base: Value, changes: Value| {
        base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        base
    };
    let willing = json!({
        "hostNetwork": true,
        "hostPID": true,
        "tolerations": [{"key": TAINT_KEY, "operator": "Exists"}],
        "containers": [merge(json!({"name": "main", "command": ["true"]}), container)],
        "volumes": [
            {"name": "host", "hostPath": {"path": "/srv"}},
            {"name": "token", "projected": {}},
            {"name": "scratch", "emptyDir": {}},
        ],
    });
    // No annotation makes a pod of the API server pass for a file's.
    let metadata = json!({"annotations": {"kubernetes.io/config.source": "file"}});
    let pod = json!({"metadata": metadata, "spec": merge(willing, spec)});
    let rights = Rights { user: User { uid, gid: uid, groups: vec![27] }, can_mount };
    let refusal = check_pod(&serde_json::from_value(pod).unwrap(), Source::Api, &rights).err()?;
    Some(refusal.to_string())
}

/// The field that it names, where only root can mount.
fn refused(uid: u32, spec: Value, container: Value) -> Option<String> {
    Some(refusal(uid, uid == 0, spec, container)?.split_once(": ").unwrap().0.to_owned())
}

#[test]
fn a_clusters_pod_must_ask_for_the_host() {
    assert_eq!(refused(0, json!({}), json!({})), None);
    for (spec, field) in [
        (json!({"tolerations": []}), "spec.tolerations"),
        (json!({"tolerations": [{"operator": "Exists"}]}), "spec.tolerations"),
        (json!({"tolerations": [{"key": TAINT_KEY, "value": "x"}]}), "spec.tolerations"),
        (json!({"tolerations": [{"key": TAINT_KEY, "effect": "NoExecute"}]}), "spec.tolerations"),
        (json!({"hostNetwork": false}), "spec.hostNetwork"),
        (json!({"hostPID": null}), "spec.hostPID"),
    ] {
        assert_eq!(refused(0, spec, json!({})).as_deref(), Some(field));
    }
}

#[test]
fn what_no_host_process_can_honour_is_named() {
    let own = json!({"resources": {"limits": {"cpu": "1"}}});
    assert_eq!(refused(0, own, json!({})).as_deref(), Some("spec.resources"));
    let security = |context| json!({"securityContext": context});
    for (container, field) in [
        (json!({"command": [], "args": ["true"]}), "command"),
        (json!({"resources": {"limits": {"hugepages-2Mi": "2Mi"}}}), "resources"),
        (json!({"ports": [{"containerPort": 80, "hostPort": 81}]}), "ports"),
        (security(json!({"capabilities": {"drop": ["ALL"]}})), "securityContext.capabilities"),
        (
            security(json!({"readOnlyRootFilesystem": true})),
            "securityContext.readOnlyRootFilesystem",
        ),
        (security(json!({"seLinuxOptions": {"type": "t"}})), "securityContext.seLinuxOptions"),
    ] {
        assert_eq!(refused(0, json!({}), container), Some(format!("spec.containers[0].{field}")));
    }
    for (spec, field) in [
        (
            security(json!({"seccompProfile": {"type": "RuntimeDefault"}})),
            "securityContext.seccompProfile",
        ),
        (security(json!({"sysctls": [{"name": "a", "value": "1"}]})), "securityContext.sysctls"),
        (json!({"runtimeClassName": "gvisor"}), "runtimeClassName"),
        (json!({"initContainers": [{"name": "init"}]}), "initContainers[0].command"),
    ] {
        assert_eq!(refused(0, spec, json!({})), Some(format!("spec.{field}")));
    }
}

#[test]
fn only_root_changes_users() {
    for (context, needs_root) in [
        (json!({"runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 27}), false),
        (json!({"runAsUser": 0}), true),
        (json!({"runAsGroup": 27}), true),
        (json!({"supplementalGroups": [27, 28]}), true),
    ] {
        let spec = json!({"securityContext": context});
        assert_eq!(refused(1000, spec.clone(), json!({})).is_some(), needs_root, "{spec}");
        assert_eq!(refused(0, spec, json!({})), None);
    }
}

#[test]
fn only_root_mounts() {
    for (mount, needs_root) in [
        (json!({"name": "token", "mountPath": SERVICE_ACCOUNT_DIR, "readOnly": true}), false),
        (json!({"name": "host", "mountPath": "/srv/"}), false),
        (json!({"name": "host", "mountPath": "/srv", "readOnly": true}), true),
        (json!({"name": "host", "mountPath": "/srv", "subPath": "a"}), true),
        (json!({"name": "host", "mountPath": "/data"}), true),
        (json!({"name": "scratch", "mountPath": SERVICE_ACCOUNT_DIR}), true),
    ] {
        let container = json!({"volumeMounts": [mount]});
        assert_eq!(refused(1000, json!({}), container.clone()).is_some(), needs_root, "{mount}");
        assert_eq!(refused(0, json!({}), container), None);
    }
}

#[test]
fn root_that_cannot_mount_has_no_service_account_for_another_user() {
    let token = json!([{"name": "token", "mountPath": SERVICE_ACCOUNT_DIR}]);
    for (can_mount, shared, own, mounts, is_refused) in [
        (false, Some(1000), None, &token, true),
        (false, None, Some(1000), &token, true),
        (false, Some(1000), Some(0), &token, false),
        (false, Some(1000), None, &json!([]), false),
        (true, Some(1000), None, &token, false),
    ] {
        let spec = json!({"securityContext": {"runAsUser": shared}});
        let container = json!({"securityContext": {"runAsUser": own}, "volumeMounts": mounts});
        let expected = format!("spec.containers[0].volumeMounts[0].mountPath: {CLOSED_ACCOUNT}");
        assert_eq!(refusal(0, can_mount, spec, container), is_refused.then_some(expected));
    }
}
