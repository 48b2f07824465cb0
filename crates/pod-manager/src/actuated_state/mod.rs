//! The record of the sizes that pods were granted, and that their containers have been given.
//!
//! It is kept in the kubelet's two files, so that either agent carries on from the other. Only a pod
//! that is resized, or that a resize would restart, costs a write.

mod checkpoint;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    sync::{Arc, Mutex},
};

use k8s_openapi::api::core::v1::{Container, Pod};
use pod_source::Source;
use podwright_core::{
    file,
    names::is_file_name,
    pod::{PodExt, items},
    sync::lock,
};
use serde_json::{Value, json};

use crate::{
    Config, files,
    plan::resize::{SizeRecord, Sizes},
};

const ALLOCATED: &str = "allocated_pods_state";
const ACTUATED: &str = "actuated_pods_state";

const CONTAINERS: &str = "ContainerResources";
const POD: &str = "PodLevelResources";
/// A kubelet passes over this key, and drops it when it next writes the file.
const RESTARTS: &str = "podwright.io/resizing";

/// All pods share the files.
static WRITING: Mutex<()> = Mutex::new(());

/// What the files held when the agent started, by UID, until each pod is adopted. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct SizeRecords(Arc<Mutex<BTreeMap<String, SizeRecord>>>);

impl SizeRecords {
    pub(crate) async fn load(&self, config: &Arc<Config>) {
        let config = config.clone();
        *lock(&self.0) = files::blocking(move || Ok(read(&config))).await.unwrap_or_default();
    }

    pub(crate) fn get(&self, uid: &str) -> SizeRecord {
        lock(&self.0).get(uid).cloned().unwrap_or_default()
    }

    pub(crate) fn take(&self, uid: &str) -> SizeRecord {
        lock(&self.0).remove(uid).unwrap_or_default()
    }
}

/// Blocks. For what is lost, the pods' statuses stand in.
fn read(config: &Config) -> BTreeMap<String, SizeRecord> {
    let [allocated, actuated] = [ALLOCATED, ACTUATED].map(|name| {
        let warn = |error: &_| {
            tracing::warn!(
                "taking the pods' sizes from their statuses, and not from {name}: {error}"
            )
        };
        checkpoint::read(&config.root_dir.join(name)).inspect_err(warn).unwrap_or_default()
    });
    let record = |uid: &String| {
        let [allocated, actuated] =
            [&allocated, &actuated].map(|it| it.get(uid).unwrap_or(&Value::Null));
        let restarts = actuated[RESTARTS]
            .as_array()
            .map(|ids| ids.iter().filter_map(Value::as_str).map(String::from).collect());
        (
            uid.clone(),
            SizeRecord { allocated: decode(allocated), actuated: decode(actuated), restarts },
        )
    };
    allocated.keys().chain(actuated.keys()).filter(|uid| is_here(uid, config)).map(record).collect()
}

/// Replaces the pod's record. What its containers have goes first, since a new allocation without
/// that would pass for their size.
pub(crate) async fn save(config: &Arc<Config>, pod: &Pod, record: SizeRecord) -> io::Result<()> {
    let (config, uid) = (config.clone(), pod.uid().to_owned());
    files::blocking(move || {
        let mut actuated = encode(&record.actuated);
        if let Some(restarts) = record.restarts {
            actuated[RESTARTS] = restarts.into_iter().collect();
        }
        amend(ACTUATED, &uid, &config, |entry| *entry = actuated)?;
        amend(ALLOCATED, &uid, &config, |entry| *entry = encode(&record.allocated))
    })
    .await
}

/// Blocks. Notes the size that `container` is about to be created with, if the next agent could
/// otherwise restart it for a resize. A failure stops no pod.
pub(crate) fn record(pod: &Pod, source: Source, container: &Container, config: &Config) {
    let mut policies = pod.all_containers().flat_map(|it| items(&it.resize_policy));
    // The kubelet resizes no static pod, and might not be able to read its quantities.
    if source != Source::Api || !policies.any(|it| it.restart_policy == "RestartContainer") {
        return;
    }
    let note = |entry: &mut Value| {
        if !entry[CONTAINERS].is_object() {
            *entry = json!({});
        }
        entry[CONTAINERS][&container.name] = json!(container.resources.clone().unwrap_or_default());
    };
    if let Err(error) = amend(ACTUATED, pod.uid(), config, note) {
        tracing::warn!(
            pod = pod.describe(),
            "cannot note a container's size, so the next agent may restart it: {error}"
        );
    }
}

fn amend(name: &str, uid: &str, config: &Config, edit: impl FnOnce(&mut Value)) -> io::Result<()> {
    if !is_file_name(uid) {
        return Err(io::Error::other("the pod's UID cannot be used as a file name"));
    }
    // An entry lasts as long as its pod's folder.
    files::create_dir(&config.pod_dir(uid), 0o750)?;
    let (_guard, path) = (lock(&WRITING), config.root_dir.join(name));
    let mut entries = checkpoint::read(&path).or_else(|error| {
        if error.kind() != ErrorKind::InvalidData {
            return Err(error);
        }
        let fate = file::set_aside(&path);
        tracing::warn!("beginning {path:?} anew: {error}; {fate}");
        Ok(Default::default())
    })?;
    let entry = entries.entry(uid).or_insert(Value::Null);
    let before = entry.clone();
    edit(entry);
    if *entry == before {
        return Ok(());
    }
    entries.retain(|uid, _| is_here(uid, config));
    checkpoint::write(&path, entries)
}

fn is_here(uid: &str, config: &Config) -> bool {
    is_file_name(uid) && config.pod_dir(uid).try_exists().unwrap_or(true)
}

fn encode(Sizes { containers, pod }: &Sizes) -> Value {
    let mut entry = json!({CONTAINERS: containers});
    if let Some(own) = pod.as_ref().filter(|it| **it != Default::default()) {
        entry[POD] = json!(own);
    }
    entry
}

fn decode(entry: &Value) -> Sizes {
    let size = |value: &Value| serde_json::from_value(value.as_object()?.clone().into()).ok();
    let listed = entry[CONTAINERS].as_object().into_iter().flatten();
    Sizes {
        containers: listed.filter_map(|(name, it)| Some((name.clone(), size(it)?))).collect(),
        pod: size(&entry[POD]),
    }
}
