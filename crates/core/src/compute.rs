//! Requests and limits of CPU and memory, and the kernel's terms for them.
//!
//! ```
//! use podwright_core::compute;
//!
//! assert_eq!(compute::cpu_shares(1000), 1024);
//! assert_eq!(compute::cpu_weight(1024), 39);
//! assert_eq!(compute::cpu_quota(500), Some(50_000));
//! ```

use k8s_openapi::api::core::v1::{Container, Pod, ResourceRequirements};

use crate::{
    pod::PodExt,
    resources::{self, ResourceList, pod_limits, pod_request},
};

/// The period, in microseconds, that a [`cpu_quota`] is a part of.
pub const CPU_PERIOD: i64 = 100_000;

/// CPU in thousandths of a core, memory in bytes. A limit of 0 is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compute {
    /// The CPU that is set aside.
    pub cpu_request: i64,
    /// The most CPU that may be used.
    pub cpu_limit: i64,
    /// The memory that is set aside.
    pub memory_request: i64,
    /// The most memory that may be used.
    pub memory_limit: i64,
}

impl Compute {
    /// What these requests and limits come to.
    pub fn of(resources: Option<&ResourceRequirements>) -> Self {
        let requests = resources.and_then(|it| it.requests.as_ref());
        let own = Self::new(requests, resources.and_then(|it| it.limits.as_ref()));
        let has_request = requests.is_some_and(|list| list.contains_key("cpu"));
        Self { cpu_request: if has_request { own.cpu_request } else { own.cpu_limit }, ..own }
    }

    /// What one container asks for.
    pub fn of_container(container: &Container) -> Self {
        Self::of(container.resources.as_ref())
    }

    /// The same, with the pod's own limits in place of those that the container lacks.
    pub fn of_container_in(pod: &Pod, container: &Container) -> Self {
        let (mut own, of_pod) = (Self::of_container(container), Self::new(None, pod_limits(pod)));
        if own.cpu_limit == 0 {
            own.cpu_limit = of_pod.cpu_limit;
            if own.cpu_request == 0 {
                own.cpu_request = of_pod.cpu_limit;
            }
        }
        if own.memory_limit == 0 {
            own.memory_limit = of_pod.memory_limit;
        }
        own
    }

    /// The most that a pod's containers ask for at once, or what the pod asks for in their place.
    pub fn of_containers(pod: &Pod) -> Self {
        let sum = Self::from_fields(|field| {
            resources::peak(pod, &|it| field(Self::of_container(it)).into())
        });
        let own = Self::new(None, pod_limits(pod));
        let request = |name, sum| pod_request(pod, name).map_or(sum, saturated);
        let limit = |own, sum| if own > 0 { own } else { sum };
        Self {
            cpu_request: request("cpu", sum.cpu_request),
            cpu_limit: limit(own.cpu_limit, sum.cpu_limit),
            memory_request: request("memory", sum.memory_request),
            memory_limit: limit(own.memory_limit, sum.memory_limit),
        }
    }

    /// What a pod's sandbox takes on top of its containers.
    pub fn of_overhead(pod: &Pod) -> Self {
        Self::new(pod.spec().overhead.as_ref(), pod.spec().overhead.as_ref())
    }

    /// The two together. Unless the pod has its own limit, one container without leaves it without.
    pub fn of_pod(pod: &Pod) -> Self {
        let (containers, overhead) = (Self::of_containers(pod), Self::of_overhead(pod));
        let mut total =
            Self::from_fields(|field| i128::from(field(containers)) + i128::from(field(overhead)));
        for container in pod.all_containers().map(|it| Self::of_container_in(pod, it)) {
            if container.cpu_limit == 0 {
                total.cpu_limit = 0;
            }
            if container.memory_limit == 0 {
                total.memory_limit = 0;
            }
        }
        total
    }

    fn new(requests: Option<&ResourceList>, limits: Option<&ResourceList>) -> Self {
        let of = |list, name| saturated(resources::listed(list, name));
        Self {
            cpu_request: of(requests, "cpu"),
            cpu_limit: of(limits, "cpu"),
            memory_request: of(requests, "memory"),
            memory_limit: of(limits, "memory"),
        }
    }

    fn from_fields(total: impl Fn(fn(Self) -> i64) -> i128) -> Self {
        Self {
            cpu_request: saturated(total(|it| it.cpu_request)),
            cpu_limit: saturated(total(|it| it.cpu_limit)),
            memory_request: saturated(total(|it| it.memory_request)),
            memory_limit: saturated(total(|it| it.memory_limit)),
        }
    }
}

fn saturated(amount: i128) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}

/// A CPU request as the `cpu.shares` of cgroup v1.
pub fn cpu_shares(millis: i64) -> i64 {
    (millis.saturating_mul(1024) / 1000).clamp(2, 262_144)
}

/// Shares as the `cpu.weight` of cgroup v2, which maps their range onto 1 to 10,000.
pub fn cpu_weight(shares: i64) -> i64 {
    1 + (shares.clamp(2, 262_144) - 2) * 9999 / 262_142
}

/// A CPU limit as microseconds in each [`CPU_PERIOD`], if it is a limit.
pub fn cpu_quota(millis: i64) -> Option<i64> {
    cpu_quota_in(CPU_PERIOD, millis)
}

/// The same for a period of so many microseconds.
pub fn cpu_quota_in(period: i64, millis: i64) -> Option<i64> {
    let quota = saturated(i128::from(millis) * i128::from(period) / 1000);
    (millis > 0).then_some(quota.max(1000))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn test_pod(spec: serde_json::Value) -> Pod {
        serde_json::from_value(json!({"spec": spec})).unwrap()
    }

    #[test]
    fn a_pod_has_a_limit_only_if_every_container_has() {
        let with = |limits| json!({"name": "c", "resources": {"limits": limits}});
        let pod = test_pod(json!({
            "initContainers": [with(json!({"cpu": "3", "memory": "1"}))],
            "containers": [with(json!({"cpu": "1", "memory": "5"})), with(json!({"memory": "6"}))],
            "overhead": {"cpu": "10m", "memory": "100"},
        }));
        let expected =
            Compute { cpu_request: 3010, cpu_limit: 0, memory_request: 100, memory_limit: 111 };
        assert_eq!(Compute::of_pod(&pod), expected);
    }

    #[test]
    fn a_pods_own_limit_holds_for_it_and_for_each_container_without_one() {
        let pod = test_pod(json!({
            "resources": {"requests": {"cpu": "500m", "memory": "40"}, "limits": {"memory": "90"}},
            "containers": [{"name": "a", "resources": {"limits": {"memory": "30"}}}, {"name": "b"}],
            "overhead": {"memory": "10"},
        }));
        let expected =
            Compute { cpu_request: 500, cpu_limit: 0, memory_request: 50, memory_limit: 100 };
        assert_eq!(Compute::of_pod(&pod), expected);
        let limits = pod.all_containers().map(|it| Compute::of_container_in(&pod, it).memory_limit);
        assert_eq!(Vec::from_iter(limits), [30, 90]);
    }
}
