//! Requests and limits, as cgroup settings.

use std::{collections::BTreeMap, sync::OnceLock};

use k8s_openapi::api::core::v1::{Container, Pod};
use podwright_core::{
    Source,
    compute::{self, Compute},
    huge_pages, id_set,
    pod::{CRITICAL_PRIORITY, PodExt, is_sidecar, priority},
    resources::{containers_request, pod_request, qos_class},
};
use podwright_host::cgroup::Hierarchy;
use podwright_runtime::{ContainerSpec, SandboxSpec};

use crate::{Config, cgroups::huge_page_limits};

const PROTECTED_OOM_SCORE: i64 = -997;
const MAX_OOM_SCORE: i64 = 1000;

/// The settings of a cgroup, by the names of version 1. Zero or empty sets nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    /// The microseconds over which the quota is measured.
    pub cpu_period: i64,
    /// The microseconds of CPU time in each period.
    pub cpu_quota: i64,
    /// Its weight when the CPUs are busy.
    pub cpu_shares: i64,
    /// Its most memory, in bytes.
    pub memory_limit: i64,
    /// Its most memory and swap together.
    pub memory_and_swap_limit: i64,
    /// The `oom_score_adj` of its processes.
    pub oom_score_adj: i64,
    /// `cpuset.cpus`.
    pub cpus: String,
    /// `cpuset.mems`.
    pub memory_nodes: String,
    /// Its most bytes in huge pages of each size, such as `2MB`.
    pub huge_pages: Vec<(String, u64)>,
    /// Files of cgroup v2, and their content.
    pub unified: BTreeMap<String, String>,
}

/// What the kernel's cgroups can do.
#[derive(Clone)]
pub struct Kernel {
    cgroup_v2: bool,
    swap_accounting: OnceLock<bool>,
}

impl Kernel {
    /// The one that runs.
    pub fn running() -> Self {
        Self { cgroup_v2: Hierarchy::mounted().is_v2(), swap_accounting: OnceLock::new() }
    }

    /// Without it, a limit on swap keeps a container from starting. The answer is sure only once a
    /// pod's cgroup exists.
    fn has_swap_accounting(&self) -> bool {
        *self.swap_accounting.get_or_init(|| Hierarchy::mounted().accounts_for_swap())
    }
}

/// The CPU, memory and swap of one pod on this node.
pub struct PodResources<'a> {
    config: &'a Config,
    kernel: &'a Kernel,
    pod: &'a Pod,
    source: Source,
}

impl<'a> PodResources<'a> {
    /// Those of a pod from this source.
    pub fn new(config: &'a Config, kernel: &'a Kernel, pod: &'a Pod, source: Source) -> Self {
        Self { config, kernel, pod, source }
    }

    /// All that a new container gets, its huge pages and its own CPUs included.
    pub fn of_new_container(&self, sandbox: &SandboxSpec, spec: &ContainerSpec) -> Resources {
        let limit =
            |(size, bytes): (i64, i64)| (huge_pages::cgroup_name(size), bytes.unsigned_abs());
        let asked = huge_pages::of_container(self.pod, &spec.container);
        let mut resources = Resources {
            cpus: id_set::format(&spec.allocation.cpus),
            memory_nodes: id_set::format(&spec.allocation.memory_nodes),
            huge_pages: huge_page_limits(asked).into_iter().map(limit).collect(),
            ..self.of_container(&spec.container)
        };
        if sandbox.unthrottled.contains(&spec.container.name) {
            resources.cpu_quota = 0;
        }
        resources
    }

    /// What a resize can change.
    pub fn of_container(&self, container: &Container) -> Resources {
        let amounts = Compute::of_container_in(self.pod, container);
        let mut resources = self.of_amounts(amounts);
        resources
            .unified
            .extend(self.config.qos.of_container(amounts, self.config.pods_budget.memory));
        resources.oom_score_adj = self.oom_score(container);
        limit_swap(&mut resources, self.swap(container), self.kernel);
        if self.kernel.cgroup_v2 && !self.config.single_process_oom_kill {
            resources.unified.insert("memory.oom.group".into(), "1".into());
        }
        resources
    }

    /// The most that the pod uses at once, which a runtime may size a virtual machine by.
    pub fn of_containers(&self) -> Resources {
        self.of_amounts(Compute::of_containers(self.pod))
    }

    /// What its RuntimeClass adds.
    pub fn overhead(&self) -> Resources {
        let overhead = self.pod.spec().overhead.as_ref();
        overhead.map(|_| self.of_amounts(Compute::of_overhead(self.pod))).unwrap_or_default()
    }

    fn of_amounts(&self, amounts: Compute) -> Resources {
        let mut resources = Resources {
            cpu_shares: compute::cpu_shares(amounts.cpu_request),
            memory_limit: amounts.memory_limit,
            ..Resources::default()
        };
        if self.config.cpu_cfs_quota {
            resources.cpu_period = self.config.qos.cpu_period;
            resources.cpu_quota = self.config.qos.cpu_quota(amounts.cpu_limit).unwrap_or(0);
        }
        resources
    }

    /// The kernel kills first those that asked for the least of the node's memory.
    fn oom_score(&self, container: &Container) -> i64 {
        let (spec, class) = (self.pod.spec(), qos_class(self.pod));
        if class == "Guaranteed"
            || spec.priority_class_name.as_deref() == Some("system-node-critical")
        {
            return PROTECTED_OOM_SCORE;
        }
        if class == "BestEffort" {
            return MAX_OOM_SCORE;
        }
        let request = |container| Compute::of_container(container).memory_request;
        let mut memory_request = request(container);
        if is_init(self.pod, container) && is_sidecar(container) {
            // A sidecar must not go before the containers that it serves.
            let least = spec.containers.iter().map(request).min();
            memory_request = memory_request.max(least.unwrap_or(0));
        }
        let share = memory_request
            .saturating_add(self.unclaimed_memory_each())
            .saturating_mul(1000)
            .checked_div(self.config.memory_capacity)
            .unwrap_or(0);
        MAX_OOM_SCORE
            .saturating_sub(share)
            .clamp(MAX_OOM_SCORE + PROTECTED_OOM_SCORE, MAX_OOM_SCORE - 1)
    }

    /// An equal part of what the pod requests beyond its containers.
    fn unclaimed_memory_each(&self) -> i64 {
        let own = pod_request(self.pod, "memory").unwrap_or(0);
        let unclaimed = (own - containers_request(self.pod, "memory")).max(0);
        let each = unclaimed.checked_div(self.pod.all_containers().count() as i128);
        each.and_then(|it| it.try_into().ok()).unwrap_or(0)
    }

    /// A container has the same part of the swap as it requests of the memory. One that must not
    /// be slowed has none, and nor does one that asks for all that it may use.
    fn swap(&self, container: &Container) -> i64 {
        let Compute { memory_request, memory_limit, .. } = Compute::of_container(container);
        let Config { memory_capacity, swap_capacity, .. } = *self.config;
        let is_critical = self.source != Source::Api || priority(self.pod) >= CRITICAL_PRIORITY;
        if is_critical || memory_request == memory_limit || qos_class(self.pod) != "Burstable" {
            return 0;
        }
        let product = i128::from(memory_request.min(memory_capacity)) * i128::from(swap_capacity);
        product.checked_div(memory_capacity.into()).and_then(|it| it.try_into().ok()).unwrap_or(0)
    }
}

pub(crate) fn is_init(pod: &Pod, container: &Container) -> bool {
    pod.init_containers().iter().any(|init| init.name == container.name)
}

/// Version 1 can only bound memory and swap together, which takes a memory limit. It gives no swap.
fn limit_swap(resources: &mut Resources, swap: i64, kernel: &Kernel) {
    if !kernel.has_swap_accounting() {
        return;
    }
    resources.memory_and_swap_limit = resources.memory_limit;
    if kernel.cgroup_v2 {
        resources.unified.insert("memory.swap.max".into(), swap.to_string());
        if resources.memory_limit > 0 {
            resources.memory_and_swap_limit = resources.memory_limit.saturating_add(swap);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn kernel_with(cgroup_v2: bool, swap_accounting: bool) -> Kernel {
        Kernel { cgroup_v2, swap_accounting: swap_accounting.into() }
    }

    fn pod(resources: &Value, mut spec: Value) -> Pod {
        spec["containers"] = json!([{"name": "a", "resources": resources}, {"name": "b"}]);
        serde_json::from_value(json!({"spec": spec})).unwrap()
    }

    /// Of the first container, on a node with 1000 bytes of memory and 500 of swap.
    fn settings(pod: &Pod, source: Source) -> Resources {
        let config = Config { memory_capacity: 1000, swap_capacity: 500, ..Config::default() };
        let kernel = &kernel_with(true, true);
        PodResources { config: &config, kernel, pod, source }
            .of_container(&pod.spec().containers[0])
    }

    #[test]
    fn swap_is_limited_wherever_the_kernel_can_say_so() {
        let limits = |cgroup_v2, swap_accounting, memory_limit, swap| {
            let mut it = Resources { memory_limit, ..Default::default() };
            limit_swap(&mut it, swap, &kernel_with(cgroup_v2, swap_accounting));
            (it.memory_and_swap_limit, it.unified.remove("memory.swap.max"))
        };
        assert_eq!(limits(true, true, 0, 0), (0, Some("0".into())));
        assert_eq!(limits(true, true, 64, 0), (64, Some("0".into())));
        assert_eq!(limits(true, true, 0, 8), (0, Some("8".into())));
        assert_eq!(limits(true, true, 64, 8), (72, Some("8".into())));
        assert_eq!(limits(false, true, 64, 8), (64, None));
        assert_eq!(
            [limits(true, false, 64, 8), limits(false, false, 64, 8)],
            [(0, None), (0, None)]
        );
    }

    #[test]
    fn only_a_container_that_can_burst_gets_swap() {
        let bursts = json!({"requests": {"memory": "100"}});
        let exact = json!({"requests": {"memory": "100"}, "limits": {"memory": "100"}});
        let whole = json!({"resources": {"limits": {"cpu": "1", "memory": "100"}}});
        for (resources, spec, source, swap) in [
            (&bursts, json!({}), Source::Api, "50"),
            (&json!({"requests": {"memory": "1Gi"}}), json!({}), Source::Api, "500"),
            (&bursts, json!({}), Source::File, "0"),
            (&bursts, json!({"priority": CRITICAL_PRIORITY}), Source::Api, "0"),
            (&bursts, whole, Source::Api, "0"),
            (&exact, json!({}), Source::Api, "0"),
            (&json!({"requests": {"cpu": "1"}}), json!({}), Source::Api, "0"),
        ] {
            let settings = settings(&pod(resources, spec.clone()), source);
            assert_eq!(settings.unified["memory.swap.max"], swap, "{resources} {spec}");
        }
    }

    #[test]
    fn what_a_pod_requests_beyond_its_containers_protects_each_alike() {
        let own = json!({"resources": {"requests": {"memory": "500"}}});
        let pod = pod(&json!({"requests": {"memory": "100"}}), own);
        assert_eq!(settings(&pod, Source::Api).oom_score_adj, 700);
    }
}
