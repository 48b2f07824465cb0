//! What CSI volumes read and write. None of it goes into the offline copy.

use std::{collections::BTreeMap, time::SystemTime};

use k8s_openapi::{
    api::{
        authentication::v1::TokenRequestSpec,
        core::v1::{Event, Node, PersistentVolumeClaim, Secret},
        storage::v1::{CSIDriver, VolumeAttachment},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use pod_manager::{
    Cluster, HostError, Lookup, Token, async_trait,
    csi::{Attachment, CsiApi, DriverSpec},
};
use podwright_core::pod::{items, text};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiCluster, decode, once_caught_up};
use crate::{api::ApiError, json::time, path};

#[async_trait]
impl CsiApi for ApiCluster {
    fn node_labels(&self) -> Option<BTreeMap<String, String>> {
        match &*self.node().borrow() {
            Lookup::Present(node) => node.metadata.labels.clone(),
            _ => None,
        }
    }

    async fn attached(&self, unique_name: &str) {
        let has_it = |node: &Node| {
            node.status
                .iter()
                .flat_map(|it| items(&it.volumes_attached))
                .any(|it| it.name == unique_name)
        };
        let mut node = self.node();
        let _never_ends =
            node.wait_for(|it| matches!(it, Lookup::Present(node) if has_it(node))).await;
    }

    async fn driver(&self, name: &str) -> Result<Option<DriverSpec>, HostError> {
        #[derive(Deserialize)]
        struct Object {
            spec: DriverSpec,
        }
        match self.api.get(&path::object::<CSIDriver>(None, name)).await {
            Err(error) if error.is_not_found() => Ok(None),
            reply => Ok(Some(decode::<Object>(&reply?)?.spec)),
        }
    }

    async fn attachment(&self, name: &str) -> Result<Attachment, HostError> {
        let path = path::object::<VolumeAttachment>(None, name);
        Ok(decode(&once_caught_up(&|| self.api.get(&path), ApiError::is_forbidden).await?)?)
    }

    async fn secret(&self, namespace: &str, name: &str) -> Result<Secret, HostError> {
        Ok(self.get(Some(namespace), name).await?)
    }

    async fn token(
        &self,
        namespace: &str,
        account: &str,
        request: TokenRequestSpec,
    ) -> Result<Token, HostError> {
        Ok(Cluster::token(self, namespace, account, request).await?)
    }

    async fn patch_claim_status(
        &self,
        claim: &PersistentVolumeClaim,
        status: Value,
    ) -> Result<PersistentVolumeClaim, HostError> {
        let (namespace, name) = (text(&claim.metadata.namespace), text(&claim.metadata.name));
        let path = path::object::<PersistentVolumeClaim>(Some(namespace), name) + "/status";
        let version = json!({"resourceVersion": claim.metadata.resource_version});
        let reply = self.api.patch(&path, &json!({"metadata": version, "status": status})).await?;
        // The reply has the metadata alone.
        let metadata = decode::<Patched>(&reply)?.metadata;
        Ok(PersistentVolumeClaim { metadata, ..claim.clone() })
    }

    async fn claim_event(&self, claim: &PersistentVolumeClaim, reason: &str, message: &str) {
        let (meta, now) = (&claim.metadata, time(SystemTime::now()));
        let event = json!({
            "metadata": {"generateName": format!("{}-", text(&meta.name))},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "namespace": meta.namespace,
                "name": meta.name,
                "uid": meta.uid,
            },
            "type": "Normal",
            "reason": reason,
            "message": message,
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "source": {"component": "kubelet", "host": self.node_name},
        });
        let path = path::collection::<Event>(meta.namespace.as_deref());
        if let Err(error) = self.api.create(&path, &event).await {
            tracing::debug!("cannot record an event about a claim: {error}");
        }
    }
}

#[derive(Deserialize)]
struct Patched {
    metadata: ObjectMeta,
}
