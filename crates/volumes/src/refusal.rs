//! The volumes that a pod is refused for.

use k8s_openapi::api::core::v1::Pod;
use podwright_core::pod::{PodExt, items};
use podwright_runtime::Refusal;
use serde_json::Value;

use crate::{json::to_json, plugins};

const UNSUPPORTED: &str = "not supported by this node";

/// The fields that are honoured whatever the kind. A claim leads to a plugin only once it is read.
const COMMON: (&str, &str) = ("volumes", "name ephemeral persistentVolumeClaim");

/// Whether a field of the object under `parent` is honoured, or `None` if all are.
///
/// Going by name also catches the fields that only a newer `k8s-openapi` has.
fn is_honoured(parent: &str, field: &str) -> Option<bool> {
    let all = plugins::ALL.iter().flat_map(|plugin| plugin.fields()).chain([&COMMON]);
    let lists = all.filter(|(key, _)| *key == parent);
    lists.map(|(_, fields)| fields.split(' ').any(|known| known == field)).max()
}

/// Names the first volume or projection that is not supported.
pub fn refusal(pod: &Pod) -> Option<Refusal> {
    let spec = pod.spec();
    for (index, volume) in items(&spec.volumes).iter().enumerate() {
        if let Some((field, value)) =
            plugins::ALL.iter().find_map(|it| it.unsupported_value(volume))
        {
            let field = format!("spec.volumes[{index}].{field}");
            return Some(Refusal::new(field, format!("{value:?} is {UNSUPPORTED}")));
        }
    }
    let volumes = to_json(serde_json::to_vec(&spec.volumes));
    let field = unknown_field("volumes", &volumes)?;
    Some(Refusal::new(format!("spec.{field}"), UNSUPPORTED))
}

/// The path, from `key` on, of the first field in `value` that is not honoured.
fn unknown_field(key: &str, value: &Value) -> Option<String> {
    let within = |object: &Value| {
        object.as_object()?.iter().find_map(|(field, value)| {
            if is_honoured(key, field)? { unknown_field(field, value) } else { Some(field.clone()) }
        })
    };
    match value {
        Value::Array(list) => (list.iter().enumerate())
            .find_map(|(index, item)| Some(format!("{key}[{index}].{}", within(item)?))),
        _ => Some(format!("{key}.{}", within(value)?)),
    }
}
