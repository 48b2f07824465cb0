//! From a pod's JSON to what is cached of it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use serde_ignored::Path;

use crate::{PodEntry, builder::Transform};

/// One is enough to refuse a pod; a few make a useful message.
const MAX_UNKNOWN_FIELDS: usize = 32;

#[derive(PartialEq)]
pub(super) struct Decoded {
    pod: Arc<Pod>,
    unknown_fields: Vec<String>,
}

impl Decoded {
    pub(super) fn new(json: &str, transform: &Transform) -> serde_json::Result<Self> {
        let mut unknown_fields = Vec::new();
        let mut pod: Pod =
            serde_ignored::deserialize(&mut serde_json::Deserializer::from_str(json), |path| {
                let path = dotted(&path);
                if path.starts_with("spec.") && unknown_fields.len() < MAX_UNKNOWN_FIELDS {
                    unknown_fields.push(path);
                }
            })?;
        transform.apply(&mut pod);
        shrink(&mut pod);
        Ok(Self { pod: Arc::new(pod), unknown_fields })
    }

    pub(super) fn entry(&self) -> PodEntry {
        PodEntry { unknown_fields: self.unknown_fields.clone(), ..self.pod.clone().into() }
    }
}

fn dotted(path: &Path<'_>) -> String {
    match path {
        Path::Root => String::new(),
        Path::Map { parent: Path::Root, key } => key.clone(),
        Path::Map { parent, key } => format!("{}.{key}", dotted(parent)),
        Path::Seq { parent, index } => format!("{}[{index}]", dotted(parent)),
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => dotted(parent),
    }
}

/// serde leaves room for four in every list, and one `Container` or `Volume` takes kilobytes.
fn shrink(pod: &mut Pod) {
    fn fit<T>(list: &mut Option<Vec<T>>) -> &mut [T] {
        let Some(list) = list else { return &mut [] };
        list.shrink_to_fit();
        list
    }

    fit(&mut pod.metadata.owner_references);
    if let Some(spec) = &mut pod.spec {
        spec.containers.shrink_to_fit();
        for container in spec.containers.iter_mut().chain(fit(&mut spec.init_containers)) {
            fit(&mut container.env);
            fit(&mut container.env_from);
            fit(&mut container.ports);
            fit(&mut container.volume_mounts);
        }
        fit(&mut spec.ephemeral_containers);
        fit(&mut spec.tolerations);
        for projected in
            fit(&mut spec.volumes).iter_mut().filter_map(|volume| volume.projected.as_mut())
        {
            for downward in fit(&mut projected.sources)
                .iter_mut()
                .filter_map(|source| source.downward_api.as_mut())
            {
                fit(&mut downward.items);
            }
        }
    }
    if let Some(status) = &mut pod.status {
        fit(&mut status.conditions);
        fit(&mut status.ephemeral_container_statuses);
        for container in fit(&mut status.container_statuses)
            .iter_mut()
            .chain(fit(&mut status.init_container_statuses))
        {
            fit(&mut container.volume_mounts);
        }
    }
}
