//! Requests and limits, as cgroup settings.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::Container, apimachinery::pkg::api::resource::Quantity};
use pod_manager::quantity;

use super::Translator;
use crate::cri::LinuxContainerResources;

const CPU_PERIOD_MICROS: i64 = 100_000;
const MIN_CPU_QUOTA_MICROS: i64 = 1000;
const CPU_SHARES: std::ops::RangeInclusive<i64> = 2..=262_144;
const PROTECTED_OOM_SCORE: i64 = -997;
const MAX_OOM_SCORE: i64 = 1000;

/// CPU in thousandths of a core, memory in bytes. A limit of 0 is none.
#[derive(Clone, Copy, Default)]
struct Amounts {
    cpu_request: i64,
    cpu_limit: i64,
    memory_request: i64,
    memory_limit: i64,
}

type ResourceList = BTreeMap<String, Quantity>;

impl Amounts {
    fn new(requests: Option<&ResourceList>, limits: Option<&ResourceList>) -> Self {
        let cpu = |list: Option<&ResourceList>| quantity::millis(&list?.get("cpu")?.0).ok();
        let memory = |list: Option<&ResourceList>| quantity::value(&list?.get("memory")?.0).ok();
        Self {
            cpu_request: cpu(requests).or(cpu(limits)).unwrap_or(0),
            cpu_limit: cpu(limits).unwrap_or(0),
            memory_request: memory(requests).unwrap_or(0),
            memory_limit: memory(limits).unwrap_or(0),
        }
    }

    fn of(container: &Container) -> Self {
        container
            .resources
            .as_ref()
            .map_or_else(Self::default, |it| Self::new(it.requests.as_ref(), it.limits.as_ref()))
    }

    fn combine(self, other: Self, with: fn(i64, i64) -> i64) -> Self {
        Self {
            cpu_request: with(self.cpu_request, other.cpu_request),
            cpu_limit: with(self.cpu_limit, other.cpu_limit),
            memory_request: with(self.memory_request, other.memory_request),
            memory_limit: with(self.memory_limit, other.memory_limit),
        }
    }
}

impl Translator<'_> {
    pub(super) fn container_resources(&self, container: &Container) -> LinuxContainerResources {
        let amounts = Amounts::of(container);
        let mut resources = self.to_cri(amounts);
        resources.oom_score_adj = self.oom_score(container, amounts.memory_request);
        if self.features.swap_accounting {
            // The bound on memory and swap together: no swap.
            resources.memory_swap_limit_in_bytes = amounts.memory_limit;
        }
        if self.features.cgroup_v2 {
            resources.unified.insert("memory.oom.group".into(), "1".into());
        }
        resources
    }

    /// The most that the pod uses at once, which a runtime may size a virtual machine by.
    pub(super) fn pod_resources(&self) -> LinuxContainerResources {
        self.to_cri(self.peak())
    }

    /// For the pod's cgroup, overhead included. One container without a limit leaves the pod without.
    pub(crate) fn pod_limits(&self) -> LinuxContainerResources {
        let overhead = self.spec.overhead.as_ref();
        let mut total = self.peak().combine(Amounts::new(overhead, overhead), i64::saturating_add);
        if self.containers().any(|container| Amounts::of(container).cpu_limit == 0) {
            total.cpu_limit = 0;
        }
        if self.containers().any(|container| Amounts::of(container).memory_limit == 0) {
            total.memory_limit = 0;
        }
        self.to_cri(total)
    }

    fn peak(&self) -> Amounts {
        let (mut running, mut init_peak) = (Amounts::default(), Amounts::default());
        for container in self.containers() {
            let with_it = running.combine(Amounts::of(container), i64::saturating_add);
            if self.is_plain_init(container) {
                init_peak = init_peak.combine(with_it, i64::max);
            } else {
                running = with_it;
            }
        }
        running.combine(init_peak, i64::max)
    }

    pub(super) fn overhead(&self) -> LinuxContainerResources {
        let overhead = self.spec.overhead.as_ref();
        overhead.map(|_| self.to_cri(Amounts::new(overhead, overhead))).unwrap_or_default()
    }

    pub(super) fn is_plain_init(&self, container: &Container) -> bool {
        self.is_init(container) && container.restart_policy.is_none()
    }

    fn is_init(&self, container: &Container) -> bool {
        self.spec.init_containers.iter().flatten().any(|init| init.name == container.name)
    }

    fn to_cri(&self, amounts: Amounts) -> LinuxContainerResources {
        let mut resources = LinuxContainerResources {
            cpu_shares: (amounts.cpu_request.saturating_mul(1024) / 1000)
                .clamp(*CPU_SHARES.start(), *CPU_SHARES.end()),
            memory_limit_in_bytes: amounts.memory_limit,
            ..LinuxContainerResources::default()
        };
        if self.config.cpu_cfs_quota {
            resources.cpu_period = CPU_PERIOD_MICROS;
            if amounts.cpu_limit > 0 {
                resources.cpu_quota = amounts
                    .cpu_limit
                    .saturating_mul(CPU_PERIOD_MICROS / 1000)
                    .max(MIN_CPU_QUOTA_MICROS);
            }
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
        if self.is_init(container) && container.restart_policy.is_some() {
            // A sidecar must not go before the containers that it serves.
            let least = self
                .spec
                .containers
                .iter()
                .map(|regular| Amounts::of(regular).memory_request)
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
