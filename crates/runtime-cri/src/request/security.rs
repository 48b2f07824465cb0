//! Security contexts and namespaces.

use k8s_openapi::api::core::v1::SELinuxOptions;
use podwright_core::containers;
use podwright_runtime::{ContainerSpec, IdRange, RuntimeError};
use runtime_linux::{PidNamespace, Profile, Security, supplemental_groups};

use super::Translator;
use crate::cri::{self, NamespaceMode, ProfileType};

impl Translator<'_> {
    pub(super) fn sandbox_security(&self) -> cri::LinuxSandboxSecurityContext {
        let shared = self.spec.security_context.as_ref();
        let is_privileged = containers::with_roles(&self.sandbox.pod).any(|(_, container)| {
            container.security_context.as_ref().is_some_and(|it| it.privileged == Some(true))
        });
        let run_as_user = shared.and_then(|it| it.run_as_user);
        cri::LinuxSandboxSecurityContext {
            namespace_options: Some(self.namespaces(None)),
            selinux_options: shared.and_then(|it| it.se_linux_options.as_ref()).map(selinux),
            run_as_user: int64(run_as_user),
            // Runtimes refuse a group without a user.
            run_as_group: int64(run_as_user.and(shared.and_then(|it| it.run_as_group))),
            supplemental_groups: supplemental_groups(self.spec).0,
            supplemental_groups_policy: self.groups_policy().into(),
            privileged: is_privileged,
            seccomp: Some(Profile::RuntimeDefault.into()),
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
        let resolved = Security::of(&self.config.linux, &self.sandbox.pod, spec)?;
        Ok(cri::LinuxContainerSecurityContext {
            capabilities: security.capabilities.clone().map(|capabilities| cri::Capability {
                add_capabilities: capabilities.add.unwrap_or_default(),
                drop_capabilities: capabilities.drop.unwrap_or_default(),
            }),
            privileged: security.privileged == Some(true),
            namespace_options: Some(self.namespaces(spec.target.as_deref())),
            selinux_options: security.se_linux_options.as_ref().map(selinux),
            run_as_user: int64(uid),
            run_as_username: if uid.is_none() { spec.image.user.clone() } else { String::new() },
            run_as_group: int64(security.run_as_group),
            readonly_rootfs: security.read_only_root_filesystem == Some(true),
            supplemental_groups: supplemental_groups(self.spec).0,
            supplemental_groups_policy: self.groups_policy().into(),
            no_new_privs: security.allow_privilege_escalation == Some(false),
            masked_paths: resolved.masked_paths,
            readonly_paths: resolved.read_only_paths,
            seccomp: Some(resolved.seccomp.into()),
            apparmor: resolved.apparmor.map(Into::into),
        })
    }

    fn groups_policy(&self) -> cri::SupplementalGroupsPolicy {
        match supplemental_groups(self.spec) {
            (_, true) => cri::SupplementalGroupsPolicy::Strict,
            _ => cri::SupplementalGroupsPolicy::Merge,
        }
    }

    fn namespaces(&self, target: Option<&str>) -> cri::NamespaceOption {
        let host_or_pod =
            |on_host| if on_host == Some(true) { NamespaceMode::Node } else { NamespaceMode::Pod };
        let (pid, target) = match PidNamespace::of(self.spec, target) {
            PidNamespace::Node => (NamespaceMode::Node, ""),
            PidNamespace::Pod => (NamespaceMode::Pod, ""),
            PidNamespace::Target(id) => (NamespaceMode::Target, id),
            PidNamespace::Container => (NamespaceMode::Container, ""),
        };
        cri::NamespaceOption {
            network: host_or_pod(self.spec.host_network).into(),
            ipc: host_or_pod(self.spec.host_ipc).into(),
            pid: pid.into(),
            target_id: target.into(),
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
}

impl From<Profile> for cri::SecurityProfile {
    fn from(profile: Profile) -> Self {
        let (kind, localhost_ref) = match profile {
            Profile::RuntimeDefault => (ProfileType::RuntimeDefault, String::new()),
            Profile::Unconfined => (ProfileType::Unconfined, String::new()),
            Profile::Localhost(name) => (ProfileType::Localhost, name),
        };
        Self { profile_type: kind.into(), localhost_ref }
    }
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
