//! What this runtime and this kernel can do. An old runtime silently ignores a field that it does
//! not know, so a security setting is passed on only where it is known to take effect.

use std::sync::OnceLock;

use k8s_openapi::api::core::v1::Pod;
use podwright_host::cgroup::Hierarchy;
use podwright_runtime::{Refusal, RuntimeStatus};

use crate::{CgroupDriver, cri};

#[derive(Clone, Debug)]
pub(crate) struct Features {
    pub(crate) cgroup_driver: CgroupDriver,
    pub(crate) cgroup_v2: bool,
    swap_accounting: OnceLock<bool>,
    handlers: Vec<String>,
    strict_groups: bool,
    recursive_read_only_handlers: Vec<String>,
}

impl Features {
    pub(crate) fn new(status: &cri::StatusResponse, cgroup_driver: CgroupDriver) -> Self {
        let cgroup_v2 = Hierarchy::mounted().is_v2();
        let can_recurse = |handler: &&cri::RuntimeHandler| {
            handler.features.is_some_and(|it| it.recursive_read_only_mounts)
        };
        Self {
            cgroup_driver,
            cgroup_v2,
            swap_accounting: OnceLock::new(),
            handlers: status.runtime_handlers.iter().map(|it| it.name.clone()).collect(),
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

    /// Without it, a limit on swap keeps a container from starting. The answer is sure only once a
    /// pod's cgroup exists.
    pub(crate) fn has_swap_accounting(&self) -> bool {
        *self.swap_accounting.get_or_init(|| Hierarchy::mounted().accounts_for_swap())
    }

    #[cfg(test)]
    pub(crate) fn of_kernel(cgroup_v2: bool, swap_accounting: bool) -> Self {
        let features = Self::new(&cri::StatusResponse::default(), CgroupDriver::Cgroupfs);
        Self { cgroup_v2, swap_accounting: swap_accounting.into(), ..features }
    }

    /// Adds what the Node tells of its runtime.
    pub(crate) fn describe(&self, status: &mut RuntimeStatus) {
        let handler = |name: &String| (name.clone(), self.has_recursive_read_only(name));
        status.handlers = self.handlers.iter().map(handler).collect();
        status.has_strict_groups = self.strict_groups;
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
