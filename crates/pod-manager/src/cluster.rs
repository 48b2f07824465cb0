//! What pods need from the cluster. This crate holds no API client.

use std::sync::Arc;

use async_trait::async_trait;
use k8s_openapi::api::{
    authentication::v1::TokenRequestSpec,
    core::v1::{
        ConfigMap, Node, PersistentVolume, PersistentVolumeClaim, Secret, Service, ServiceAccount,
    },
    node::v1::RuntimeClass,
};
use podwright_volumes::Token;
use tokio::sync::watch;

/// The cluster's objects, as far as pods refer to them.
///
/// Subscriptions to one object should share one watch, which ends with the last of them.
#[async_trait]
pub trait Cluster: Send + Sync + 'static {
    /// Whether the node is to make do with what it has kept, for it has not heard from the API
    /// server since its start. A container then runs its last image if the registry cannot be
    /// reached either, and a pod that a shutdown has stopped runs again.
    fn is_offline(&self) -> bool {
        false
    }

    /// This node.
    fn node(&self) -> Subscription<Node>;

    /// The Services of all namespaces that have a cluster IP. Only their namespace, name,
    /// `clusterIP` and `ports` are read.
    fn services(&self) -> Subscription<Vec<Arc<Service>>>;

    /// One ConfigMap.
    fn config_map(&self, namespace: &str, name: &str) -> Subscription<ConfigMap>;

    /// One Secret.
    fn secret(&self, namespace: &str, name: &str) -> Subscription<Secret>;

    /// A new token for a service account.
    async fn token(
        &self,
        namespace: &str,
        account: &str,
        request: TokenRequestSpec,
    ) -> Result<Token, ClusterError>;

    /// One PersistentVolumeClaim.
    async fn claim(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<PersistentVolumeClaim, ClusterError>;

    /// One PersistentVolume.
    async fn volume(&self, name: &str) -> Result<PersistentVolume, ClusterError>;

    /// One ServiceAccount. Only credential providers that take tokens need it.
    async fn service_account(
        &self,
        _namespace: &str,
        _name: &str,
    ) -> Result<ServiceAccount, ClusterError> {
        Err(ClusterError::new("this node cannot read service accounts"))
    }

    /// The certificates of the ClusterTrustBundles that a projection selects, each once, in PEM
    /// form. They are absent if it selects none.
    fn trust_anchors(
        &self,
        _projection: &k8s_openapi::api::core::v1::ClusterTrustBundleProjection,
    ) -> Subscription<String> {
        watch::channel(Lookup::Failed(ClusterError::new("this node cannot read them"))).1
    }

    /// A new key and its certificate for a pod, which are replaced in time for as long as the
    /// subscription lasts.
    fn pod_certificate(
        &self,
        _pod: &k8s_openapi::api::core::v1::Pod,
        _request: &podwright_volumes::CertificateRequest,
    ) -> Subscription<podwright_volumes::PodCertificate> {
        watch::channel(Lookup::Failed(ClusterError::new("this node cannot ask for one"))).1
    }

    /// One RuntimeClass.
    async fn runtime_class(&self, name: &str) -> Result<RuntimeClass, ClusterError>;
}

/// The present state of an object, and its changes.
pub type Subscription<T> = watch::Receiver<Lookup<T>>;

/// What is known of an object. Once it is `Absent` or `Present`, a failed read leaves it so.
#[derive(Debug)]
pub enum Lookup<T> {
    /// The first read is under way.
    Pending,
    /// No read has succeeded yet; reading goes on.
    Failed(ClusterError),
    /// It does not exist.
    Absent,
    /// It exists.
    Present(Arc<T>),
}

/// Why a read failed, in words that are fit for a pod's events.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ClusterError(String);

impl ClusterError {
    /// An error with this message, which must hold no secret.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}
