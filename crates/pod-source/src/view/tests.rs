use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::*;

fn pod() -> Value {
    json!({
        "metadata": {
            "uid": "1", "namespace": "shop", "name": "web", "resourceVersion": "7",
            "creationTimestamp": "2025-01-01T00:00:00Z",
            "labels": {"tier": "", "app": "web"},
            "annotations": {"kubernetes.io/config.mirror": "abc", "note": "\"é\"\n"},
            "ownerReferences": [
                {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d", "uid": "2", "controller": true},
                {"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "3"},
            ],
        },
        "spec": {
            "initContainers": [{"name": "seed", "image": "seed:1"}, {"name": "proxy", "image": "proxy:1", "restartPolicy": "Always"}],
            "containers": [{"name": "web", "image": "web:1", "restartPolicy": "Always"}, {"name": "cache", "image": "cache:1"}],
            "ephemeralContainers": [{"name": "debug", "image": "sh"}],
        },
        "status": {
            "phase": "Running", "podIP": "10.1.0.7", "podIPs": [{"ip": "10.1.0.7"}, {"ip": "fd00::7"}], "hostIP": "10.0.0.1",
            "initContainerStatuses": [{"name": "seed", "containerID": "cri-o://s"}],
            "containerStatuses": [
                {"name": "cache", "image": "docker.io/cache:1", "containerID": "cri-o://c", "lastState": {}},
                {"name": "web", "containerID": "cri-o://w2", "restartCount": 1, "lastState": {"terminated": {"containerID": "cri-o://w1"}}},
            ],
        },
    })
}

fn view(pod: &Value) -> PodView {
    PodView::from_json(&pod.to_string()).unwrap()
}

#[test]
fn a_view_has_what_the_docs_list() {
    let (pod, view) = (pod(), view(&pod()));
    let expected = json!({
        "uid": "1", "namespace": "shop", "name": "web", "creationTimestamp": "2025-01-01T00:00:00Z",
        "labels": pod["metadata"]["labels"], "annotations": pod["metadata"]["annotations"],
        "owners": [
            {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d", "uid": "2", "controller": true},
            {"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "3", "controller": false},
        ],
        "phase": "Running", "hostNetwork": false, "ips": ["10.1.0.7", "fd00::7"], "hostIPs": ["10.0.0.1"],
        "containers": [
            {"name": "seed", "kind": "init", "image": "seed:1", "id": "cri-o://s", "restartCount": 0},
            {"name": "proxy", "kind": "sidecar", "image": "proxy:1", "restartCount": 0},
            {"name": "web", "kind": "regular", "image": "web:1", "id": "cri-o://w2", "previousId": "cri-o://w1", "restartCount": 1},
            {"name": "cache", "kind": "regular", "image": "cache:1", "id": "cri-o://c", "restartCount": 0},
            {"name": "debug", "kind": "ephemeral", "image": "sh", "restartCount": 0},
        ],
    });
    assert_eq!(json!(view), expected);
    assert_eq!(
        [view.label("tier"), view.label("x"), view.mirror_of()],
        [Some(""), None, Some("abc")]
    );

    let whole: Pod = serde_json::from_value(pod).unwrap();
    assert_eq!(PodView::from(&whole), view);
    assert_eq!(view.metadata(), ObjectMeta { resource_version: None, ..whole.metadata });
}

#[test]
fn a_change_is_told_by_its_part_and_only_if_it_is_in_the_view() {
    for (object, key, value, expected) in [
        ("/metadata", "resourceVersion", json!("8"), ""),
        ("/metadata", "finalizers", json!(["a"]), ""),
        ("/spec/containers/0", "args", json!(["a"]), ""),
        ("/status/containerStatuses/0", "ready", json!(true), ""),
        ("/status/containerStatuses/0", "image", json!("other"), ""),
        ("/metadata/labels", "app", json!("db"), "metadata"),
        ("/metadata/annotations", "a", json!(""), "metadata"),
        ("/metadata", "ownerReferences", json!(null), "metadata"),
        ("/metadata", "deletionTimestamp", json!("2025-01-02T00:00:00Z"), "deletion"),
        ("/spec", "hostNetwork", json!(true), "spec"),
        ("/spec/containers/0", "image", json!("web:2"), "spec"),
        ("/spec", "ephemeralContainers", json!([]), "spec"),
        ("/status", "phase", json!("Failed"), "status"),
        ("/status", "podIPs", json!([]), "status"),
        ("/status", "hostIP", json!("10.0.0.2"), "status"),
        ("/status/containerStatuses/0", "containerID", json!("cri-o://d"), "status"),
        ("/status/containerStatuses/0", "restartCount", json!(1), "status"),
        ("/status/containerStatuses/1", "lastState", json!({}), "status"),
    ] {
        let mut changed = pod();
        changed.pointer_mut(object).unwrap()[key] = value;
        let (old, new) = (view(&pod()), view(&changed));
        assert_eq!(String::from_iter(new.changes_since(&old).names()), expected, "{object}/{key}");
        assert_eq!(new == old, expected.is_empty(), "{object}/{key}");
    }
}

#[test]
fn statuses_without_a_spec_still_give_containers() {
    let mut pod = pod();
    pod["spec"] = json!(null);
    let view = view(&pod);
    assert_eq!(Vec::from_iter(view.containers().map(|it| it.name)), ["seed", "cache", "web"]);
    assert_eq!(view.container("cache").unwrap().image, "docker.io/cache:1");
}

/// Lookups on whole pods rely on it.
#[test]
fn whatever_is_a_pod_has_a_view() {
    fn pointers(value: &Value, path: &str, all: &mut Vec<String>) {
        let fields =
            value.as_object().into_iter().flatten().map(|(key, it)| (key.replace('/', "~1"), it));
        let items = value.as_array().into_iter().flatten().enumerate();
        for (step, inner) in fields.chain(items.map(|(at, it)| (at.to_string(), it))) {
            all.push(format!("{path}/{step}"));
            pointers(inner, &format!("{path}/{step}"), all);
        }
    }
    let mut all = Vec::new();
    pointers(&pod(), "", &mut all);
    for pointer in all {
        for value in [json!(null), json!(""), json!(-1), json!({}), json!([]), json!([{}, {}])] {
            let mut pod = pod();
            *pod.pointer_mut(&pointer).unwrap() = value;
            if let Ok(whole) = serde_json::from_value::<Pod>(pod.clone()) {
                assert_eq!(view(&pod), PodView::from(&whole), "{pointer}");
            }
        }
    }
}
