//! What this runtime and this kernel can do. An old runtime silently ignores a field that it does
//! not know, so a security setting is passed on only where it is known to take effect.

use std::path::Path;

use k8s_openapi::api::core::v1::Pod;
use pod_manager::runtime::Refusal;

use crate::{CgroupDriver, cri};

#[derive(Clone, Debug)]
pub(crate) struct Features {
    pub(crate) cgroup_driver: CgroupDriver,
    /// A cgroup2 mount beside version 1 controllers does not count.
    pub(crate) cgroup_v2: bool,
    pub(crate) swap_accounting: bool,
    strict_groups: bool,
    recursive_read_only_handlers: Vec<String>,
}

impl Features {
    pub(crate) fn new(status: &cri::StatusResponse, cgroup_driver: CgroupDriver) -> Self {
        let cgroup_v2 = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
        let can_recurse = |handler: &&cri::RuntimeHandler| {
            handler.features.is_some_and(|it| it.recursive_read_only_mounts)
        };
        Self {
            cgroup_driver,
            cgroup_v2,
            swap_accounting: cgroup_v2
                || Path::new("/sys/fs/cgroup/memory/memory.memsw.limit_in_bytes").exists(),
            strict_groups: status
                .features
                .is_some_and(|features| features.supplemental_groups_policy),
            recursive_read_only_handlers: status
                .runtime_handlers
                .iter()
                .filter(can_recurse)
                .map(|it| it.name.clone())
                .collect(),
        }
    }

    pub(crate) fn has_recursive_read_only(&self, handler: &str) -> bool {
        self.recursive_read_only_handlers.iter().any(|name| name == handler)
    }

    pub(crate) fn refusal(&self, pod: &Pod) -> Option<Refusal> {
        let policy =
            pod.spec.as_ref()?.security_context.as_ref()?.supplemental_groups_policy.as_deref()?;
        let why = "this container runtime cannot enforce Strict; containerd 2.0 and CRI-O 1.31 can";
        (policy == "Strict" && !self.strict_groups)
            .then(|| Refusal::new("spec.securityContext.supplementalGroupsPolicy", why))
    }
}
