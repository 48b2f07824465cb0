//! What the parts share.

use std::sync::Arc;

use prometheus_client::registry::Metric;
use tokio::sync::watch;

use crate::{Settings, Status, invalid::Reports};

#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) client: kube::Client,
    pub(crate) node: Arc<str>,
    pub(crate) pods: pod_source::Handle,
    pub(crate) settings: watch::Receiver<Settings>,
    pub(crate) status: Status,
    pub(crate) reports: Reports,
}

impl Context {
    /// Adds a metric, whose name gets the prefix `podwright_`.
    pub(crate) fn register(&self, name: &str, help: &str, metric: impl Metric) {
        self.status.registry().register(name, help, metric);
    }

    /// A context for the node `node`, whose reports go nowhere.
    #[cfg(test)]
    pub(crate) fn by_hand(
        client: kube::Client,
        pods: pod_source::Handle,
    ) -> (Self, watch::Sender<Settings>) {
        let (change, settings) = watch::channel(Settings::default());
        let (status, reports) = (Status::new(pods.clone()), Reports::new().0);
        (Self { client, node: "node".into(), pods, settings, status, reports }, change)
    }
}

/// A client that never gets an answer.
#[cfg(test)]
pub(crate) fn silent_client() -> kube::Client {
    let never = std::future::pending::<Result<http::Response<kube::client::Body>, crate::BoxError>>;
    kube::Client::new(tower::service_fn(move |_| never()), "")
}
