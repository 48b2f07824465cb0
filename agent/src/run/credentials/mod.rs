//! The node's credentials: joining a cluster, and renewing certificates with no restart.

mod client;
pub(super) mod files;
mod found;
mod pace;
mod pair;
mod serving;
mod store;
mod switch;

use std::{convert::Infallible, future};

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use pod_manager::Subscription;

use self::client::CertificateManager;
pub(super) use self::{client::HOW_TO_REJOIN, found::Found, pair::node_user, store::Store};
use super::settings::Settings;

/// A standalone node has none.
pub(super) struct Credentials(Option<Joined>);

struct Joined {
    manager: CertificateManager,
    /// Where serving certificates go, if they are asked for, and the node's name.
    serving: Option<(Store, String)>,
}

impl Credentials {
    /// Only reads files. Static pods must start without an API server, which may be one of them.
    pub(super) fn load(settings: &Settings) -> Result<Self> {
        let (own, name) = (&settings.credentials, &settings.pods.node_name);
        let Some(kubeconfig) = own.kubeconfig.clone() else { return Ok(Self(None)) };
        let manager = CertificateManager::load(kubeconfig, own.clone(), name.clone())?;
        let serving = (own.requests_serving && settings.server.enabled)
            .then(|| (Store::serving(&own.cert_dir), name.clone()));
        Ok(Self(Some(Joined { manager, serving })))
    }

    /// A client that always has the newest credentials. Its requests fail until there are any.
    pub(super) fn client(&self) -> Option<kube::Client> {
        self.0.as_ref().map(|joined| joined.manager.client())
    }

    /// Asks for the certificates that are missing, and renews each in time.
    pub(super) async fn keep(self, node: Subscription<Node>) -> Infallible {
        let Some(Joined { manager, serving }) = self.0 else { return future::pending().await };
        let client = manager.client();
        let Some((store, name)) = serving else { return manager.run().await };
        tokio::select! {
            never = manager.run() => never,
            never = serving::keep(client, store, name, node) => never,
        }
    }
}
