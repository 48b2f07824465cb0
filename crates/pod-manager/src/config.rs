//! The settings of a pod manager.

use std::{collections::BTreeMap, net::IpAddr, path::PathBuf, time::Duration};

use k8s_openapi::api::core::v1::Node;
use podwright_resources::{Allocatable, Capacity};
use podwright_volumes::csi::Csi;
use tokio::sync::watch;

use crate::{ImageVerification, eviction::Eviction};

/// The node's identity and the settings that shape its pods. The defaults are the kubelet's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The Node's name.
    pub node_name: String,
    /// The labels by which static pods are admitted until the Node has been read.
    pub node_labels: BTreeMap<String, String>,
    /// The node's addresses: the primary one, then at most one of the other family. They may
    /// come late, as with DHCP or a cloud controller.
    pub node_ips: watch::Receiver<Vec<IpAddr>>,
    /// What the node offers to pods. It may change while they run.
    pub capacity: Capacity,
    /// Holds the pods' volumes, under `pods/UID`.
    pub root_dir: PathBuf,
    /// Holds the containers' logs, under `NAMESPACE_NAME_UID/CONTAINER`.
    pub pod_logs_dir: PathBuf,
    /// Holds one link to each container's log, for log shippers.
    pub container_logs_dir: PathBuf,
    /// The name servers of pods whose DNS policy is `ClusterFirst`.
    pub cluster_dns: Vec<IpAddr>,
    /// The cluster's DNS suffix, such as `cluster.local`. May be empty.
    pub cluster_domain: String,
    /// The resolver file that pods inherit from.
    pub resolv_conf: Option<PathBuf>,
    /// Sysctls that pods may set besides the safe ones. A name may end in `*`.
    pub allowed_unsafe_sysctls: Vec<String>,
    /// Whether the runtime is told how much memory each QoS class requests.
    pub protects_memory: bool,
    /// How many users and groups a pod's user namespace has: a multiple of 65,536.
    pub ids_per_pod: u32,
    /// Whether an exec probe fails once its `timeoutSeconds` have passed.
    pub enforces_exec_probe_timeout: bool,
    /// Whether running pods may be resized, if the runtime can do so.
    pub resizes_pods: bool,
    /// The first wait before a crashing container starts again. Each later one is twice as long.
    pub first_restart_delay: Duration,
    /// The longest wait before a crashing container starts again.
    pub max_restart_delay: Duration,
    /// How many different images may be pulled at once. `None` sets no bound. The default is 5.
    pub max_parallel_image_pulls: Option<usize>,
    /// How many pulls may begin in a second, once the burst is used up. 0 sets no bound.
    pub image_pulls_per_second: u32,
    /// How many pulls may begin at once after a quiet time.
    pub image_pull_burst: u32,
    /// When a pod must prove its right to an image that is already on the node.
    pub image_verification: ImageVerification,
    /// The plugins that are asked for logins to registries, in order.
    pub credential_providers: Vec<crate::CredentialProvider>,
    /// When pods are evicted. Unlike the kubelet's, the default has no thresholds.
    pub eviction: Eviction,
    /// The node's CSI drivers, if it serves any. The manager runs their work.
    pub csi: Option<Csi>,
    /// The CPU, memory and topology managers, if any is in use.
    pub pinning: Option<podwright_resources::PinningConfig>,
    /// Where the manager records its metrics. Clones share them.
    pub metrics: std::sync::Arc<crate::Metrics>,
    /// As the runtime says.
    pub(crate) can_mount: bool,
}

impl Config {
    /// The default settings for a node.
    pub fn new(node_name: impl Into<String>, allocatable: Allocatable) -> Self {
        Self {
            node_name: node_name.into(),
            node_labels: BTreeMap::new(),
            node_ips: watch::channel(Vec::new()).1,
            capacity: Capacity::new(allocatable, allocatable),
            root_dir: "/var/lib/kubelet".into(),
            pod_logs_dir: "/var/log/pods".into(),
            container_logs_dir: "/var/log/containers".into(),
            cluster_dns: Vec::new(),
            cluster_domain: String::new(),
            resolv_conf: Some("/etc/resolv.conf".into()),
            allowed_unsafe_sysctls: Vec::new(),
            protects_memory: false,
            ids_per_pod: 1 << 16,
            enforces_exec_probe_timeout: true,
            resizes_pods: true,
            first_restart_delay: Duration::from_secs(10),
            max_restart_delay: Duration::from_secs(300),
            max_parallel_image_pulls: Some(5),
            image_pulls_per_second: 5,
            image_pull_burst: 10,
            image_verification: ImageVerification::default(),
            credential_providers: Vec::new(),
            eviction: Eviction::default(),
            csi: None,
            pinning: None,
            metrics: Default::default(),
            can_mount: true,
        }
    }

    /// What the node's pods may now ask for together.
    pub fn allocatable(&self) -> Allocatable {
        self.capacity.borrow().allocatable
    }

    /// The Node, as far as it is known without the API server.
    pub(crate) fn initial_node(&self) -> Node {
        let mut node = Node::default();
        node.metadata.name = Some(self.node_name.clone());
        node.metadata.labels = Some(self.node_labels.clone());
        node
    }
}
