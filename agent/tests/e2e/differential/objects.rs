//! The API objects that one run of a scenario makes.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams},
    core::TypeMeta,
};
use serde_json::{Value, json};

use crate::support::{Namespace, wait_within};

pub(super) struct Objects<'a> {
    client: Client,
    namespace: &'a Namespace,
    /// By `Kind/name`.
    made: Vec<(String, Api<DynamicObject>)>,
}

impl<'a> Objects<'a> {
    pub(super) fn new(client: Client, namespace: &'a Namespace) -> Self {
        Self { client, namespace, made: Vec::new() }
    }

    pub(super) async fn apply(&mut self, object: Value) -> kube::Result<()> {
        let types: TypeMeta = serde_json::from_value(object.clone()).expect("a kind and a version");
        let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(&types).expect("a kind"));
        let client = self.client.clone();
        let api = match types.kind.as_str() {
            "PersistentVolume" | "RuntimeClass" | "StorageClass" => {
                Api::all_with(client, &resource)
            }
            _ => Api::namespaced_with(client, self.namespace.name(), &resource),
        };
        let name = object["metadata"]["name"].as_str().expect("a name");
        api.patch(name, &PatchParams::apply("differential").force(), &Patch::Apply(&object))
            .await?;
        self.made.push((format!("{}/{name}", types.kind), api));
        Ok(())
    }

    pub(super) async fn patch_pod(&self, name: &str, patch: Value) -> kube::Result<()> {
        let (pods, params) = (self.namespace.api::<Pod>(), PatchParams::default());
        let body = Patch::Strategic(&patch);
        if patch.get("status").is_some() {
            pods.patch_status(name, &params, &body).await?;
        } else if patch.pointer("/spec/ephemeralContainers").is_some() {
            pods.patch_ephemeral_containers(name, &params, &body).await?;
        } else {
            pods.patch(name, &params, &body).await?;
        }
        Ok(())
    }

    pub(super) async fn delete(&self, kind_and_name: &str) -> kube::Result<()> {
        let made = self.made.iter().find(|(key, _)| key == kind_and_name);
        let (key, api) = made.unwrap_or_else(|| panic!("the scenario made no {kind_and_name}"));
        api.delete(name_in(key), &DeleteParams::background()).await.map(drop)
    }

    /// Returns whether the node let go of every pod, whatever state the scenario left it in.
    pub(super) async fn remove_all(&self, deadline: Duration) -> bool {
        // Errors are left out: most say that the object has gone already, and the wait sees the rest.
        let release = Patch::Merge(json!({"metadata": {"finalizers": null}}));
        let (pods, others): (Vec<_>, Vec<_>) = (self.made.iter())
            .partition(|(key, _)| key.starts_with("Pod/") || key.starts_with("Job/"));
        for (key, api) in pods {
            let _ = api.patch(name_in(key), &PatchParams::default(), &release).await;
            let _ = api.delete(name_in(key), &DeleteParams::background().grace_period(1)).await;
        }
        let none_left = async || {
            let pods = self.namespace.api::<Pod>().list_metadata(&Default::default()).await;
            pods.ok().filter(|pods| pods.items.is_empty())
        };
        let removed = wait_within(deadline, none_left).await.is_some();
        for (key, api) in others {
            let _ = api.delete(name_in(key), &DeleteParams::background()).await;
        }
        removed
    }
}

fn name_in(key: &str) -> &str {
    key.split_once('/').map_or(key, |(_, name)| name)
}
