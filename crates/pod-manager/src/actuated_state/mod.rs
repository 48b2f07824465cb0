//! Keeps a kubelet's record of its containers' sizes true, for the day that the node goes back to it.
//!
//! A kubelet takes a container that is not in the record to have size zero, and resizes it. With a
//! `resizePolicy` of `RestartContainer`, that is a restart.

#[cfg(test)]
mod tests;

use std::{
    io::{self, ErrorKind},
    path::Path,
    sync::{Mutex, PoisonError},
};

use k8s_openapi::api::core::v1::{Container, Pod};
use pod_source::Source;
use podwright_core::{
    file,
    pod::{PodExt, items},
};
use serde_json::{Map, Value, json, map::Entry};

use crate::Config;

const NAME: &str = "actuated_pods_state";
const MAX_SIZE: u64 = 4 << 20;

/// All pods share the file.
static WRITING: Mutex<()> = Mutex::new(());

/// Blocks. Notes the size that `container` is about to be created with. A failure stops no pod.
pub(crate) fn record(pod: &Pod, source: Source, container: &Container, config: &Config) {
    let mut policies = pod.all_containers().flat_map(|it| items(&it.resize_policy));
    // The kubelet resizes no static pod, and might not be able to read its quantities.
    if source != Source::Api || !policies.any(|it| it.restart_policy == "RestartContainer") {
        return;
    }
    let path = config.root_dir.join(NAME);
    match amend(&path, pod.uid(), container, config) {
        // A kubelet does not start with a record that it cannot read, so no format is guessed.
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => tracing::warn!(
            pod = pod.describe(),
            "cannot note a container's size in {path:?}, so going back to the kubelet may restart it: {error}"
        ),
        Ok(()) => {}
    }
}

fn amend(path: &Path, uid: &str, container: &Container, config: &Config) -> io::Result<()> {
    let _guard = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
    let bytes = file::read_bounded(path, MAX_SIZE)?;
    let unknown = || io::Error::other("it is damaged, or not in the format of kubelet 1.34");
    let mut data = unseal(&bytes).ok_or_else(unknown)?;

    let pods = object_at(&mut data, "entries").ok_or_else(unknown)?;
    pods.retain(|uid, _| config.pod_dir(uid).try_exists().unwrap_or(true));
    let sizes = object_at(pods, uid).and_then(|pod| object_at(pod, "ContainerResources"));
    let size = json!(container.resources.clone().unwrap_or_default());
    match sizes.ok_or_else(unknown)?.entry(&container.name) {
        Entry::Vacant(missing) => drop(missing.insert(size)),
        Entry::Occupied(known) if *known.get() == size || *known.get() == json!({}) => {
            return Ok(());
        }
        // The pod's cgroup has kept its first size, which the kubelet mends only in a resize.
        Entry::Occupied(mut outdated) => drop(outdated.insert(json!({}))),
    }
    file::replace(path, seal(&Value::Object(data).to_string()).to_string().as_bytes(), 0o600)
}

/// Adds it if it is missing.
fn object_at<'a>(map: &'a mut Map<String, Value>, key: &str) -> Option<&'a mut Map<String, Value>> {
    map.entry(key).or_insert_with(|| json!({})).as_object_mut()
}

/// The checksum is FNV-1a over Go's debug print of the string.
fn seal(data: &str) -> Value {
    let checksum = podwright_core::hash::fnv1a("(string)".bytes().chain(data.bytes()));
    json!({"data": data, "checksum": checksum})
}

/// The data of a file that [`seal`] makes again exactly, which shows that the format is the known one.
fn unseal(bytes: &[u8]) -> Option<Map<String, Value>> {
    let file: Value = serde_json::from_slice(bytes).ok()?;
    let data = file["data"].as_str().filter(|data| seal(data) == file)?;
    serde_json::from_str(data).ok()
}
