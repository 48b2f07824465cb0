//! Requests and limits, as cgroup settings.

use k8s_openapi::api::core::v1::Container;
use podwright_core::compute::{self, Compute};

use super::Translator;
use crate::{cri::LinuxContainerResources, features::Features};

const PROTECTED_OOM_SCORE: i64 = -997;
const MAX_OOM_SCORE: i64 = 1000;

impl Translator<'_> {
    pub(super) fn container_resources(&self, container: &Container) -> LinuxContainerResources {
        let amounts = Compute::of_container(container);
        let mut resources = self.to_cri(amounts);
        resources.oom_score_adj = self.oom_score(container, amounts.memory_request);
        forbid_swap(&mut resources, self.features);
        if self.features.cgroup_v2 && !self.config.single_process_oom_kill {
            resources.unified.insert("memory.oom.group".into(), "1".into());
        }
        resources
            .unified
            .extend(self.config.qos.of_container(amounts, self.config.pods_budget.memory));
        resources
    }

    /// The most that the pod uses at once, which a runtime may size a virtual machine by.
    pub(super) fn pod_resources(&self) -> LinuxContainerResources {
        self.to_cri(Compute::of_containers(&self.sandbox.pod))
    }

    pub(super) fn overhead(&self) -> LinuxContainerResources {
        let overhead = self.spec.overhead.as_ref();
        overhead.map(|_| self.to_cri(Compute::of_overhead(&self.sandbox.pod))).unwrap_or_default()
    }

    pub(super) fn is_plain_init(&self, container: &Container) -> bool {
        self.is_init(container) && !podwright_core::pod::is_sidecar(container)
    }

    fn is_init(&self, container: &Container) -> bool {
        self.spec.init_containers.iter().flatten().any(|init| init.name == container.name)
    }

    fn to_cri(&self, amounts: Compute) -> LinuxContainerResources {
        let mut resources = LinuxContainerResources {
            cpu_shares: compute::cpu_shares(amounts.cpu_request),
            memory_limit_in_bytes: amounts.memory_limit,
            ..LinuxContainerResources::default()
        };
        if self.config.cpu_cfs_quota {
            resources.cpu_period = self.config.qos.cpu_period;
            resources.cpu_quota = self.config.qos.cpu_quota(amounts.cpu_limit).unwrap_or(0);
        }
        resources
    }

    /// The kernel kills first those that asked for the least of the node's memory.
    fn oom_score(&self, container: &Container, mut memory_request: i64) -> i64 {
        if self.sandbox.qos_class == "Guaranteed"
            || self.spec.priority_class_name.as_deref() == Some("system-node-critical")
        {
            return PROTECTED_OOM_SCORE;
        }
        if self.sandbox.qos_class == "BestEffort" {
            return MAX_OOM_SCORE;
        }
        if self.is_init(container) && !self.is_plain_init(container) {
            // A sidecar must not go before the containers that it serves.
            let least = self
                .spec
                .containers
                .iter()
                .map(|regular| Compute::of_container(regular).memory_request)
                .min();
            memory_request = memory_request.max(least.unwrap_or(0));
        }
        let share = memory_request
            .saturating_mul(1000)
            .checked_div(self.config.memory_capacity)
            .unwrap_or(0);
        MAX_OOM_SCORE
            .saturating_sub(share)
            .clamp(MAX_OOM_SCORE + PROTECTED_OOM_SCORE, MAX_OOM_SCORE - 1)
    }
}

/// `NoSwap`. Version 1 can only bound memory and swap together, which takes a memory limit.
fn forbid_swap(resources: &mut LinuxContainerResources, features: &Features) {
    if features.has_swap_accounting() {
        resources.memory_swap_limit_in_bytes = resources.memory_limit_in_bytes;
        if features.cgroup_v2 {
            resources.unified.insert("memory.swap.max".into(), "0".into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_gets_no_swap_wherever_the_kernel_can_say_so() {
        let limits = |cgroup_v2, swap_accounting, memory_limit_in_bytes| {
            let mut it = LinuxContainerResources { memory_limit_in_bytes, ..Default::default() };
            forbid_swap(&mut it, &Features::of_kernel(cgroup_v2, swap_accounting));
            (it.memory_swap_limit_in_bytes, it.unified.remove("memory.swap.max"))
        };
        assert_eq!(limits(true, true, 0), (0, Some("0".into())));
        assert_eq!(limits(true, true, 64), (64, Some("0".into())));
        assert_eq!(limits(false, true, 64), (64, None));
        assert_eq!([limits(true, false, 64), limits(false, false, 64)], [(0, None), (0, None)]);
    }
}
