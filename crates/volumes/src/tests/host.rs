//! A host whose objects and faults a test sets by hand.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use k8s_openapi::api::{
    authentication::v1::TokenRequestSpec,
    core::v1::{ConfigMap, Node, PersistentVolume, PersistentVolumeClaim, Secret},
};
use podwright_core::{
    data::{Data, DataKind},
    downward::NodeInfo,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};

use crate::{HostError, Token, VolumeHost};

const REFUSED: &str = "connection refused";

type Answer<T> = Result<Option<Arc<T>>, &'static str>;

/// Objects of one kind, by name. One that was never set is absent.
#[derive(Default)]
pub(super) struct Store<T>(Mutex<BTreeMap<String, Answer<T>>>);

impl<T: Clone + DeserializeOwned> Store<T> {
    pub(super) fn put(&self, name: &str, object: Value) {
        self.set(name, Some(serde_json::from_value(object).unwrap()));
    }

    pub(super) fn set(&self, name: &str, object: Option<Arc<T>>) {
        self.0.lock().unwrap().insert(name.to_owned(), Ok(object));
    }

    pub(super) fn fail(&self, name: &str) {
        self.0.lock().unwrap().insert(name.to_owned(), Err(REFUSED));
    }

    fn get(&self, name: &str) -> Answer<T> {
        self.0.lock().unwrap().get(name).cloned().unwrap_or(Ok(None))
    }

    pub(super) fn require(&self, name: &str) -> Result<T, HostError> {
        Ok(Arc::unwrap_or_clone(self.get(name)?.ok_or("not found")?))
    }
}

/// Its node has 2 cores and 1 GiB, and goes by the empty name.
#[derive(Default)]
pub(super) struct TestHost {
    pub(super) node: Store<Node>,
    pub(super) config_maps: Store<ConfigMap>,
    pub(super) secrets: Store<Secret>,
    pub(super) claims: Store<PersistentVolumeClaim>,
    pub(super) volumes: Store<PersistentVolume>,
    /// Those that were granted.
    pub(super) token_requests: Mutex<Vec<TokenRequestSpec>>,
    pub(super) refuses_tokens: AtomicBool,
    pub(super) events: watch::Sender<Vec<String>>,
    pub(super) woken: Notify,
}

#[async_trait]
impl VolumeHost for Arc<TestHost> {
    fn can_mount(&self) -> bool {
        true
    }

    fn node_info(&self) -> NodeInfo {
        NodeInfo { cpu_millis: 2000, memory: 1 << 30, ..NodeInfo::default() }
    }

    async fn node(&self) -> Option<Arc<Node>> {
        self.node.get("").ok()?
    }

    async fn data(&self, kind: DataKind, name: &str) -> Result<Option<Data>, HostError> {
        Ok(match kind {
            DataKind::ConfigMap => self.config_maps.get(name)?.map(Data::ConfigMap),
            DataKind::Secret => self.secrets.get(name)?.map(Data::Secret),
        })
    }

    async fn token(&self, _: &str, request: TokenRequestSpec) -> Result<Token, HostError> {
        if self.refuses_tokens.load(Ordering::Relaxed) {
            return Err(REFUSED.into());
        }
        let mut requests = self.token_requests.lock().unwrap();
        requests.push(request);
        Ok(Token::new(jwt(Duration::ZERO, requests.len()), SystemTime::now() + YEAR))
    }

    async fn claim(&self, name: &str) -> Result<PersistentVolumeClaim, HostError> {
        self.claims.require(name)
    }

    async fn volume(&self, name: &str) -> Result<PersistentVolume, HostError> {
        self.volumes.require(name)
    }

    async fn event(&self, reason: &str, message: String) {
        self.events.send_modify(|events| events.push(format!("{reason}: {message}")));
    }

    async fn warn(&self, reason: &str, message: String) {
        self.event(reason, message).await;
    }

    fn wake(&self) {
        self.woken.notify_one();
    }
}

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// A token of this age that ends in `.SERIAL`. Like the API server's default one, it claims a year.
pub(super) fn jwt(age: Duration, serial: usize) -> String {
    let issued = (SystemTime::UNIX_EPOCH.elapsed().unwrap() - age).as_secs();
    let claims = json!({"iat": issued, "exp": issued + YEAR.as_secs()}).to_string();
    format!("header.{}.{serial}", URL_SAFE_NO_PAD.encode(claims))
}
