//! The command line of `podwright run`.

mod config_flags;
mod oci;
mod pods_socket;
mod table;
mod version;

use clap::ArgAction::Set;

use self::config_flags::ConfigFlags;
pub(crate) use self::config_flags::Override;
pub use self::{oci::OciFlags, pods_socket::PodsSocketFlags, version::VersionFlag};
use crate::empty_flag::{self, OptionalPath, OrEmpty};

/// The kubelet's flags. Most stand for a key of the config file, and win over it.
#[derive(Debug, Default, clap::Args)]
pub struct Flags {
    /// A KubeletConfiguration, in YAML or JSON
    #[arg(long, value_name = "FILE", value_parser = empty_flag::path(), or_empty())]
    pub(crate) config: OptionalPath,
    /// A folder whose *.conf files are laid over the config file, in order of name
    #[arg(long, value_name = "DIR", value_parser = empty_flag::path(), or_empty())]
    pub(crate) config_dir: OptionalPath,
    /// How to reach the API server, with the node's credentials [default: run standalone]
    #[arg(long, value_name = "FILE", value_parser = empty_flag::path(), or_empty())]
    pub(crate) kubeconfig: OptionalPath,
    /// Credentials with which to ask for a certificate, while --kubeconfig has no valid one
    #[arg(long, value_name = "FILE", value_parser = empty_flag::path(), or_empty())]
    pub(crate) bootstrap_kubeconfig: OptionalPath,
    /// The Node's name [default: the host name]
    #[arg(long, value_name = "NAME")]
    pub(crate) hostname_override: Option<String>,
    /// The node's address, or one of each family [default: that of the host name, or else of the default route]
    #[arg(long, value_name = "IP[,IP]", value_delimiter = ',', action = Set)]
    pub(crate) node_ip: Vec<String>,
    /// Labels for the Node when it is registered
    #[arg(long, value_name = "KEY=VALUE,...", value_delimiter = ',')]
    pub(crate) node_labels: Vec<String>,
    /// Taints for the Node when it is registered
    #[arg(long, value_name = "KEY[=VALUE]:EFFECT,...", value_delimiter = ',', action = Set)]
    pub(crate) register_with_taints: Vec<String>,
    /// Start the last known pods if the API server is away. Stores their Secrets on disk, and may run a pod that has moved
    #[arg(long)]
    pub offline_restore: bool,
    /// What runs the containers
    #[arg(long, value_enum, default_value_t)]
    pub runtime: RuntimeKind,
    /// Holds the pods' volumes [default: /var/lib/kubelet; without root, ~/.local/state/podwright]
    #[arg(long, value_name = "DIR", value_parser = empty_flag::path(), or_empty())]
    pub root_dir: OptionalPath,
    /// Holds the node's certificates [default: /var/lib/kubelet/pki]
    #[arg(long, value_name = "DIR", value_parser = empty_flag::path(), or_empty())]
    pub(crate) cert_dir: OptionalPath,
    /// A CredentialProviderConfig, or a folder of them: plugins that give logins to registries
    #[arg(long, value_name = "PATH", value_parser = empty_flag::path(), or_empty())]
    pub(crate) image_credential_provider_config: OptionalPath,
    /// Holds those plugins
    #[arg(long, value_name = "DIR", value_parser = empty_flag::path(), or_empty())]
    pub(crate) image_credential_provider_bin_dir: OptionalPath,
    /// `external` leaves the Node's addresses to a cloud controller manager
    #[arg(long, value_name = "external")]
    pub(crate) cloud_provider: Option<String>,
    /// Print the version of Kubernetes that the Node reports, and exit
    #[arg(long, value_name = "raw", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = version::parse)]
    pub version: Option<VersionFlag>,

    /// The pods socket
    #[command(flatten)]
    pub pods_socket: PodsSocketFlags,
    #[command(flatten)]
    pub(crate) config_flags: ConfigFlags,
    /// The built-in runtime
    #[command(flatten)]
    pub oci: OciFlags,
    /// Whether the built-in runtime has root only in a user namespace. It is no flag.
    #[arg(skip)]
    pub is_rootless: bool,
}

/// What `--runtime` chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum RuntimeKind {
    /// containerd, CRI-O or another runtime at --container-runtime-endpoint
    #[default]
    #[value(alias = "")]
    Cri,
    /// The built-in runtime, which has crun or runc run images. It needs no daemon, and no root
    Oci,
    /// Processes of the host, with no isolation. It needs no root
    Process,
}

impl Flags {
    /// Whether the machine is the agent's, as it is a kubelet's. If not, it keeps to its root folder.
    pub fn owns_machine(&self) -> bool {
        self.runtime != RuntimeKind::Process && !self.is_rootless
    }

    pub(crate) fn overrides(&self) -> Vec<Override> {
        self.config_flags.overrides.clone()
    }

    #[cfg(test)]
    pub(crate) fn parse<'a>(args: impl Iterator<Item = &'a str>) -> Self {
        let command = <Self as clap::Args>::augment_args(clap::Command::new("run"));
        let matches = command.no_binary_name(true).try_get_matches_from(args).unwrap();
        clap::FromArgMatches::from_arg_matches(&matches).unwrap()
    }
}
