//! The command line of `podwright run`.

use std::path::PathBuf;

use serde_json::Value;

/// The kubelet's flags. Most stand for a key of the config file, and win over it.
#[derive(Debug, Default, clap::Args)]
pub(crate) struct Flags {
    /// A KubeletConfiguration, in YAML or JSON
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// How to reach the API server, with the node's credentials [default: run standalone]
    #[arg(long, value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,
    /// The Node's name [default: the host name]
    #[arg(long, value_name = "NAME")]
    pub(super) hostname_override: Option<String>,
    /// The node's address, or one of each family [default: that of the host name, or else of the default route]
    #[arg(long, value_name = "IP[,IP]", value_delimiter = ',')]
    pub(super) node_ip: Vec<String>,
    /// Labels for the Node when it is registered
    #[arg(long, value_name = "KEY=VALUE,...", value_delimiter = ',')]
    pub(super) node_labels: Vec<String>,
    /// Taints for the Node when it is registered
    #[arg(long, value_name = "KEY[=VALUE]:EFFECT,...", value_delimiter = ',')]
    pub(super) register_with_taints: Vec<String>,
    /// What runs the containers
    #[arg(long, value_enum, default_value_t)]
    pub(super) runtime: RuntimeKind,
    /// Holds the pods' volumes [default: /var/lib/kubelet; without root, ~/.local/state/podwright]
    #[arg(long, value_name = "DIR")]
    pub(super) root_dir: Option<PathBuf>,
    /// Holds the node's certificates [default: /var/lib/kubelet/pki]
    #[arg(long, value_name = "DIR")]
    pub(super) cert_dir: Option<PathBuf>,
    /// `external` leaves the Node's addresses to a cloud controller manager
    #[arg(long, value_name = "external")]
    pub(super) cloud_provider: Option<String>,

    /// A folder of pod manifests, or one file, to run as static pods
    #[arg(long, value_name = "PATH")]
    pod_manifest_path: Option<String>,
    /// The runtime's CRI socket [default: unix:///run/containerd/containerd.sock]
    #[arg(long, value_name = "SOCKET")]
    container_runtime_endpoint: Option<String>,
    /// The CRI socket for images [default: the runtime's]
    #[arg(long, value_name = "SOCKET")]
    image_service_endpoint: Option<String>,
    /// The cgroup driver, if the runtime does not name one [default: cgroupfs]
    #[arg(long, value_name = "cgroupfs|systemd")]
    cgroup_driver: Option<String>,
    /// The machine's ID at its cloud provider
    #[arg(long, value_name = "ID")]
    provider_id: Option<String>,
    /// How many pods the node may run [default: 110]
    #[arg(long, value_name = "N")]
    max_pods: Option<i64>,
    /// The cluster's name servers
    #[arg(long, value_name = "IP,...", value_delimiter = ',')]
    cluster_dns: Option<Vec<String>>,
    /// The cluster's DNS suffix
    #[arg(long, value_name = "DOMAIN")]
    cluster_domain: Option<String>,
    /// The resolver file that pods inherit from [default: /etc/resolv.conf]
    #[arg(long, value_name = "FILE")]
    resolv_conf: Option<String>,
    /// Refuse to start on a machine that swaps [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    fail_swap_on: Option<bool>,
    /// The address of the node's HTTPS API [default: 0.0.0.0]
    #[arg(long, value_name = "IP")]
    address: Option<String>,
    /// The port of the node's HTTPS API [default: 10250]
    #[arg(long, value_name = "N")]
    port: Option<i64>,
    /// That API's certificate
    #[arg(long, value_name = "FILE")]
    tls_cert_file: Option<String>,
    /// That certificate's key
    #[arg(long, value_name = "FILE")]
    tls_private_key_file: Option<String>,
    /// The authority whose client certificates that API accepts
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<String>,

    /// kubeadm passes it. The runtime chooses the sandbox image, under the kubelet too.
    #[arg(long, hide = true)]
    pub(super) pod_infra_container_image: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum RuntimeKind {
    /// containerd, CRI-O or another runtime at --container-runtime-endpoint
    #[default]
    Cri,
    /// Processes of the host, with no isolation. It needs no root
    Process,
}

/// A flag that was given in place of a key.
pub(super) struct Override {
    pub(super) flag: &'static str,
    pub(super) key: &'static str,
    pub(super) value: Value,
}

impl Flags {
    pub(super) fn overrides(&self) -> Vec<Override> {
        let text = |flag: &Option<String>| Value::from(flag.clone());
        [
            (
                "--container-runtime-endpoint",
                "containerRuntimeEndpoint",
                text(&self.container_runtime_endpoint),
            ),
            (
                "--image-service-endpoint",
                "imageServiceEndpoint",
                text(&self.image_service_endpoint),
            ),
            ("--pod-manifest-path", "staticPodPath", text(&self.pod_manifest_path)),
            ("--cgroup-driver", "cgroupDriver", text(&self.cgroup_driver)),
            ("--provider-id", "providerID", text(&self.provider_id)),
            ("--max-pods", "maxPods", self.max_pods.into()),
            ("--cluster-dns", "clusterDNS", self.cluster_dns.clone().into()),
            ("--cluster-domain", "clusterDomain", text(&self.cluster_domain)),
            ("--resolv-conf", "resolvConf", text(&self.resolv_conf)),
            ("--fail-swap-on", "failSwapOn", self.fail_swap_on.into()),
            ("--address", "address", text(&self.address)),
            ("--port", "port", self.port.into()),
            ("--tls-cert-file", "tlsCertFile", text(&self.tls_cert_file)),
            ("--tls-private-key-file", "tlsPrivateKeyFile", text(&self.tls_private_key_file)),
            ("--client-ca-file", "authentication.x509.clientCAFile", text(&self.client_ca_file)),
        ]
        .into_iter()
        .filter(|(_, _, value)| !value.is_null())
        .map(|(flag, key, value)| Override { flag, key, value })
        .collect()
    }
}
