//! Security contexts, namespaces, ports and sysctls.

use std::{
    collections::BTreeMap,
    path::{Component, Path},
};

use k8s_openapi::api::core::v1::{
    AppArmorProfile, Container, ContainerPort, Pod, PodSpec, SeccompProfile,
};
use podwright_core::{
    names::dotted_sysctl,
    pod::{PodExt, is_sidecar, items},
    sysctl::Namespace,
};
use podwright_runtime::{ContainerSpec, Mount, RuntimeError, bind_mount_options};

use crate::{Config, resources::is_init};

const MASKED_PATHS: [&str; 12] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
const READ_ONLY_PATHS: [&str; 5] =
    ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

/// A profile of seccomp or AppArmor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Profile {
    /// The runtime's own.
    RuntimeDefault,
    /// None.
    Unconfined,
    /// For seccomp the absolute path of a file, and for AppArmor a loaded profile's name.
    Localhost(String),
}

/// What follows from a container's security context and the node's settings.
#[derive(Clone, Debug)]
pub struct Security {
    /// The paths that are hidden from it.
    pub masked_paths: Vec<String>,
    /// Those that it may only read.
    pub read_only_paths: Vec<String>,
    /// Its filter of system calls.
    pub seccomp: Profile,
    /// `None` leaves the choice to the runtime.
    pub apparmor: Option<Profile>,
}

impl Security {
    /// Fails on a profile that makes no sense.
    pub fn of(config: &Config, pod: &Pod, spec: &ContainerSpec) -> Result<Self, RuntimeError> {
        let asked = &spec.security;
        let (masked_paths, read_only_paths) = match asked.proc_mount.as_deref() {
            Some("Unmasked") => Default::default(),
            _ => (masked_paths(), READ_ONLY_PATHS.map(String::from).into()),
        };
        Ok(Self {
            masked_paths,
            read_only_paths,
            seccomp: seccomp(config, asked.seccomp_profile.as_ref())?,
            apparmor: apparmor(pod, asked.app_armor_profile.as_ref(), &spec.container.name)?,
        })
    }
}

/// Whose processes a container sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PidNamespace<'a> {
    /// The machine's.
    Node,
    /// Those of all its pod's containers.
    Pod,
    /// Those of the container with this ID.
    Target(&'a str),
    /// Only its own.
    Container,
}

impl<'a> PidNamespace<'a> {
    /// For a container with this [`target`](ContainerSpec::target).
    pub fn of(pod: &PodSpec, target: Option<&'a str>) -> Self {
        match (pod.host_pid, pod.share_process_namespace, target) {
            (Some(true), ..) => Self::Node,
            (_, Some(true), _) => Self::Pod,
            (.., Some(id)) => Self::Target(id),
            _ => Self::Container,
        }
    }
}

/// What a container's own `volumeMounts` entry adds to a [`Mount`].
#[derive(Clone, Copy, Debug, Default)]
pub struct MountOptions<'a> {
    /// Whether the mounts below it should be read-only too, where the runtime can do that.
    pub recursive_if_possible: bool,
    /// Any of `noexec`, `nodev` and `nosuid`.
    pub flags: &'a [String],
}

impl<'a> MountOptions<'a> {
    /// Those of one of this container's mounts.
    pub fn of(container: &'a Container, mount: &Mount) -> Self {
        let asked = items(&container.volume_mounts).iter().find(|asked| {
            Path::new("/").join(&asked.mount_path) == Path::new(&mount.container_path)
        });
        asked.map_or_else(Self::default, |asked| Self {
            recursive_if_possible: asked.recursive_read_only.as_deref() == Some("IfPossible"),
            flags: bind_mount_options(asked),
        })
    }
}

impl Config {
    /// The sysctls for a pod's own namespaces, by their dotted names.
    pub fn sysctls(&self, pod: &PodSpec) -> BTreeMap<String, String> {
        let sysctls = pod.security_context.iter().flat_map(|it| items(&it.sysctls));
        let own = sysctls.map(|sysctl| (dotted_sysctl(&sysctl.name), sysctl.value.clone()));
        let is_private = |name: &str| Namespace::of(name).is_some_and(|it| !it.is_hosts(pod));
        let defaults = self.default_sysctls.iter().filter(|(name, _)| is_private(name));
        defaults.cloned().chain(own).collect()
    }
}

/// The groups that a pod adds to all its containers, and whether those of the image are left out.
pub fn supplemental_groups(pod: &PodSpec) -> (Vec<i64>, bool) {
    let Some(shared) = &pod.security_context else { return Default::default() };
    let groups = shared.fs_group.iter().chain(items(&shared.supplemental_groups));
    (groups.copied().collect(), shared.supplemental_groups_policy.as_deref() == Some("Strict"))
}

/// The ports that may be mapped to the host's. Admission does not reserve those of init containers
/// that run to their end.
pub fn host_ports(pod: &Pod) -> impl Iterator<Item = &ContainerPort> {
    let lasting = pod.all_containers().filter(|it| !is_init(pod, it) || is_sidecar(it));
    lasting.flat_map(|container| items(&container.ports))
}

fn seccomp(config: &Config, asked: Option<&SeccompProfile>) -> Result<Profile, RuntimeError> {
    let Some(asked) = asked else {
        return Ok(if config.seccomp_default {
            Profile::RuntimeDefault
        } else {
            Profile::Unconfined
        });
    };
    let profile = named("seccompProfile", &asked.type_, asked.localhost_profile.as_deref())?;
    let Profile::Localhost(path) = &profile else { return Ok(profile) };
    let path = Path::new(path);
    if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        let why = format!("seccompProfile: {path:?} leads outside the profile folder");
        return Err(RuntimeError::Failed(why));
    }
    Ok(Profile::Localhost(config.seccomp_profile_dir.join(path).to_string_lossy().into_owned()))
}

/// The older annotation still counts where no field is set.
fn apparmor(
    pod: &Pod,
    asked: Option<&AppArmorProfile>,
    container: &str,
) -> Result<Option<Profile>, RuntimeError> {
    let key = format!("container.apparmor.security.beta.kubernetes.io/{container}");
    let annotation = pod.metadata.annotations.as_ref().and_then(|all| all.get(&key));
    let (kind, name) = match (asked, annotation.map(String::as_str)) {
        (Some(asked), _) => (asked.type_.as_str(), asked.localhost_profile.as_deref()),
        (None, None | Some("")) => return Ok(None),
        (None, Some("runtime/default")) => ("RuntimeDefault", None),
        (None, Some("unconfined")) => ("Unconfined", None),
        (None, Some(other)) => ("Localhost", other.strip_prefix("localhost/")),
    };
    named("appArmorProfile", kind, name).map(Some)
}

fn named(field: &str, kind: &str, name: Option<&str>) -> Result<Profile, RuntimeError> {
    match (kind, name) {
        ("RuntimeDefault", _) => Ok(Profile::RuntimeDefault),
        ("Unconfined", _) => Ok(Profile::Unconfined),
        ("Localhost", Some(name)) if !name.is_empty() => Ok(Profile::Localhost(name.to_owned())),
        _ => Err(RuntimeError::Failed(format!(
            "{field}: the type {kind:?} is unknown or lacks its localhostProfile"
        ))),
    }
}

/// Thermal counters are a side channel, and exist only on some machines.
fn masked_paths() -> Vec<String> {
    let throttles = (0..).map(|cpu| format!("/sys/devices/system/cpu/cpu{cpu}/thermal_throttle"));
    MASKED_PATHS
        .map(String::from)
        .into_iter()
        .chain(throttles.take_while(|path| Path::new(path).exists()))
        .collect()
}
