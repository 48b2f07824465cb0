//! The volumes that a pod is refused for.

use k8s_openapi::api::core::v1::Pod;
use podwright_core::pod::{PodExt, items, text};
use serde_json::Value;

use crate::runtime::Refusal;

const UNSUPPORTED: &str = "not supported by this node";

/// The fields that are honoured in the object under `parent`, or `None` if all are.
///
/// Going by name also catches the fields that only a newer `k8s-openapi` has.
fn honoured(parent: &str) -> Option<&'static str> {
    Some(match parent {
        "volumes" => {
            "name configMap downwardAPI emptyDir ephemeral hostPath nfs persistentVolumeClaim \
             projected secret"
        }
        "emptyDir" => "medium sizeLimit",
        "configMap" | "secret" | "downwardAPI" => "name secretName defaultMode items optional",
        "items" => "key path mode fieldRef resourceFieldRef",
        "projected" => "defaultMode sources",
        "sources" => "configMap downwardAPI secret serviceAccountToken",
        "serviceAccountToken" => "audience expirationSeconds path",
        _ => return None,
    })
}

/// Names the first volume or projection that is not supported.
pub(crate) fn refusal(pod: &Pod) -> Option<Refusal> {
    let spec = pod.spec();
    for (index, volume) in items(&spec.volumes).iter().enumerate() {
        let medium = volume.empty_dir.as_ref().map_or("", |source| text(&source.medium));
        if !matches!(medium, "" | "Memory") {
            let field = format!("spec.volumes[{index}].emptyDir.medium");
            return Some(Refusal::new(field, format!("{medium:?} is {UNSUPPORTED}")));
        }
    }
    let volumes = to_json(serde_json::to_vec(&spec.volumes));
    let field = unknown_field("volumes", &volumes)?;
    Some(Refusal::new(format!("spec.{field}"), UNSUPPORTED))
}

/// By way of text, since `to_value` would add a second serializer for every type to the binary.
pub(super) fn to_json(text: serde_json::Result<Vec<u8>>) -> Value {
    text.and_then(|text| serde_json::from_slice(&text)).unwrap_or_default()
}

/// The path, from `key` on, of the first field in `value` that is not honoured.
fn unknown_field(key: &str, value: &Value) -> Option<String> {
    let honoured = honoured(key)?;
    let within = |object: &Value| {
        object.as_object()?.iter().find_map(|(key, value)| {
            if honoured.split(' ').any(|known| known == key) {
                unknown_field(key, value)
            } else {
                Some(key.clone())
            }
        })
    };
    match value {
        Value::Array(list) => (list.iter().enumerate())
            .find_map(|(index, item)| Some(format!("{key}[{index}].{}", within(item)?))),
        _ => Some(format!("{key}.{}", within(value)?)),
    }
}
