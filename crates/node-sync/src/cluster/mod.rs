//! The objects that pods refer to, read with a node's credentials.

mod certificates;
mod csi;
mod shared;
#[cfg(test)]
mod tests;
pub(crate) mod trim;

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use k8s_openapi::{
    api::{
        authentication::v1::TokenRequestSpec,
        core::v1::{
            ClusterTrustBundleProjection, ConfigMap, Node, PersistentVolume, PersistentVolumeClaim,
            Pod, Secret, Service, ServiceAccount,
        },
        node::v1::RuntimeClass,
    },
    jiff::Timestamp,
};
use kube::{Resource, core::ApiResource};
use pod_manager::{Cluster, ClusterError, Lookup, Subscription, Token, async_trait};
use podwright_core::backoff::Backoff;
use resource_watch::{Query, Watch};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use self::shared::{AUTHORIZER_LAG, SharedWatches, States, only_object, states};
use crate::{
    api::{Api, ApiError, Call},
    path,
};

/// A [`Cluster`] that reads from the API server.
///
/// Each object has one watch, which runs as a task from its first subscription until its last one
/// is dropped. Subscribing therefore needs a tokio runtime.
pub struct ApiCluster {
    api: Api,
    node_name: String,
    node: SharedWatches<Node>,
    services: SharedWatches<Vec<Arc<Service>>>,
    config_maps: SharedWatches<ConfigMap>,
    secrets: SharedWatches<Secret>,
    trust_anchors: SharedWatches<String>,
}

impl ApiCluster {
    /// The cluster as the node of this name sees it. Nothing is read until it is asked for.
    pub fn new(client: kube::Client, node_name: impl Into<String>) -> Self {
        Self {
            api: Api(client),
            node_name: node_name.into(),
            node: SharedWatches::default(),
            services: SharedWatches::default(),
            config_maps: SharedWatches::default(),
            secrets: SharedWatches::default(),
            trust_anchors: SharedWatches::default(),
        }
    }

    fn watch_one<K>(&self, query: Query, decode: fn(&str) -> serde_json::Result<K>) -> States<K>
    where
        K: Resource<DynamicType = ()> + PartialEq + Send + Sync + 'static,
    {
        let resource = ApiResource::erase::<K>(&());
        // A pod's start waits for this. Streaming gains nothing for one object, and costs a round
        // trip where the server turns it down.
        let query = query.streaming(false);
        states(Watch::with_decoder(self.api.0.clone(), &resource, query, decode), only_object)
    }

    async fn get<K>(&self, namespace: Option<&str>, name: &str) -> Result<K, ClusterError>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let path = path::object::<K>(namespace, name);
        decode(&once_caught_up(&|| self.api.get(&path), ApiError::is_forbidden).await?)
    }
}

#[async_trait]
impl Cluster for ApiCluster {
    fn node(&self) -> Subscription<Node> {
        let start = || self.watch_one(Query::all().name(&self.node_name), trim::node);
        self.node.subscribe(String::new(), &start)
    }

    fn services(&self) -> Subscription<Vec<Arc<Service>>> {
        self.services.subscribe(String::new(), &|| {
            let (client, resource) = (self.api.0.clone(), ApiResource::erase::<Service>(&()));
            states(Watch::with_decoder(client, &resource, Query::all(), trim::service), |watch| {
                let services = watch.objects().filter_map(|service| Option::clone(&service));
                Some(Lookup::Present(Arc::new(services.collect())))
            })
        })
    }

    fn config_map(&self, namespace: &str, name: &str) -> Subscription<ConfigMap> {
        let start =
            || self.watch_one(Query::all().namespace(namespace).name(name), trim::config_map);
        self.config_maps.subscribe(format!("{namespace}/{name}"), &start)
    }

    fn secret(&self, namespace: &str, name: &str) -> Subscription<Secret> {
        let start = || self.watch_one(Query::all().namespace(namespace).name(name), trim::secret);
        self.secrets.subscribe(format!("{namespace}/{name}"), &start)
    }

    async fn token(
        &self,
        namespace: &str,
        account: &str,
        request: TokenRequestSpec,
    ) -> Result<Token, ClusterError> {
        let path = path::object::<ServiceAccount>(Some(namespace), account) + "/token";
        let request = json!({"spec": request});
        // If another pod has already given the node a right to the account, the request gets as far
        // as NodeRestriction, which answers 404 for a pod that it has yet to learn of.
        let may_be_lag = |error: &ApiError| error.is_forbidden() || error.is_not_found();
        let reply: Value =
            decode(&once_caught_up(&|| self.api.ask(&path, &request), may_be_lag).await?)?;
        let status = &reply["status"];
        let expiry =
            status["expirationTimestamp"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
        match (status["token"].as_str(), expiry) {
            (Some(token), Some(expiry)) => Ok(Token::new(token.into(), SystemTime::from(expiry))),
            _ => Err(ClusterError::new("the API server's reply holds no token")),
        }
    }

    async fn claim(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<PersistentVolumeClaim, ClusterError> {
        self.get(Some(namespace), name).await
    }

    async fn volume(&self, name: &str) -> Result<PersistentVolume, ClusterError> {
        self.get(None, name).await
    }

    async fn service_account(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<ServiceAccount, ClusterError> {
        self.get(Some(namespace), name).await
    }

    fn trust_anchors(&self, projection: &ClusterTrustBundleProjection) -> Subscription<String> {
        certificates::anchors::subscribe(&self.api, &self.trust_anchors, projection)
    }

    fn pod_certificate(
        &self,
        pod: &Pod,
        request: &pod_manager::CertificateRequest,
    ) -> Subscription<pod_manager::PodCertificate> {
        certificates::issue::subscribe(&self.api, &self.node_name, pod, request)
    }

    async fn runtime_class(&self, name: &str) -> Result<RuntimeClass, ClusterError> {
        self.get(None, name).await
    }
}

impl fmt::Debug for ApiCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiCluster").field("node_name", &self.node_name).finish_non_exhaustive()
    }
}

/// Makes the call, again and again while the API server may just be catching up.
async fn once_caught_up(
    call: &(dyn Fn() -> Call + Sync),
    may_be_lag: fn(&ApiError) -> bool,
) -> Result<String, ClusterError> {
    let backoff = Backoff { first: Duration::from_millis(5), max: Duration::from_millis(250) };
    let (started, mut failures) = (Instant::now(), 0);
    loop {
        match call().await {
            Err(error) if may_be_lag(&error) && started.elapsed() < AUTHORIZER_LAG => {
                failures += 1;
                sleep(backoff.after(failures)).await;
            }
            outcome => return outcome.map_err(|error| ClusterError::new(error.to_string())),
        }
    }
}

/// serde's own message may quote the reply, which may hold a secret.
fn decode<T: DeserializeOwned>(reply: &str) -> Result<T, ClusterError> {
    serde_json::from_str(reply)
        .map_err(|_| ClusterError::new("the API server's reply cannot be decoded"))
}
