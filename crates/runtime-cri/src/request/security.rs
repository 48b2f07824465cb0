//! Security contexts, namespaces and sysctls.

use std::path::{Component, Path};

use k8s_openapi::api::core::v1::{
    AppArmorProfile, PodSecurityContext, SELinuxOptions, SeccompProfile,
};
use podwright_core::{names::dotted_sysctl, sysctl::Namespace};
use podwright_runtime::{ContainerSpec, IdRange, RuntimeError};

use super::Translator;
use crate::{
    cri::{self, NamespaceMode, ProfileType},
    labels::Labels,
};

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

impl Translator<'_> {
    pub(super) fn sandbox_security(&self) -> cri::LinuxSandboxSecurityContext {
        let shared = self.pod_security();
        let ephemeral = self
            .spec
            .ephemeral_containers
            .iter()
            .flatten()
            .map(|container| &container.security_context);
        let mut contexts = self
            .containers()
            .map(|container| &container.security_context)
            .chain(ephemeral)
            .flatten();
        let run_as_user = shared.and_then(|it| it.run_as_user);
        cri::LinuxSandboxSecurityContext {
            namespace_options: Some(self.namespaces(None)),
            selinux_options: shared.and_then(|it| it.se_linux_options.as_ref()).map(selinux),
            run_as_user: int64(run_as_user),
            // Runtimes refuse a group without a user.
            run_as_group: int64(run_as_user.and(shared.and_then(|it| it.run_as_group))),
            supplemental_groups: self.supplemental_groups(),
            supplemental_groups_policy: self.groups_policy().into(),
            privileged: contexts.any(|context| context.privileged == Some(true)),
            seccomp: Some(profile(ProfileType::RuntimeDefault, String::new())),
        }
    }

    pub(super) fn container_security(
        &self,
        spec: &ContainerSpec,
    ) -> Result<cri::LinuxContainerSecurityContext, RuntimeError> {
        let security = &spec.security;
        let image_uid =
            if spec.image.user.is_empty() { Some(0) } else { spec.image.user.parse().ok() };
        let uid = security.run_as_user.or(image_uid);
        let is_masked = security.proc_mount.as_deref() != Some("Unmasked");
        Ok(cri::LinuxContainerSecurityContext {
            capabilities: security.capabilities.clone().map(|capabilities| cri::Capability {
                add_capabilities: capabilities.add.unwrap_or_default(),
                drop_capabilities: capabilities.drop.unwrap_or_default(),
            }),
            privileged: security.privileged == Some(true),
            namespace_options: Some(self.namespaces(spec.target.clone())),
            selinux_options: security.se_linux_options.as_ref().map(selinux),
            run_as_user: int64(uid),
            run_as_username: if uid.is_none() { spec.image.user.clone() } else { String::new() },
            run_as_group: int64(security.run_as_group),
            readonly_rootfs: security.read_only_root_filesystem == Some(true),
            supplemental_groups: self.supplemental_groups(),
            supplemental_groups_policy: self.groups_policy().into(),
            no_new_privs: security.allow_privilege_escalation == Some(false),
            masked_paths: if is_masked { masked_paths() } else { Vec::new() },
            readonly_paths: if is_masked {
                READ_ONLY_PATHS.map(String::from).into()
            } else {
                Vec::new()
            },
            seccomp: Some(self.seccomp(security.seccomp_profile.as_ref())?),
            apparmor: self.apparmor(security.app_armor_profile.as_ref(), &spec.container.name)?,
        })
    }

    pub(super) fn sysctls(&self) -> Labels {
        let sysctls = self.pod_security().into_iter().flat_map(|it| it.sysctls.iter().flatten());
        let own = sysctls.map(|sysctl| (dotted_sysctl(&sysctl.name), sysctl.value.clone()));
        let is_private = |name: &str| Namespace::of(name).is_some_and(|it| !it.is_hosts(self.spec));
        let defaults = self.config.default_sysctls.iter().filter(|(name, _)| is_private(name));
        defaults.cloned().chain(own).collect()
    }

    fn pod_security(&self) -> Option<&PodSecurityContext> {
        self.spec.security_context.as_ref()
    }

    fn supplemental_groups(&self) -> Vec<i64> {
        let Some(shared) = self.pod_security() else { return Vec::new() };
        shared.fs_group.iter().chain(shared.supplemental_groups.iter().flatten()).copied().collect()
    }

    fn groups_policy(&self) -> cri::SupplementalGroupsPolicy {
        match self.pod_security().and_then(|it| it.supplemental_groups_policy.as_deref()) {
            Some("Strict") => cri::SupplementalGroupsPolicy::Strict,
            _ => cri::SupplementalGroupsPolicy::Merge,
        }
    }

    fn namespaces(&self, target: Option<String>) -> cri::NamespaceOption {
        let host_or_pod =
            |on_host| if on_host == Some(true) { NamespaceMode::Node } else { NamespaceMode::Pod };
        let pid = match (self.spec.host_pid, self.spec.share_process_namespace, &target) {
            (Some(true), ..) => NamespaceMode::Node,
            (_, Some(true), _) => NamespaceMode::Pod,
            (.., Some(_)) => NamespaceMode::Target,
            _ => NamespaceMode::Container,
        };
        cri::NamespaceOption {
            network: host_or_pod(self.spec.host_network).into(),
            ipc: host_or_pod(self.spec.host_ipc).into(),
            pid: pid.into(),
            target_id: target.filter(|_| pid == NamespaceMode::Target).unwrap_or_default(),
            userns_options: self.sandbox.user_namespace.map(|_| cri::UserNamespace {
                mode: NamespaceMode::Pod.into(),
                uids: self.id_mappings(),
                gids: self.id_mappings(),
            }),
        }
    }

    /// The same for users and for groups. Empty outside a user namespace.
    pub(super) fn id_mappings(&self) -> Vec<cri::IdMapping> {
        let mapping =
            |IdRange { host_id, length }| cri::IdMapping { host_id, container_id: 0, length };
        self.sandbox.user_namespace.map(mapping).into_iter().collect()
    }

    fn seccomp(
        &self,
        asked: Option<&SeccompProfile>,
    ) -> Result<cri::SecurityProfile, RuntimeError> {
        let Some(asked) = asked else {
            let kind = if self.config.seccomp_default {
                ProfileType::RuntimeDefault
            } else {
                ProfileType::Unconfined
            };
            return Ok(profile(kind, String::new()));
        };
        let mut profile =
            named_profile("seccompProfile", &asked.type_, asked.localhost_profile.as_deref())?;
        if profile.profile_type() == ProfileType::Localhost {
            let path = Path::new(&profile.localhost_ref);
            if !path
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
            {
                return Err(RuntimeError::Failed(format!(
                    "seccompProfile: {path:?} leads outside the profile folder"
                )));
            }
            profile.localhost_ref =
                self.config.seccomp_profile_dir.join(path).to_string_lossy().into_owned();
        }
        Ok(profile)
    }

    /// The older annotation still counts where no field is set.
    fn apparmor(
        &self,
        asked: Option<&AppArmorProfile>,
        container: &str,
    ) -> Result<Option<cri::SecurityProfile>, RuntimeError> {
        let key = format!("container.apparmor.security.beta.kubernetes.io/{container}");
        let annotation = self
            .sandbox
            .pod
            .metadata
            .annotations
            .as_ref()
            .and_then(|annotations| annotations.get(&key));
        let (kind, name) = match (asked, annotation.map(String::as_str)) {
            (Some(asked), _) => (asked.type_.as_str(), asked.localhost_profile.as_deref()),
            (None, None | Some("")) => return Ok(None),
            (None, Some("runtime/default")) => ("RuntimeDefault", None),
            (None, Some("unconfined")) => ("Unconfined", None),
            (None, Some(other)) => ("Localhost", other.strip_prefix("localhost/")),
        };
        named_profile("appArmorProfile", kind, name).map(Some)
    }
}

fn named_profile(
    field: &str,
    kind: &str,
    name: Option<&str>,
) -> Result<cri::SecurityProfile, RuntimeError> {
    match (kind, name) {
        ("RuntimeDefault", _) => Ok(profile(ProfileType::RuntimeDefault, String::new())),
        ("Unconfined", _) => Ok(profile(ProfileType::Unconfined, String::new())),
        ("Localhost", Some(name)) if !name.is_empty() => {
            Ok(profile(ProfileType::Localhost, name.to_owned()))
        }
        _ => Err(RuntimeError::Failed(format!(
            "{field}: the type {kind:?} is unknown or lacks its localhostProfile"
        ))),
    }
}

fn profile(kind: ProfileType, localhost_ref: String) -> cri::SecurityProfile {
    cri::SecurityProfile { profile_type: kind.into(), localhost_ref }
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

fn selinux(options: &SELinuxOptions) -> cri::SeLinuxOption {
    let [user, role, r#type, level] =
        [&options.user, &options.role, &options.type_, &options.level]
            .map(|text| text.clone().unwrap_or_default());
    cri::SeLinuxOption { user, role, r#type, level }
}

fn int64(value: Option<i64>) -> Option<cri::Int64Value> {
    value.map(|value| cri::Int64Value { value })
}
