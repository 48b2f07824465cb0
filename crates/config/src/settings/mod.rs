//! The settings of `podwright run`: flags over a KubeletConfiguration over the kubelet's defaults.

mod configz;
mod credentials;
mod eviction;
mod file;
mod gates;
mod housekeeping;
mod identity;
mod kernel;
mod keys;
mod lock_file;
mod node;
mod pinning;
mod pod_features;
mod process;
mod providers;
mod pulls;
mod qos;
mod reserved;
mod server;
mod service;
mod shutdown;
mod static_pods;
mod swap;
mod sysctls;
#[cfg(test)]
mod tests;
mod tls_groups;
mod topology;
mod unsupported;
mod verification;

use std::{
    collections::BTreeMap,
    error::Error,
    path::{self, Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use pod_manager::Allocatable;
use pod_source::{ManifestUrl, Manifests};
use podwright_core::{error::chain, huge_pages::resource_name};
use podwright_host::{MachineInfo, node_ip::NodeIp};
use runtime_cri::{Endpoint, InvalidEndpoint};
use runtime_linux::CgroupDriver;

use self::{gates::Gates, identity::Identity, keys::Keys, reserved::Reserved};
pub use self::{
    kernel::KernelSettings, lock_file::LockFile, server::ServerSettings, service::ServiceSettings,
};
use crate::{
    flags::{Flags, RuntimeKind, VersionFlag},
    root_dir::resolve_root_dir,
};

const CONTAINERD: &str = "unix:///run/containerd/containerd.sock";
const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// What each part of the agent is started with.
#[non_exhaustive]
pub struct Settings {
    /// For the pod manager.
    pub pods: pod_manager::Config,
    /// What `--node-ip` asks for.
    pub node_ip: NodeIp,
    /// Whether the Node is given the addresses that are found.
    pub publishes_ips: bool,
    /// What is changed in the kernel.
    pub kernel: KernelSettings,
    /// The files that static pods come from.
    pub manifests: Option<Manifests>,
    /// The URL that static pods come from.
    pub manifest_url: Option<ManifestUrl>,
    /// When images are removed and logs rotated.
    pub housekeeping: pod_manager::Housekeeping,
    /// How often volumes are measured.
    pub volume_stats_period: Duration,
    /// Which CSI volumes get their SELinux label by a mount option.
    pub selinux_mount: pod_manager::csi::SeLinuxMount,
    /// Whether the local pods API is served.
    pub serves_pods_api: bool,
    /// For the CRI runtime.
    pub runtime: runtime_cri::Config,
    /// The Node, and how it is kept up to date.
    pub sync: node_sync::Config,
    /// For the node's HTTPS API.
    pub server: ServerSettings,
    /// The groups for key exchange that it offers, by their numbers in TLS. Empty for all.
    pub tls_groups: Vec<u16>,
    /// Where the node's credentials are.
    pub credentials: node_sync::credentials::Config,
    /// The health port and the log.
    pub service: ServiceSettings,
    /// By the lowest priority of each group of pods.
    pub shutdown_periods: BTreeMap<i32, Duration>,
    /// What must be locked before the agent starts.
    pub lock_file: Option<LockFile>,
    /// The agent's own limit.
    pub max_open_files: u64,
    /// The agent's own score.
    pub oom_score_adj: i64,
    /// One line for each bad value. The agent does not start with any.
    pub problems: Vec<String>,
    /// One line for each key that is not honoured.
    pub warnings: Vec<String>,
    /// The values that were given and are honoured, by their whole keys.
    taken: serde_json::Map<String, serde_json::Value>,
}

/// All that is wrong with the flags and files, one line for each.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct Problems(pub Vec<String>);

impl Settings {
    /// Changes nothing on the machine. Every bad value is reported at once.
    pub fn load(flags: &Flags) -> Result<Self, Problems> {
        let settings = Self::read(flags)?;
        if settings.problems.is_empty() { Ok(settings) } else { Err(Problems(settings.problems)) }
    }

    /// Puts the default in place of a bad value, where there is one that makes sense.
    pub fn read(flags: &Flags) -> Result<Self, Problems> {
        let gather = || -> Result<_, Box<dyn Error>> {
            let root_dir = resolve_root_dir(flags.root_dir.as_deref())?;
            Ok((gather_keys(flags, &root_dir)?, MachineInfo::read(&root_dir)?, root_dir))
        };
        let (keys, machine, root_dir) = gather().map_err(|error| Problems(vec![chain(&*error)]))?;
        Self::new(keys, flags, &machine, root_dir).map_err(Problems)
    }

    /// Whether a folder or a URL gives the node pods, so that it can do without a cluster.
    pub fn has_static_pods(&self) -> bool {
        self.manifests.is_some() || self.manifest_url.is_some()
    }

    fn new(
        mut keys: Keys,
        flags: &Flags,
        machine: &MachineInfo,
        root_dir: PathBuf,
    ) -> Result<Self, Vec<String>> {
        let keys = &mut keys;
        let gates = Gates::read(keys);
        let identity = Identity::read(keys, flags, machine);
        let (node_ip, publishes_ips) = (identity.node_ip.clone(), identity.publishes_ips);
        let external_cloud = identity.external_cloud;
        let server = ServerSettings::read(keys);
        let credentials = credentials::read(keys, flags, &root_dir);
        let service = ServiceSettings::read(keys);
        let shutdown_periods = shutdown::periods(keys);
        let capacity = capacity(keys, machine);
        let reserved = Reserved::read(keys, machine);
        let eviction = eviction::eviction(keys, &reserved);
        let huge_pages = machine.huge_pages.values().sum();
        let allocatable = eviction::allocatable(keys, capacity, huge_pages, &reserved, &eviction);
        let endpoint = endpoint(keys, "containerRuntimeEndpoint");
        let mut runtime = runtime(keys, machine, &root_dir);
        reserved.limit_cgroups(keys, capacity, machine.process_ids, &mut runtime.linux);
        let mut pods = pods(keys, &identity, &gates, allocatable, root_dir);
        pods.pinning =
            pinning::read(keys, flags, &gates, &reserved, &eviction, machine, &pods.root_dir);
        pods.credential_providers = providers::read(keys, flags, &gates);
        pods.eviction = eviction;
        pod_features::read(keys, &gates, machine, &mut pods, &mut runtime);
        let manifests = static_pods::files(keys, &pods);
        let manifest_url = static_pods::url(keys, &pods);
        let (tls_groups, lock_file) = (tls_groups::read(keys), LockFile::read(keys));
        let housekeeping = housekeeping::read(keys);
        let volume_stats_period = housekeeping::volume_stats_period(keys);
        let port = server.listen.port();
        let mut sync = sync(keys, node::new(identity, machine, capacity, allocatable, port));
        pods.capacity.update(|node| node.capacity = capacity);
        let pools = machine.huge_pages.iter().map(|(size, bytes)| (resource_name(*size), *bytes));
        pods.capacity.update(|node| node.huge_pages = pools.collect());
        sync.capacity = Some(pods.capacity.clone());
        sync.external_cloud = external_cloud;
        sync.root_dir = Some(pods.root_dir.clone());
        pods.node_labels = sync.node.metadata.labels.clone().unwrap_or_default();
        let max_open_files = keys.integer("maxOpenFiles", 1..=i64::MAX).unwrap_or(1_000_000);
        let oom_score_adj = keys.integer("oomScoreAdj", -1000..=1000).unwrap_or(-999);
        if keys.boolean("failSwapOn").unwrap_or(true) && machine.swaps {
            let what =
                "swap is on, so Secrets could reach the disk; run `swapoff -a`, or set it to false";
            keys.problem("failSwapOn", what);
        }
        if keys.boolean("failCgroupV1") == Some(true) && !machine.cgroup_v2 {
            keys.problem(
                "failCgroupV1",
                "the machine has cgroup v1; boot with v2, or set it to false",
            );
        }
        let kernel = kernel::read(keys, flags, machine);
        if flags.offline_restore && flags.kubeconfig.is_none() {
            keys.problem("--offline-restore", "it needs --kubeconfig");
        }
        if flags.version == Some(VersionFlag::Report) {
            keys.warn("--version", "is ignored: the Node reports podwright's own version");
        }
        for (flag, instead) in &flags.config_flags.ignored {
            keys.warn(flag, &format!("is ignored: {instead}"));
        }
        for flag in flags.oci.given().filter(|_| flags.runtime != RuntimeKind::Oci) {
            keys.problem(flag, "it needs --runtime oci");
        }
        unsupported::account_for_the_rest(keys);

        // No default makes sense in place of a bad endpoint.
        let Ok(endpoint) = endpoint else { return Err(std::mem::take(&mut keys.problems)) };
        runtime.endpoint = endpoint.unwrap_or(runtime.endpoint);
        Ok(Self {
            pods,
            node_ip,
            publishes_ips,
            kernel,
            manifests,
            manifest_url,
            housekeeping,
            volume_stats_period,
            selinux_mount: gates.selinux_mount(),
            serves_pods_api: gates.is_on(gates::PODS_API),
            runtime,
            sync,
            server,
            tls_groups,
            credentials,
            service,
            shutdown_periods,
            lock_file,
            max_open_files: max_open_files.unsigned_abs(),
            oom_score_adj,
            problems: std::mem::take(&mut keys.problems),
            warnings: std::mem::take(&mut keys.warnings),
            taken: std::mem::take(&mut keys.taken),
        })
    }
}

fn gather_keys(flags: &Flags, root_dir: &Path) -> Result<Keys, Box<dyn Error>> {
    let config = flags.config.as_deref().map(path::absolute).transpose()?;
    let defaults = match flags.owns_machine() && config.is_some() {
        true => eviction::add_default_thresholds,
        false => |_: &mut _| {},
    };
    let mut file = file::read_all(config.as_deref(), defaults, flags.config_dir.as_deref())?;
    if !flags.owns_machine() {
        process::add_defaults(&mut file, root_dir, flags.is_rootless);
    }
    let folder = config.as_deref().and_then(Path::parent).unwrap_or(Path::new("/"));
    Ok(Keys::new(file, folder.into(), flags.overrides()))
}

fn capacity(keys: &mut Keys, machine: &MachineInfo) -> Allocatable {
    let mut capacity = Allocatable::default();
    capacity.cpu_millis = machine.cpus * 1000;
    capacity.memory = machine.memory;
    capacity.ephemeral_storage = machine.disk;
    capacity.pods = keys.count("maxPods", 1).unwrap_or(110).into();
    if let Some(per_core) = keys.count("podsPerCore", 1) {
        capacity.pods = capacity.pods.min(i64::from(per_core) * machine.cpus);
    }
    capacity
}

/// An error comes with a problem in `keys`.
fn endpoint(keys: &mut Keys, key: &str) -> Result<Option<Endpoint>, InvalidEndpoint> {
    let parsed = keys.text(key).as_deref().map(Endpoint::from_str).transpose();
    parsed.inspect_err(|error| keys.problem(key, &error.to_string()))
}

/// At the default endpoint.
fn runtime(keys: &mut Keys, machine: &MachineInfo, root_dir: &Path) -> runtime_cri::Config {
    let mut config = runtime_cri::Config::new(CONTAINERD).expect("a constant");
    config.image_endpoint = endpoint(keys, "imageServiceEndpoint").unwrap_or_default();
    config.linux.cgroup_root = keys.text("cgroupRoot").unwrap_or(config.linux.cgroup_root);
    if keys.choice("cgroupDriver", &["cgroupfs", "systemd"]) == Some("systemd") {
        config.linux.cgroup_driver = CgroupDriver::Systemd;
    }
    let request_timeout = keys.duration("runtimeRequestTimeout", SECOND..=DAY);
    config.request_timeout = request_timeout.unwrap_or(config.request_timeout);
    let linux = &mut config.linux;
    linux.seccomp_default = keys.boolean("seccompDefault").unwrap_or(linux.seccomp_default);
    linux.seccomp_profile_dir = root_dir.join("seccomp");
    linux.cpu_cfs_quota = keys.boolean("cpuCFSQuota").unwrap_or(linux.cpu_cfs_quota);
    linux.memory_capacity = machine.memory;
    linux.swap_capacity = swap::for_pods(keys, machine);
    config
}

fn pods(
    keys: &mut Keys,
    identity: &Identity,
    gates: &Gates,
    allocatable: Allocatable,
    root_dir: PathBuf,
) -> pod_manager::Config {
    let mut config = pod_manager::Config::new(&identity.name, allocatable);
    gates.apply(&mut config);
    config.image_verification = verification::read(keys, gates);
    config.root_dir = root_dir;
    config.pod_logs_dir = keys.path("podLogsDir").unwrap_or(config.pod_logs_dir);
    let servers = keys.list("clusterDNS");
    config.cluster_dns = servers.iter().filter_map(|ip| keys.ip("clusterDNS", ip)).collect();
    config.cluster_domain = keys.text("clusterDomain").unwrap_or_default();
    if let Some(path) = keys.any_text("resolvConf") {
        config.resolv_conf = (!path.is_empty()).then(|| keys.resolve("resolvConf", path));
    }
    for item in keys.list("allowedUnsafeSysctls") {
        let name = keys.expect("allowedUnsafeSysctls", &item, "a sysctl's name", item.as_str());
        config.allowed_unsafe_sysctls.extend(name.map(String::from));
    }
    let delay = keys.duration("crashLoopBackOff.maxContainerRestartPeriod", SECOND..=300 * SECOND);
    config.max_restart_delay = delay.unwrap_or(config.max_restart_delay);
    config.first_restart_delay = config.first_restart_delay.min(config.max_restart_delay);
    pulls::read(keys, &mut config);
    config
}

fn sync(keys: &mut Keys, node: k8s_openapi::api::core::v1::Node) -> node_sync::Config {
    let mut config = node_sync::Config::new(node);
    config.register = keys.boolean("registerNode").unwrap_or(config.register);
    let lease_duration = keys.count("nodeLeaseDurationSeconds", 1).map(|seconds| seconds * SECOND);
    config.lease_duration = lease_duration.unwrap_or(config.lease_duration);
    let check = keys.duration("nodeStatusUpdateFrequency", SECOND..=DAY);
    let report = keys.duration("nodeStatusReportFrequency", SECOND..=DAY);
    config.check_period = check.unwrap_or(config.check_period);
    // As for the kubelet, setting only the first sets both.
    config.report_period = report.or(check).unwrap_or(config.report_period);
    config.events_per_second = keys.count("eventRecordQPS", 0).unwrap_or(config.events_per_second);
    config.event_burst = keys.count("eventBurst", 1).unwrap_or(config.event_burst);
    config
}
