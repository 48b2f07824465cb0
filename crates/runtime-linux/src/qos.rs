//! The settings that change how requests and limits are enforced.

use podwright_core::compute::{CPU_PERIOD, Compute, cpu_quota_in};
use podwright_host::cgroup::Limits;

/// The kubelet's `cpuCFSQuotaPeriod`, `qosReserved` and `MemoryQoS`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Qos {
    /// The microseconds over which a CPU limit is measured.
    pub cpu_period: i64,
    /// The percentage of a class's memory requests that lower classes may not use.
    pub reserved_memory_percent: Option<i64>,
    /// With this, memory is never reclaimed below a request, and a container is slowed down from
    /// this part of the way between its request and its limit. It needs cgroup v2.
    pub memory_throttling_factor: Option<f64>,
}

impl Default for Qos {
    fn default() -> Self {
        Self {
            cpu_period: CPU_PERIOD,
            reserved_memory_percent: None,
            memory_throttling_factor: None,
        }
    }
}

impl Qos {
    /// A CPU limit as microseconds in each period, if it is a limit.
    pub(crate) fn cpu_quota(&self, millis: i64) -> Option<i64> {
        cpu_quota_in(self.cpu_period, millis)
    }

    /// Changes the `limits` of a pod that has `asked` for them.
    pub(crate) fn of_pod(&self, limits: Limits, asked: Compute) -> Limits {
        let cpu_quota = limits.cpu_quota.and(self.cpu_quota(asked.cpu_limit));
        let memory_min = self.protected(asked.memory_request);
        Limits { cpu_quota, cpu_period: cpu_quota.and(Some(self.cpu_period)), memory_min, ..limits }
    }

    /// The cgroup v2 files to set for a container. All pods together may have `allocatable` bytes.
    pub(crate) fn of_container(
        &self,
        asked: Compute,
        allocatable: Option<i64>,
    ) -> Vec<(String, String)> {
        let Some(factor) = self.memory_throttling_factor else { return Vec::new() };
        let Compute { memory_request: request, memory_limit: limit, .. } = asked;
        let most = Some(limit).filter(|it| *it > 0).or(allocatable).unwrap_or(0);
        // The kernel rounds it down to a page.
        let high = request.saturating_add((most.saturating_sub(request) as f64 * factor) as i64);
        let high = if high > request { high.to_string() } else { "max".to_owned() };
        vec![("memory.min".into(), request.to_string()), ("memory.high".into(), high)]
    }

    /// The limits of the cgroups of all pods, of Burstable ones and of BestEffort ones, given what
    /// Guaranteed and Burstable pods request.
    pub(crate) fn of_classes(
        &self,
        [guaranteed, burstable]: [i64; 2],
        allocatable: Option<i64>,
    ) -> [Limits; 3] {
        let both = guaranteed.saturating_add(burstable);
        let beside = |requests: i64| {
            let reserved = requests.saturating_mul(self.reserved_memory_percent?) / 100;
            // A limit of nothing would keep a sandbox from starting, with no word of why.
            Some(allocatable?.saturating_sub(reserved).max(16 << 20))
        };
        [
            (self.protected(both), None),
            (self.protected(burstable), beside(guaranteed)),
            (None, beside(both)),
        ]
        .map(|(memory_min, memory)| Limits { memory_min, memory, ..Limits::default() })
    }

    /// The `memory.min` for a request.
    pub(crate) fn protected(&self, bytes: i64) -> Option<i64> {
        self.memory_throttling_factor.map(|_| bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: i64 = 1 << 30;
    const ALL: Qos = Qos {
        cpu_period: 20_000,
        reserved_memory_percent: Some(50),
        memory_throttling_factor: Some(0.5),
    };

    fn asked(cpu_limit: i64, memory_request: i64, memory_limit: i64) -> Compute {
        let mut asked = Compute::default();
        (asked.cpu_limit, asked.memory_request, asked.memory_limit) =
            (cpu_limit, memory_request, memory_limit);
        asked
    }

    #[test]
    fn a_pod_has_its_quota_in_the_chosen_period() {
        assert_eq!(
            [0, 10, 500].map(|millis| ALL.cpu_quota(millis)),
            [None, Some(1000), Some(10_000)]
        );
        let of = |qos: Qos, limits| {
            let Limits { cpu_quota, cpu_period, memory_min, .. } =
                qos.of_pod(limits, asked(500, 7, 0));
            [cpu_quota, cpu_period, memory_min]
        };
        let limits = Limits::of(asked(500, 7, 0));
        assert_eq!(of(ALL, limits), [Some(10_000), Some(20_000), Some(7)]);
        assert_eq!(of(Qos::default(), limits), [Some(50_000), Some(100_000), None]);
        assert_eq!(of(ALL, Limits::default()), [None, None, Some(7)]);
    }

    #[test]
    fn a_container_is_throttled_between_its_request_and_its_limit() {
        let files = |qos: Qos, request, limit| {
            Vec::from_iter(
                qos.of_container(asked(0, request, limit), Some(1000)).into_iter().map(|it| it.1),
            )
        };
        assert_eq!(files(ALL, 100, 300), ["100", "200"]);
        assert_eq!(files(ALL, 100, 0), ["100", "550"]);
        assert_eq!(files(ALL, 100, 100), ["100", "max"]);
        assert_eq!(files(Qos::default(), 100, 300), [""; 0]);
    }

    #[test]
    fn each_class_is_kept_from_what_the_higher_ones_request() {
        let classes = |qos: Qos| {
            qos.of_classes([2 * GIB, 4 * GIB], Some(8 * GIB))
                .map(|it| [it.memory_min, it.memory].map(|it| Some(it? / GIB)))
        };
        assert_eq!(classes(ALL), [[Some(6), None], [Some(4), Some(7)], [None, Some(5)]]);
        assert_eq!(classes(Qos::default()), [[None; 2]; 3]);
    }
}
