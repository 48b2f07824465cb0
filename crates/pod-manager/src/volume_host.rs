//! The node and the cluster, as a pod's volumes see them.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use k8s_openapi::api::{
    authentication::v1::TokenRequestSpec,
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim},
};
use podwright_core::{
    data::{Data, DataKind},
    downward::NodeInfo,
};
use podwright_volumes::{HostError, Token, VolumeHost, Volumes};

use crate::{Config, Lookup, context::PodContext, env::node_info, references::References};

/// The volumes of the pod that has these references.
pub(crate) fn volumes(
    config: Arc<Config>,
    references: Arc<References>,
    pod: Weak<PodContext>,
) -> Volumes {
    let csi = config.csi.clone();
    Volumes::new(config.pods_dir(), Box::new(Host { config, references, pod })).with_csi(csi)
}

struct Host {
    config: Arc<Config>,
    references: Arc<References>,
    pod: Weak<PodContext>,
}

#[async_trait]
impl VolumeHost for Host {
    fn can_mount(&self) -> bool {
        self.config.can_mount
    }

    fn node_info(&self) -> NodeInfo {
        node_info(&self.config)
    }

    async fn node(&self) -> Option<Arc<Node>> {
        let mut node = self.references.cluster.node();
        let node = node.wait_for(|lookup| !matches!(lookup, Lookup::Pending)).await;
        if let Ok(Lookup::Present(node)) = node.as_deref() { Some(Arc::clone(node)) } else { None }
    }

    async fn data(&self, kind: DataKind, name: &str) -> Result<Option<Data>, HostError> {
        Ok(self.references.data(kind, name).await?)
    }

    async fn token(&self, account: &str, request: TokenRequestSpec) -> Result<Token, HostError> {
        Ok(self.references.cluster.token(&self.references.namespace, account, request).await?)
    }

    async fn trust_anchors(
        &self,
        projection: &k8s_openapi::api::core::v1::ClusterTrustBundleProjection,
    ) -> Result<Option<Arc<String>>, HostError> {
        Ok(self.references.trust_anchors(projection).await?)
    }

    async fn pod_certificate(
        &self,
        pod: &k8s_openapi::api::core::v1::Pod,
        id: &str,
        request: &crate::CertificateRequest,
    ) -> Result<Arc<crate::PodCertificate>, HostError> {
        Ok(self.references.pod_certificate(pod, id, request).await?)
    }

    async fn claim(&self, name: &str) -> Result<PersistentVolumeClaim, HostError> {
        Ok(self.references.cluster.claim(&self.references.namespace, name).await?)
    }

    async fn volume(&self, name: &str) -> Result<PersistentVolume, HostError> {
        Ok(self.references.cluster.volume(name).await?)
    }

    async fn event(&self, reason: &str, message: String) {
        if let Some(pod) = self.pod.upgrade() {
            pod.inform(None, reason, message).await;
        }
    }

    async fn warn(&self, reason: &str, message: String) {
        if let Some(pod) = self.pod.upgrade() {
            pod.warn(None, reason, message).await;
        }
    }

    fn wake(&self) {
        self.references.wake();
    }

    fn operations(&self) -> Option<&podwright_core::metric::Metric> {
        Some(&self.config.metrics.storage_operations)
    }
}
