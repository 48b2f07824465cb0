//! The settings of a [`NodeSync`](crate::NodeSync).

use std::{net::IpAddr, path::PathBuf, time::Duration};

use k8s_openapi::api::core::v1::Node;
use pod_manager::{csi::Csi, resources::Capacity};
use tokio::sync::watch;

/// The Node, and how often to write about it. The defaults are the kubelet's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The Node as it is to be registered, without conditions or the runtime's version.
    ///
    /// On a Node that exists, its status, annotations and well-known labels are kept up to date.
    /// What a kubelet has offered and no manager can serve is withdrawn, such as huge
    /// pages. All else is left as found.
    pub node: Node,
    /// The Node's capacity and allocatable resources, in place of those in `node`. Give it the
    /// manager's, so that the Node offers what admission grants.
    pub capacity: Option<Capacity>,
    /// The Node's internal addresses, in place of those in `node`. While there are none, the Node
    /// keeps those that it has.
    pub node_ips: Option<watch::Receiver<Vec<IpAddr>>>,
    /// Whether `node_ips` only stand in until a cloud controller has set the addresses.
    pub external_cloud: bool,
    /// The manager's root folder, where a kubelet may have recorded which resources are devices.
    pub root_dir: Option<PathBuf>,
    /// The manager's CSI drivers and volumes, for the CSINode and `volumesInUse`. Without them, the
    /// drivers of an earlier agent are withdrawn.
    pub csi: Option<Csi>,
    /// Whether to create the Node if it is missing at the start, or else to wait for it.
    pub register: bool,
    /// How long the node's Lease lasts. It is renewed four times as often.
    pub lease_duration: Duration,
    /// How often the runtime's health is checked.
    pub check_period: Duration,
    /// How often the Node's status is written when nothing has changed.
    pub report_period: Duration,
    /// How many events may be sent in a second. Zero sets no bound.
    pub events_per_second: u32,
    /// How many events may be sent in a row before that rate applies.
    pub event_burst: u32,
}

impl Config {
    /// The default settings for a Node, which must have a name.
    pub fn new(node: Node) -> Self {
        Self {
            node,
            capacity: None,
            node_ips: None,
            external_cloud: false,
            root_dir: None,
            csi: None,
            register: true,
            lease_duration: Duration::from_secs(40),
            check_period: Duration::from_secs(10),
            report_period: Duration::from_secs(300),
            events_per_second: 50,
            event_burst: 100,
        }
    }

    pub(crate) fn node_name(&self) -> &str {
        self.node.metadata.name.as_deref().unwrap_or_default()
    }
}
