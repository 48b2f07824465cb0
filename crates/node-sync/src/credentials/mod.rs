//! The node's credentials: joining a cluster, and renewing certificates with no restart.
//!
//! The application chooses rustls's crypto provider, as for [`resource_watch::http2_client`].

mod backoff;
mod client_credentials;
mod client_manager;
mod config;
mod error;
pub mod kubeconfig;
mod metrics;
mod pair;
mod rotating_client;
mod serving_manager;
mod store;

use std::{convert::Infallible, future, sync::Arc};

use k8s_openapi::api::core::v1::Node;
use pod_manager::Subscription;

use self::client_manager::ClientCertificateManager;
pub use self::{
    client_credentials::ClientCredentials,
    config::Config,
    error::HOW_TO_REJOIN,
    error::{Error, PairError},
    metrics::Metrics,
    pair::{CertKeyPair, node_user},
    store::FileStore,
};

/// The node's client and serving certificates. A standalone node has neither.
pub struct Credentials(Option<Joined>);

struct Joined {
    manager: ClientCertificateManager,
    /// Where serving certificates go, if they are asked for, and the node's name.
    serving: Option<(FileStore, String)>,
}

impl Credentials {
    /// Only reads files. Static pods must start without an API server, which may be one of them.
    ///
    /// A serving certificate is asked for only if the node `serves` its API.
    pub fn load(config: &Config, node_name: &str, serves: bool) -> Result<Self, Error> {
        let Some(kubeconfig) = config.kubeconfig.clone() else { return Ok(Self(None)) };
        let manager = ClientCertificateManager::load(kubeconfig, config.clone(), node_name.into())?;
        let serving = (config.requests_serving && serves)
            .then(|| (FileStore::serving(&config.cert_dir), node_name.into()));
        Ok(Self(Some(Joined { manager, serving })))
    }

    /// A client that always has the newest credentials. Its requests fail until there are any.
    pub fn client(&self) -> Option<kube::Client> {
        self.0.as_ref().map(|joined| joined.manager.client())
    }

    /// The metrics of the certificates, and of the requests that [`Self::client`] makes.
    pub fn metrics(&self) -> Option<Arc<Metrics>> {
        self.0.as_ref().map(|joined| joined.manager.metrics.clone())
    }

    /// Asks for the certificates that are missing, and renews each in time.
    pub async fn rotate(self, node: Subscription<Node>) -> Infallible {
        let Some(Joined { manager, serving }) = self.0 else { return future::pending().await };
        let (client, metrics) = (manager.client(), manager.metrics.clone());
        let Some((store, name)) = serving else { return manager.run().await };
        tokio::select! {
            never = manager.run() => never,
            never = serving_manager::rotate(client, store, name, node, &metrics.serving) => never,
        }
    }
}
