//! The cluster of a node that has none.

use std::sync::Arc;

use async_trait::async_trait;
use k8s_openapi::api::{
    authentication::v1::TokenRequestSpec,
    core::v1::{ConfigMap, Node, PersistentVolume, PersistentVolumeClaim, Secret, Service},
    node::v1::RuntimeClass,
};
use tokio::sync::watch;

use crate::{Cluster, ClusterError, Lookup, Subscription, Token};

/// A [`Cluster`] for a standalone node: it has that Node, and no other object.
#[derive(Debug)]
pub struct LocalCluster {
    node: watch::Sender<Lookup<Node>>,
    services: watch::Sender<Lookup<Vec<Arc<Service>>>>,
    config_maps: watch::Sender<Lookup<ConfigMap>>,
    secrets: watch::Sender<Lookup<Secret>>,
}

impl LocalCluster {
    /// Pods are admitted by the labels and taints of `node`.
    pub fn new(node: Node) -> Self {
        Self {
            node: watch::Sender::new(Lookup::Present(Arc::new(node))),
            services: watch::Sender::new(Lookup::Present(Arc::default())),
            config_maps: watch::Sender::new(Lookup::Absent),
            secrets: watch::Sender::new(Lookup::Absent),
        }
    }
}

fn missing(kind: &str, name: &str) -> ClusterError {
    ClusterError::new(format!("this node has no API server to ask for the {kind} {name:?}"))
}

#[async_trait]
impl Cluster for LocalCluster {
    fn node(&self) -> Subscription<Node> {
        self.node.subscribe()
    }

    fn services(&self) -> Subscription<Vec<Arc<Service>>> {
        self.services.subscribe()
    }

    fn config_map(&self, _: &str, _: &str) -> Subscription<ConfigMap> {
        self.config_maps.subscribe()
    }

    fn secret(&self, _: &str, _: &str) -> Subscription<Secret> {
        self.secrets.subscribe()
    }

    async fn token(&self, _: &str, name: &str, _: TokenRequestSpec) -> Result<Token, ClusterError> {
        Err(missing("ServiceAccount", name))
    }

    async fn claim(&self, _: &str, name: &str) -> Result<PersistentVolumeClaim, ClusterError> {
        Err(missing("PersistentVolumeClaim", name))
    }

    async fn volume(&self, name: &str) -> Result<PersistentVolume, ClusterError> {
        Err(missing("PersistentVolume", name))
    }

    async fn runtime_class(&self, name: &str) -> Result<RuntimeClass, ClusterError> {
        Err(missing("RuntimeClass", name))
    }
}
