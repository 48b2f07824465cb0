//! What this runtime and this kernel can do. An old runtime silently ignores a field that it does
//! not know, so a security setting is passed on only where it is known to take effect.

use k8s_openapi::api::core::v1::Pod;
use podwright_runtime::{Feature, Refusal, RuntimeStatus};
use runtime_linux::{CgroupDriver, Kernel};

use crate::{Config, cri};

pub(crate) struct Features {
    pub(crate) version: cri::VersionResponse,
    pub(crate) cgroup_driver: CgroupDriver,
    pub(crate) kernel: Kernel,
    handlers: Vec<cri::RuntimeHandler>,
    announced: cri::RuntimeFeatures,
    release: Option<Release>,
    allows_user_namespaces: bool,
}

/// A runtime's major and minor version, for the features that CRI gives it no way to announce.
#[derive(Clone, Copy)]
pub(crate) enum Release {
    Containerd([u32; 2]),
    CriO([u32; 2]),
}

impl Release {
    pub(crate) fn of(version: &cri::VersionResponse) -> Option<Self> {
        let mut parts = version.runtime_version.trim_start_matches('v').split(['.', '-', '+']);
        let number = [parts.next()?.parse().ok()?, parts.next()?.parse().ok()?];
        match version.runtime_name.as_str() {
            "containerd" => Some(Self::Containerd(number)),
            "cri-o" => Some(Self::CriO(number)),
            _ => None,
        }
    }
}

impl Features {
    pub(crate) fn new(
        version: cri::VersionResponse,
        status: cri::StatusResponse,
        cgroup_driver: CgroupDriver,
        config: &Config,
    ) -> Self {
        Self {
            release: Release::of(&version),
            version,
            cgroup_driver,
            kernel: Kernel::running(),
            handlers: status.runtime_handlers,
            announced: status.features.unwrap_or_default(),
            allows_user_namespaces: config.linux.user_namespaces,
        }
    }

    pub(crate) fn is_cri_o(&self) -> bool {
        matches!(self.release, Some(Release::CriO(_)))
    }

    /// Whether to ask for `GetContainerEvents`. containerd 1.7 may give each event to only one
    /// subscriber, and CRI-O ends the stream at once unless `enable_pod_events` is set.
    pub(crate) fn may_have_events(&self) -> bool {
        self.is_cri_o() || matches!(self.release, Some(Release::Containerd(it)) if it >= [2, 0])
    }

    /// Adds what the Node tells of its runtime.
    pub(crate) fn describe(&self, status: &mut RuntimeStatus) {
        status.name = self.version.runtime_name.clone();
        status.version = self.version.runtime_version.clone();
        let names = self.handlers.iter().map(|handler| &handler.name);
        status.handlers = names.map(|it| (it.clone(), self.has_recursive_read_only(it))).collect();
        status.has_strict_groups = self.announced.supplemental_groups_policy;
    }

    pub(crate) fn has_recursive_read_only(&self, handler: &str) -> bool {
        self.of_handlers(Some(handler)).any(|it| it.recursive_read_only_mounts)
    }

    /// As [`Runtime::supports`](podwright_runtime::Runtime::supports).
    pub(crate) fn has(&self, feature: Feature, handler: Option<&str>) -> bool {
        let since = |containerd, cri_o| match self.release {
            Some(Release::Containerd(version)) => version >= containerd,
            Some(Release::CriO(version)) => version >= cri_o,
            None => false,
        };
        match feature {
            Feature::UserNamespaces => {
                self.allows_user_namespaces
                    && self.of_handlers(handler).any(|it| it.user_namespaces)
            }
            Feature::UserNamespacesOnHostNetwork => {
                self.announced.user_namespaces_host_network
                    && self.has(Feature::UserNamespaces, handler)
            }
            Feature::ImageVolumes => since([2, 1], [1, 31]),
            Feature::ImageVolumeSubPaths => since([2, 2], [1, 33]),
            Feature::StopSignals => since([2, 3], [1, 33]),
            Feature::BindMountOptions => self.announced.mount_options,
            // It takes only an annotation.
            Feature::RestartAllContainers => true,
            _ => false,
        }
    }

    fn of_handlers(&self, name: Option<&str>) -> impl Iterator<Item = cri::RuntimeHandlerFeatures> {
        let named = self.handlers.iter().filter(move |it| name.is_none_or(|name| it.name == name));
        named.filter_map(|handler| handler.features)
    }

    pub(crate) fn refusal(&self, pod: &Pod) -> Option<Refusal> {
        let spec = pod.spec.as_ref()?;
        if spec.host_users == Some(false) && !self.allows_user_namespaces {
            let why = "the feature gate UserNamespacesSupport is off on this node";
            return Some(Refusal::new("spec.hostUsers", why));
        }
        let policy = spec.security_context.as_ref()?.supplemental_groups_policy.as_deref()?;
        let why = "this container runtime cannot enforce Strict; containerd 2.0 and CRI-O 1.31 can";
        (policy == "Strict" && !self.announced.supplemental_groups_policy)
            .then(|| Refusal::new("spec.securityContext.supplementalGroupsPolicy", why))
    }
}
