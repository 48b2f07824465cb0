//! A cluster whose objects and faults a test sets by hand.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use k8s_openapi::{
    api::{
        authentication::v1::TokenRequestSpec,
        core::v1::{
            ConfigMap, Node, PersistentVolume, PersistentVolumeClaim, Pod, Secret, Service,
            ServiceAccount,
        },
        node::v1::RuntimeClass,
    },
    serde::de::DeserializeOwned,
};
use serde_json::Value;
use tokio::sync::watch::Sender;

use crate::{Allocatable, Cluster, ClusterError, Config, Lookup, Subscription, Token};

/// Objects of one kind, by name. One that was never set is absent.
#[derive(Default)]
pub(crate) struct Store<T>(Mutex<BTreeMap<String, Sender<Lookup<T>>>>);

impl<T: DeserializeOwned> Store<T> {
    pub(crate) fn put(&self, name: &str, object: Value) {
        self.set(name, Lookup::Present(Arc::new(serde_json::from_value(object).unwrap())));
    }

    pub(crate) fn set(&self, name: &str, lookup: Lookup<T>) {
        self.sender(name).send_replace(lookup);
    }

    pub(crate) fn fail(&self, name: &str) {
        self.set(name, Lookup::Failed(ClusterError::new("connection refused")));
    }

    pub(crate) fn sender(&self, name: &str) -> Sender<Lookup<T>> {
        let mut all = self.0.lock().unwrap();
        all.entry(name.to_owned()).or_insert_with(|| Sender::new(Lookup::Absent)).clone()
    }

    fn get(&self, name: &str) -> Result<T, ClusterError>
    where
        T: Clone,
    {
        match &*self.sender(name).borrow() {
            Lookup::Present(object) => Ok(T::clone(object)),
            _ => Err(ClusterError::new(format!("{name:?} not found"))),
        }
    }
}

/// The node and the list of Services go by the empty name.
#[derive(Default)]
pub(crate) struct TestCluster {
    pub(crate) node: Store<Node>,
    pub(crate) services: Store<Vec<Arc<Service>>>,
    pub(crate) config_maps: Store<ConfigMap>,
    pub(crate) secrets: Store<Secret>,
    pub(crate) runtime_classes: Store<RuntimeClass>,
    pub(crate) accounts: Store<ServiceAccount>,
    pub(crate) claims: Store<PersistentVolumeClaim>,
    pub(crate) volumes: Store<PersistentVolume>,
    pub(crate) token_requests: Mutex<Vec<TokenRequestSpec>>,
}

#[async_trait]
impl Cluster for TestCluster {
    fn node(&self) -> Subscription<Node> {
        self.node.sender("").subscribe()
    }

    fn services(&self) -> Subscription<Vec<Arc<Service>>> {
        self.services.sender("").subscribe()
    }

    fn config_map(&self, _: &str, name: &str) -> Subscription<ConfigMap> {
        self.config_maps.sender(name).subscribe()
    }

    fn secret(&self, _: &str, name: &str) -> Subscription<Secret> {
        self.secrets.sender(name).subscribe()
    }

    async fn token(
        &self,
        _: &str,
        _: &str,
        request: TokenRequestSpec,
    ) -> Result<Token, ClusterError> {
        let lifetime = Duration::from_secs(request.expiration_seconds.unwrap().unsigned_abs());
        let mut requests = self.token_requests.lock().unwrap();
        requests.push(request);
        Ok(Token::new(format!("token-{}", requests.len()), SystemTime::now() + lifetime))
    }

    async fn claim(&self, _: &str, name: &str) -> Result<PersistentVolumeClaim, ClusterError> {
        self.claims.get(name)
    }

    async fn volume(&self, name: &str) -> Result<PersistentVolume, ClusterError> {
        self.volumes.get(name)
    }

    async fn service_account(&self, _: &str, name: &str) -> Result<ServiceAccount, ClusterError> {
        self.accounts.get(name)
    }

    async fn runtime_class(&self, name: &str) -> Result<RuntimeClass, ClusterError> {
        self.runtime_classes.get(name)
    }
}

/// A dual-stack node with 2 cores and 1 GiB.
pub(crate) fn config() -> Config {
    let mut allocatable = Allocatable::default();
    (allocatable.cpu_millis, allocatable.memory) = (2000, 1 << 30);
    let node_ips = ["192.0.2.1", "2001:db8::1"].map(|ip| ip.parse().unwrap()).into();
    Config {
        node_ips: tokio::sync::watch::channel(node_ips).1,
        ..Config::new("node-1", allocatable)
    }
}

/// A pod for tests, from the JSON of its spec.
pub(crate) fn test_pod(spec: serde_json::Value) -> Pod {
    let metadata = serde_json::json!({"name": "web", "namespace": "default", "uid": "uid-1"});
    serde_json::from_value(serde_json::json!({"metadata": metadata, "spec": spec})).unwrap()
}
