//! A running pod of a Deployment, as an API server would send it.

use serde_json::{Map, Value, json};

pub(super) struct Template {
    /// The text between the placeholders, each of which is `@` and a letter.
    pieces: Vec<String>,
}

impl Template {
    pub(super) fn new() -> Self {
        let mut pod: Value =
            serde_json::from_str(include_str!("pod.json")).expect("pod.json is JSON");
        let entry = |manager: &str, fields: Value| {
            json!({
                "manager": manager, "operation": "Update", "apiVersion": "v1",
                "time": "2025-01-01T00:00:00Z", "fieldsType": "FieldsV1", "fieldsV1": fields,
            })
        };
        pod["metadata"]["managedFields"] = json!([
            entry(
                "kube-controller-manager",
                fields(&json!({"metadata": pod["metadata"], "spec": pod["spec"]}))
            ),
            entry("kubelet", fields(&json!({"status": pod["status"]}))),
        ]);
        Self { pieces: pod.to_string().split('@').map(String::from).collect() }
    }

    /// Each `change` of a pod has another resource version and restart count.
    pub(super) fn render(&self, pod: usize, change: usize) -> String {
        let mut text = self.pieces[0].clone();
        for piece in &self.pieces[1..] {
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

/// The `managedFields` of a manager that has set all of `value`. Lists whose items have no key are
/// owned whole, and so are the sources of a volume.
fn fields(value: &Value) -> Value {
    let keyed = |item: &Value| {
        let key = ["mountPath", "name", "type"].into_iter().find(|key| item.get(key).is_some())?;
        Some((format!("k:{}", json!({key: item[key]})), fields(item)))
    };
    Value::Object(match value {
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| {
                let is_whole = key == "sources" || key == "containerStatuses";
                (format!("f:{key}"), if is_whole { json!({}) } else { fields(value) })
            })
            .collect(),
        Value::Array(items) => items.iter().filter_map(keyed).collect(),
        _ => Map::new(),
    })
}
