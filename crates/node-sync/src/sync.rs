//! Runs all that a node writes to the API server.

use std::{fmt, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Node;
use pod_manager::{Report, Subscription, runtime::Runtime};
use pod_source::{PodUpdate, Source};
use tokio::sync::{Notify, mpsc, watch};

use crate::{
    Config,
    api::Api,
    csi,
    events::{self, Events},
    mirror::{Mirrors, PodStream},
    node::{
        self,
        health::{Machine, Monitor},
        lease,
    },
    status::Statuses,
};

/// How long the last statuses and events may delay the end.
const FLUSH_TIME: Duration = Duration::from_secs(1);

/// Keeps the API server told of a node and its pods. Whatever fails is logged and tried again.
pub struct NodeSync {
    api: Api,
    config: Config,
    node: Subscription<Node>,
    runtime: Arc<dyn Runtime>,
    pods: Option<PodStream>,
}

impl NodeSync {
    /// `node` follows the Node that `config` names; it comes from
    /// [`Cluster::node`](pod_manager::Cluster::node). `client` should not retry by itself, since a
    /// status that waits there cannot be replaced by a newer one.
    pub fn new(
        client: kube::Client,
        config: Config,
        node: Subscription<Node>,
        runtime: Arc<dyn Runtime>,
    ) -> Self {
        Self { api: Api(client), config, node, runtime, pods: None }
    }

    /// Keeps a mirror pod for each static pod, and deletes the node's other mirror pods. `updates`
    /// is a subscription of its own to the manager's pod source, which has these `sources`.
    #[must_use]
    pub fn with_mirrors(mut self, updates: mpsc::Receiver<PodUpdate>, sources: &[Source]) -> Self {
        self.pods = Some(PodStream { updates, unsynced: sources.to_vec() });
        self
    }

    /// Runs until `reports` closes, and then for up to a second to send what is left.
    pub async fn run(self, mut reports: mpsc::Receiver<Report>) {
        let Self { api, config, node, runtime, pods } = self;
        let (api, config, events) = (&api, &config, &Events::default());
        let mut statuses = Statuses::new(api.clone());
        let mut mirrors = Mirrors::new(api.clone(), pods, node.clone());
        let status_writes = statuses.shared();
        let (checked, health) = watch::channel(None);
        let machine = watch::Sender::new(Machine::default());
        let lease_lapsed = &Notify::new();
        let monitor = Monitor {
            runtime: &*runtime,
            machine: machine.subscribe(),
            period: config.check_period,
            node: node.clone(),
        };
        let images = watch::Sender::new(None);
        let writer = node::Writer::new(api, config, events).listing(images.subscribe());
        let events_sent = Notify::new();
        let send_events = async {
            events::Sender { api, config, events, statuses: &status_writes }.run().await;
            events_sent.notify_one();
            std::future::pending().await
        };
        let dispatch = async {
            loop {
                let report = tokio::select! {
                    report = reports.recv() => report,
                    () = mirrors.follow(&mut statuses) => continue,
                };
                let Some(report) = report else { break };
                let Some(report) = mirrors.intercept(report, &mut statuses) else { continue };
                match report {
                    Report::Status { pod, status, .. } => statuses.set(pod, status),
                    Report::Images(listed) => drop(images.send_replace(Some(listed))),
                    Report::Terminated(pod) => statuses.delete(pod),
                    Report::Removed(uid) => {
                        statuses.forget(&uid);
                        events.forget(&uid);
                    }
                    Report::Event(event) => events.about_pod(event),
                    Report::NodeEvent { severity, reason, message, .. } => {
                        events.about_node(config.node_name(), severity, &reason, message)
                    }
                    Report::Pressure(now) => machine.send_modify(|it| it.pressure = Some(now)),
                    Report::ShuttingDown(now) => {
                        machine.send_modify(|it| it.is_shutting_down = now)
                    }
                    _ => {}
                }
            }
            events.close();
            let flush = async { tokio::join!(statuses.drain(), events_sent.notified()) };
            let _late = tokio::time::timeout(FLUSH_TIME, flush).await;
        };
        tokio::select! {
            biased;
            () = dispatch => {}
            () = lease::renew_for_ever(api, config, node.clone(), lease_lapsed) => {}
            () = monitor.run(checked) => {}
            () = writer.run(node.clone(), health, lease_lapsed) => {}
            () = send_events => {}
            () = csi::drivers::publish(api, config, node.clone()) => {}
            () = csi::in_use::publish(api, config, node.clone()) => {}
        }
    }
}

impl fmt::Debug for NodeSync {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodeSync").field("config", &self.config).finish_non_exhaustive()
    }
}
