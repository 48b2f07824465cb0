//! The settings of the built-in runtime.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
};

use podwright_supervisor::LogLimits;
use tokio::sync::watch;

/// Where the runtime keeps its files, and what it may use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The absolute path of the records and writable layers. Only one runtime may use it at a time.
    pub state_dir: PathBuf,
    /// A folder that a reboot empties, for mounts and bundles.
    pub run_dir: PathBuf,
    /// The image store, which should be on the file system of `state_dir`.
    pub images: podwright_images::Config,
    /// What pods get of the kernel.
    pub linux: runtime_linux::Config,
    /// The program that calls [`run_helper`](crate::run_helper). By default this very program, even
    /// after its file has been replaced.
    pub helper: PathBuf,
    /// The OCI runtime. By default crun, or else runc, from `PATH`.
    pub program: Option<PathBuf>,
    /// The handlers that a RuntimeClass may name, besides `crun` and `runc`.
    pub handlers: BTreeMap<String, Handler>,
    /// The first file in it is the pod network.
    pub cni_conf_dir: PathBuf,
    /// Where CNI plugins are looked for, in order.
    pub cni_bin_dirs: Vec<PathBuf>,
    /// Where CDI devices are described. A later folder wins.
    pub cdi_dirs: Vec<PathBuf>,
    /// When logs are rotated.
    pub log_limits: LogLimits,
    /// The addresses that pods report as theirs when the runtime is [rootless](Self::rootless).
    pub node_ips: watch::Receiver<Vec<IpAddr>>,
}

/// A way to run pods that a RuntimeClass can name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Handler {
    /// Its OCI runtime: a path, or a name on `PATH`.
    pub program: PathBuf,
    /// The folder with its pod network, if that is another.
    pub cni_conf_dir: Option<PathBuf>,
}

impl Config {
    /// The default settings for root, with all that lasts in `state_dir`.
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        let state_dir = state_dir.into();
        Self {
            images: podwright_images::Config::new(state_dir.join("images")),
            state_dir,
            run_dir: "/run/podwright-oci".into(),
            linux: runtime_linux::Config::default(),
            helper: "/proc/self/exe".into(),
            program: None,
            handlers: BTreeMap::new(),
            cni_conf_dir: "/etc/cni/net.d".into(),
            cni_bin_dirs: ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"]
                .map(Into::into)
                .into(),
            cdi_dirs: ["/etc/cdi", "/var/run/cdi"].map(Into::into).into(),
            log_limits: LogLimits::DEFAULT,
            node_ips: watch::channel(vec![Ipv4Addr::LOCALHOST.into()]).1,
        }
    }

    /// The same for a process that [enters a user namespace](crate::enter_user_namespace). Its pods
    /// are on the host's network, and have no cgroups.
    pub fn rootless(state_dir: impl Into<PathBuf>) -> Self {
        let mut config = Self::new(state_dir);
        (config.run_dir, config.images.rootless) = (config.state_dir.join("run"), true);
        config
    }

    /// Whether it was made by [`rootless`](Self::rootless).
    pub fn is_rootless(&self) -> bool {
        self.images.rootless
    }

    /// The folder that has one for each pod on record.
    pub fn pods_dir(&self) -> PathBuf {
        self.state_dir.join("pods")
    }
}
