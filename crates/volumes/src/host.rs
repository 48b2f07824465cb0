//! What volumes need from the agent that holds them.

use std::{fmt, sync::Arc, time::SystemTime};

use async_trait::async_trait;
use k8s_openapi::api::{
    authentication::v1::TokenRequestSpec,
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim},
};
use podwright_core::{
    data::{Data, DataKind},
    downward::NodeInfo,
};

/// Why the cluster gave no answer. Its text goes into a pod's events, and must hold no secret.
pub type HostError = Box<dyn std::error::Error + Send + Sync>;

/// The node and the cluster, as one pod's volumes see them. Names are in that pod's namespace.
#[async_trait]
pub trait VolumeHost: Send + Sync {
    /// Whether secrets may be kept on a tmpfs. If not, they are on disk.
    fn can_mount(&self) -> bool;

    /// The node as it is now.
    fn node_info(&self) -> NodeInfo;

    /// This Node, once it has been read. `None` if it cannot be.
    async fn node(&self) -> Option<Arc<Node>>;

    /// A ConfigMap or a Secret, if it exists. Return the same `Arc` while it is unchanged, and its
    /// volumes are not read again.
    async fn data(&self, kind: DataKind, name: &str) -> Result<Option<Data>, HostError>;

    /// A new token for a service account.
    async fn token(&self, account: &str, request: TokenRequestSpec) -> Result<Token, HostError>;

    /// The certificates of the ClusterTrustBundles that a projection selects, if it selects any.
    async fn trust_anchors(
        &self,
        _projection: &k8s_openapi::api::core::v1::ClusterTrustBundleProjection,
    ) -> Result<Option<Arc<String>>, HostError> {
        Err("this node cannot read them".into())
    }

    /// The present key and certificate for the projection that `id` stands for in this pod.
    async fn pod_certificate(
        &self,
        _pod: &k8s_openapi::api::core::v1::Pod,
        _id: &str,
        _request: &crate::certificate::CertificateRequest,
    ) -> Result<Arc<crate::certificate::PodCertificate>, HostError> {
        Err("this node cannot ask for one".into())
    }

    /// One PersistentVolumeClaim.
    async fn claim(&self, name: &str) -> Result<PersistentVolumeClaim, HostError>;

    /// One PersistentVolume.
    async fn volume(&self, name: &str) -> Result<PersistentVolume, HostError>;

    /// Records a normal event about the pod.
    async fn event(&self, reason: &str, message: String);

    /// Records a warning about the pod, and logs it.
    async fn warn(&self, reason: &str, message: String);

    /// Has the pod's volumes synced soon, since one that it waited for can now be used.
    fn wake(&self);

    /// Where mounts and unmounts are timed: an [`operations_metric`](crate::operations_metric).
    fn operations(&self) -> Option<&podwright_core::metric::Metric> {
        None
    }
}

/// A service account token.
#[derive(Clone)]
#[non_exhaustive]
pub struct Token {
    /// The bearer token.
    pub value: String,
    /// When it expires.
    pub expires_at: SystemTime,
    pub(crate) is_restored: bool,
}

impl Token {
    /// A token that is good until `expires_at`.
    pub fn new(value: String, expires_at: SystemTime) -> Self {
        Self { value, expires_at, is_restored: false }
    }

    /// A saved token, which may have expired. It lets a pod start, and is replaced as soon as can be.
    pub fn restored(value: String) -> Self {
        Self { value, expires_at: SystemTime::UNIX_EPOCH, is_restored: true }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("expires_at", &self.expires_at).finish_non_exhaustive()
    }
}
