//! The copy as it was found on disk.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::{
    core::v1::{ConfigMap, Node, PersistentVolume, PersistentVolumeClaim, Secret, Service},
    node::v1::RuntimeClass,
};
use pod_source::PodEntry;
use serde_json::{from_str, value::RawValue};

use super::store::Envelope;
use crate::cluster::trim;

/// Maps go by file name, unless they say otherwise. `None` in one is an object that did not exist.
#[derive(Default)]
pub(super) struct Saved {
    /// By UID.
    pub(super) pods: BTreeMap<String, PodEntry>,
    pub(super) node: Option<Arc<Node>>,
    pub(super) services: Option<Vec<Arc<Service>>>,
    pub(super) config_maps: BTreeMap<String, Option<Arc<ConfigMap>>>,
    pub(super) secrets: BTreeMap<String, Option<Arc<Secret>>>,
    pub(super) claims: BTreeMap<String, Box<(PersistentVolumeClaim, PersistentVolume)>>,
    pub(super) runtime_classes: BTreeMap<String, Box<RuntimeClass>>,
    pub(super) tokens: BTreeMap<String, String>,
}

impl Saved {
    /// `None` if the file is not what its name says.
    pub(super) fn add(&mut self, name: &str, file: Envelope<'_>) -> Option<()> {
        let json = file.object.get();
        match name.split(['_', '.']).next()? {
            "pod" => {
                let mut pod = PodEntry::from_json(json).ok().filter(|it| !it.uid().is_empty())?;
                pod.unknown_fields.extend(file.unknown_fields);
                self.pods.insert(pod.uid().into(), pod);
            }
            "node" => self.node = unless_null(json, trim::node)?,
            "services" => {
                let items: Vec<&RawValue> = from_str(json).ok()?;
                let services = items.iter().map(|item| trim::service(item.get()).ok().flatten());
                let services = services.collect::<Option<Vec<_>>>()?;
                self.services.get_or_insert_default().extend(services);
            }
            "configmap" => {
                _ = self.config_maps.insert(name.into(), unless_null(json, trim::config_map)?)
            }
            "secret" => _ = self.secrets.insert(name.into(), unless_null(json, trim::secret)?),
            "claim" => {
                let [claim, volume] = from_str::<[&RawValue; 2]>(json).ok()?.map(RawValue::get);
                let both = (from_str(claim).ok()?, from_str(volume).ok()?);
                self.claims.insert(name.into(), Box::new(both));
            }
            "runtimeclass" => {
                _ = self.runtime_classes.insert(name.into(), Box::new(from_str(json).ok()?))
            }
            "token" => _ = self.tokens.insert(name.into(), from_str(json).ok()?),
            // A later release may add kinds.
            _ => {}
        }
        Some(())
    }
}

fn unless_null<T>(json: &str, decode: fn(&str) -> serde_json::Result<T>) -> Option<Option<Arc<T>>> {
    if json == "null" { Some(None) } else { decode(json).ok().map(|it| Some(Arc::new(it))) }
}
