//! A message as a line of JSON.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use pod_source::{Op, PodUpdate};
use podwright_core::text::printable_json;
use resource_watch::Owner;
use serde::Serialize;

/// The pods are plain API objects. What else is known of them stands beside them, by UID.
#[derive(Serialize)]
struct Message<'a> {
    op: &'a str,
    source: &'a str,
    pods: Vec<&'a Pod>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    changes: BTreeMap<&'a str, Vec<&'a str>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    reasons: BTreeMap<&'a str, &'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unreadable: Vec<Unreadable<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    owners: Option<BTreeMap<&'a str, &'a Vec<Owner>>>,
}

#[derive(Serialize)]
struct Unreadable<'a> {
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
}

pub(super) fn line(
    update: &PodUpdate,
    owners: Option<&[Vec<Owner>]>,
) -> serde_json::Result<String> {
    let updated = update.pods.iter().filter(|_| update.op == Op::Update);
    let message = Message {
        op: update.op.as_str(),
        source: update.source.as_str(),
        pods: update.pods.iter().map(|entry| &*entry.pod).collect(),
        changes: updated.map(|pod| (pod.uid(), pod.changes.names().collect())).collect(),
        reasons: update
            .pods
            .iter()
            .filter_map(|pod| Some((pod.uid(), pod.removal?.as_str())))
            .collect(),
        unreadable: (update.unreadable.iter())
            .map(|pod| Unreadable { namespace: &pod.namespace, name: &pod.name, uid: &pod.uid })
            .collect(),
        owners: owners.map(|owners| update.pods.iter().map(|pod| pod.uid()).zip(owners).collect()),
    };
    Ok(printable_json(&serde_json::to_string(&message)?) + "\n")
}
