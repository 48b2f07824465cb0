//! Running pods of the shapes in `shapes.json`, as an API server would send them.

use serde_json::{Map, Value, json};

use super::NODE_NAME;

const TIME: &str = "2025-01-01T00:00:00Z";
const TOKEN: &str = "kube-api-access-x7k2p";
/// With a placeholder of five characters, it is as long as an ID or a digest.
const HEX: &str = "e2b5d8f1a4c7093e6b9d2f5a8c1e4b7d0a3f6c9e2b5d8f1a4c7e0b3d6f9";

/// For each shape, the text between the placeholders, each of which is `@` and a letter.
pub(super) struct Templates(Vec<Vec<String>>);

impl Templates {
    pub(super) fn new() -> Self {
        let shapes: Vec<Value> =
            serde_json::from_str(include_str!("shapes.json")).expect("shapes.json is JSON");
        let pieces = |shape| running(shape).to_string().split('@').map(String::from).collect();
        Self(shapes.into_iter().map(pieces).collect())
    }

    pub(super) fn shapes(&self) -> usize {
        self.0.len()
    }

    /// Pods take the shapes in turn. Each `change` is a restart of a pod's container.
    pub(super) fn render(&self, pod: usize, change: usize) -> String {
        let pieces = &self.0[pod % self.shapes()];
        let mut text = pieces[0].clone();
        for piece in &pieces[1..] {
            let (letter, rest) = piece.split_at(1);
            match letter {
                "N" => text += &format!("{pod:05}"),
                "A" => text += &format!("10.1.{}.{}", pod / 250, pod % 250 + 1),
                "V" => text += &(1_000_000 + change).to_string(),
                // A number, so its quotes go.
                "R" => {
                    text.pop();
                    text += &format!("{change}{}", &rest[1..]);
                    continue;
                }
                _ => text += &format!("@{letter}"),
            }
            text += rest;
        }
        text
    }
}

/// Adds all that the control plane and the node add to what a user writes.
fn running(mut pod: Value) -> Value {
    let name = format!("{}@N", pod["metadata"]["generateName"].as_str().unwrap_or_default());
    let metadata = &mut pod["metadata"];
    for owner in items(metadata, "ownerReferences") {
        let uid = "8a6d4f20-1c3b-4e75-b9d8-02f4a6c8e1b3";
        default(owner, json!({"uid": uid, "controller": true, "blockOwnerDeletion": true}));
    }
    default_spec(&mut pod["spec"]);
    let written = fields(&pod);
    admit(&mut pod["spec"]);
    let status = status(&pod["spec"]);
    let managed = |manager: &str, fields: Value| {
        json!({
            "manager": manager, "operation": "Update", "apiVersion": "v1", "time": TIME,
            "fieldsType": "FieldsV1", "fieldsV1": fields,
        })
    };
    let metadata = json!({
        "name": name, "uid": "3f2b8c1e-5a47-4d09-9c6e-71b0d2e@N", "resourceVersion": "@V",
        "generation": 1, "creationTimestamp": TIME,
        "managedFields": [managed("kube-controller-manager", written), managed("kubelet", fields(&json!({"status": status})))],
    });
    default(&mut pod["metadata"], metadata);
    default(&mut pod, json!({"apiVersion": "v1", "kind": "Pod", "status": status}));
    pod
}

fn default_spec(spec: &mut Value) {
    for list in ["initContainers", "containers"] {
        for container in items(spec, list) {
            items(container, "ports").for_each(|port| default(port, json!({"protocol": "TCP"})));
            for kind in ["livenessProbe", "readinessProbe", "startupProbe"] {
                let timing = json!({"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3});
                container.get_mut(kind).into_iter().for_each(|it| default(it, timing.clone()));
            }
            let defaults = json!({
                "imagePullPolicy": "IfNotPresent", "resources": {},
                "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
            });
            default(container, defaults);
        }
    }
    let defaults = json!({
        "restartPolicy": "Always", "terminationGracePeriodSeconds": 30, "dnsPolicy": "ClusterFirst",
        "schedulerName": "default-scheduler", "securityContext": {}, "enableServiceLinks": true,
    });
    default(spec, defaults);
}

/// What admission and the scheduler add. No manager owns it.
fn admit(spec: &mut Value) {
    let mount = json!({"name": TOKEN, "readOnly": true, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"});
    for list in ["initContainers", "containers"] {
        items(spec, list).for_each(|container| push(&mut container["volumeMounts"], mount.clone()));
    }
    let sources = json!([
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}]}},
    ]);
    let volume = json!({"name": TOKEN, "projected": {"defaultMode": 420, "sources": sources}});
    push(&mut spec["volumes"], volume);
    let tolerations = ["not-ready", "unreachable"].map(|taint| {
        json!({"key": format!("node.kubernetes.io/{taint}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300})
    });
    let added = json!({
        "nodeName": NODE_NAME, "serviceAccountName": "default", "serviceAccount": "default",
        "tolerations": tolerations, "priority": 0, "preemptionPolicy": "PreemptLowerPriority",
    });
    default(spec, added);
}

fn status(spec: &Value) -> Value {
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"].map(|kind| {
        json!({"type": kind, "observedGeneration": 1, "status": "True", "lastProbeTime": null, "lastTransitionTime": TIME})
    });
    let ip = if spec["hostNetwork"] == true { "10.0.0.1" } else { "@A" };
    let mut status = json!({
        "phase": "Running", "observedGeneration": 1, "qosClass": "Burstable", "startTime": TIME,
        "hostIP": "10.0.0.1", "hostIPs": [{"ip": "10.0.0.1"}], "podIP": ip, "podIPs": [{"ip": ip}],
        "conditions": conditions,
    });
    let mut runs = 0..;
    let mut id = || format!("containerd://{:x}{}@N", runs.next().unwrap_or(0), &HEX[1..]);
    for (list, statuses) in
        [("initContainers", "initContainerStatuses"), ("containers", "containerStatuses")]
    {
        for container in spec[list].as_array().into_iter().flatten() {
            let (image, present) = (container["image"].as_str().unwrap_or_default(), id());
            let ended = |id: &str| json!({"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": TIME, "finishedAt": TIME, "containerID": id}});
            let mut mounts = container["volumeMounts"].clone();
            let read_only = mounts.as_array_mut().into_iter().flatten();
            read_only
                .filter(|mount| mount["readOnly"] == true)
                .for_each(|mount| mount["recursiveReadOnly"] = json!("Disabled"));
            let mut it = json!({
                "name": container["name"], "ready": true, "started": true, "restartCount": 0,
                "state": {"running": {"startedAt": TIME}}, "lastState": {}, "containerID": present,
                "image": image, "imageID": format!("{image}@sha256:{HEX}00000"),
                "resources": container["resources"], "volumeMounts": mounts,
            });
            if let Some(requests) = container["resources"].get("requests") {
                it["allocatedResources"] = requests.clone();
            }
            if list == "containers" {
                (it["restartCount"], it["lastState"]) = (json!("@R"), ended(&id()));
            } else if container["restartPolicy"].is_null() {
                (it["started"], it["state"]) = (json!(false), ended(&present));
            }
            push(&mut status[statuses], it);
        }
    }
    status
}

/// The `managedFields` of a manager that has set all of `value`. Lists whose items have no key are
/// owned whole, and so are the statuses of containers.
fn fields(value: &Value) -> Value {
    let keyed = |item: &Value| {
        let keys = ["mountPath", "containerPort", "uid", "name", "type", "ip"];
        let key = keys.into_iter().find(|key| item.get(key).is_some())?;
        let mut owned = fields(item);
        owned["."] = json!({});
        Some((format!("k:{}", json!({key: item[key]})), owned))
    };
    Value::Object(match value {
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| {
                let is_whole = key.ends_with("Statuses");
                (format!("f:{key}"), if is_whole { json!({}) } else { fields(value) })
            })
            .collect(),
        Value::Array(items) => items.iter().filter_map(keyed).collect(),
        _ => Map::new(),
    })
}

fn default(object: &mut Value, defaults: Value) {
    let (Value::Object(object), Value::Object(defaults)) = (object, defaults) else { return };
    for (key, value) in defaults {
        object.entry(key).or_insert(value);
    }
}

fn items<'a>(object: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}
