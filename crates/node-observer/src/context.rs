//! What the parts share.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use prometheus_client::registry::Metric;
use tokio::sync::watch;

use crate::{Blocker, Settings, Status, invalid::Reports};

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

    /// The observer is not ready until this is dropped.
    pub(crate) fn block_readiness(&self, name: &'static str) -> Blocker {
        self.status.block(name)
    }

    /// Logs what is wrong with an object, and puts it in an event. Each `generation` of the
    /// object, which may be any number, gets one however often and on however many nodes this is called.
    pub(crate) fn report_invalid(
        &self,
        object: ObjectReference,
        generation: i64,
        reason: &'static str,
        message: &str,
    ) {
        self.reports.add(object, generation, reason, message);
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
