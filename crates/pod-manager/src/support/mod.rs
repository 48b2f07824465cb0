//! Finds what a pod asks for that this node would not honour.

mod fields;
#[cfg(test)]
mod tests;

use fields::{Kind, Support};
use k8s_openapi::api::core::v1::Pod;
use pod_source::PodEntry;
use podwright_core::{
    names::is_file_name,
    pod::{PodExt, items, text},
};
use serde_json::Value;

use crate::runtime::{Feature, Refusal, Runtime};

/// The first field for which the pod must not be started. Volume sources are checked elsewhere.
pub(crate) fn refusal(entry: &PodEntry) -> Option<Refusal> {
    if let Some(field) = entry.unknown_fields.first() {
        return Some(Refusal::new(field, "this field is newer than this node's agent"));
    }
    unsafe_name(entry).or_else(|| {
        // Reading the spec as JSON works whichever fields the chosen `k8s_openapi` version has.
        // Going through text shares the serializer that the agent has anyway.
        match serde_json::to_vec(entry.spec()).and_then(|json| serde_json::from_slice(&json)) {
            Ok(spec) => refused_field(&fields::POD_SPEC, &spec, "spec"),
            Err(error) => Some(Refusal::new("spec", error.to_string())),
        }
    })
}

/// The first field that needs a feature which the runtime lacks.
pub(crate) fn lacking_feature(pod: &Pod, runtime: &dyn Runtime) -> Option<Refusal> {
    // The handler of a RuntimeClass is not known until the sandbox starts.
    let handler = text(&pod.spec().runtime_class_name).is_empty().then_some("");
    let mut needs = Feature::needed_by(pod).into_iter();
    let (field, feature) = needs.find(|(_, feature)| !runtime.supports(*feature, handler))?;
    Some(Refusal::new(field, feature.lack()))
}

fn unsafe_name(pod: &Pod) -> Option<Refusal> {
    const WHY: &str = "the value cannot be used as a file name";
    let metadata = [("uid", pod.uid()), ("namespace", pod.namespace()), ("name", pod.name())];
    if let Some((field, _)) = metadata.iter().find(|(_, value)| !is_file_name(value)) {
        return Some(Refusal::new(format!("metadata.{field}"), WHY));
    }
    let spec = pod.spec();
    let ephemeral = items(&spec.ephemeral_containers);
    let lists = [
        ("initContainers", pod.init_containers().iter().position(|c| !is_file_name(&c.name))),
        ("containers", spec.containers.iter().position(|c| !is_file_name(&c.name))),
        ("ephemeralContainers", ephemeral.iter().position(|c| !is_file_name(&c.name))),
        ("volumes", items(&spec.volumes).iter().position(|volume| !is_file_name(&volume.name))),
    ];
    lists
        .into_iter()
        .find_map(|(list, index)| Some(Refusal::new(format!("spec.{list}[{}].name", index?), WHY)))
}

/// Searches `value`, which is one object of this kind or a list of them.
fn refused_field(kind: &Kind, value: &Value, path: &str) -> Option<Refusal> {
    if let Value::Array(list) = value {
        let in_item = |(index, item)| refused_field(kind, item, &format!("{path}[{index}]"));
        return list.iter().enumerate().find_map(in_item);
    }
    let mut set_fields = value.as_object()?.iter().filter(|(_, value)| !is_empty(value));
    set_fields.find_map(|(name, value)| {
        let path = format!("{path}.{name}");
        let what = match kind.fields.iter().find(|(known, _)| known == name).map(|(_, how)| how) {
            Some(
                Support::Supported | Support::ByRuntime | Support::NotOurs | Support::NoEffect(_),
            ) => return None,
            Some(Support::Checked(_, is_known)) if is_known(value) => return None,
            Some(Support::Checked(..)) => "this value",
            Some(Support::Nested(kind)) => return refused_field(kind, value, &path),
            None => "this field",
        };
        Some(Refusal::new(path, format!("this node does not support {what}")))
    })
}

/// Whether a value asks for nothing, as the `resources: {}` of generated manifests.
fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(list) => list.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
        _ => false,
    }
}
