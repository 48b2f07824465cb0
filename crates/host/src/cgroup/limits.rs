//! A cgroup's limits, in the terms of the kernel and of systemd.

use podwright_core::compute::{self, CPU_PERIOD, Compute};

/// systemd keeps a quota in whole percent of a core.
const QUOTA_STEP: u64 = 10_000;

/// A cgroup's limits. What is `None` is left as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// Its weight when the CPUs are busy, on version 1's scale.
    pub cpu_shares: Option<i64>,
    /// Microseconds in each period.
    pub cpu_quota: Option<i64>,
    /// The microseconds of that period, if they are not [`CPU_PERIOD`]'s.
    pub cpu_period: Option<i64>,
    /// Bytes that are never reclaimed from it. Version 1 has no such thing.
    pub memory_min: Option<i64>,
    /// Bytes.
    pub memory: Option<i64>,
    /// Processes and threads.
    pub pids: Option<i64>,
}

impl Limits {
    /// For the requests and limits of a pod or a container.
    pub fn of(asked: Compute) -> Self {
        Self {
            cpu_shares: Some(compute::cpu_shares(asked.cpu_request)),
            cpu_quota: compute::cpu_quota(asked.cpu_limit),
            memory: Some(asked.memory_limit).filter(|bytes| *bytes > 0),
            ..Self::default()
        }
    }

    /// For a sum of shares, which may be out of their range.
    pub fn of_shares(shares: i64) -> Self {
        let shares = shares.clamp(compute::cpu_shares(0), compute::cpu_shares(i64::MAX));
        Self { cpu_shares: Some(shares), ..Self::default() }
    }

    pub(super) fn files(self, cgroup_v2: bool) -> Vec<(&'static str, String)> {
        let Self { cpu_shares, cpu_quota, cpu_period, memory_min, memory, pids } = self;
        let period = cpu_period.unwrap_or(CPU_PERIOD);
        let text = |number: Option<i64>| number.map(|it| it.to_string());
        let files = if cgroup_v2 {
            [
                ("cpu.weight", text(cpu_shares.map(compute::cpu_weight))),
                ("cpu.max", cpu_quota.map(|quota| format!("{quota} {period}"))),
                ("memory.min", text(memory_min)),
                ("memory.max", text(memory)),
                ("pids.max", text(pids)),
            ]
        } else {
            [
                ("cpu.shares", text(cpu_shares)),
                ("cpu.cfs_period_us", text(cpu_quota.and(cpu_period))),
                ("cpu.cfs_quota_us", text(cpu_quota)),
                ("memory.limit_in_bytes", text(memory)),
                ("pids.max", text(pids)),
            ]
        };
        files.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    pub(super) fn properties(self, cgroup_v2: bool) -> Vec<(&'static str, u64)> {
        let number = |value: Option<i64>| value.map(i64::unsigned_abs);
        // Rounded up, since on version 1 no container may have more than its pod.
        let per_second = number(self.cpu_quota).map(|quota| {
            let period = self.cpu_period.unwrap_or(CPU_PERIOD).unsigned_abs().max(1);
            let exact = quota.saturating_mul(1_000_000).div_ceil(period);
            exact.div_ceil(QUOTA_STEP).saturating_mul(QUOTA_STEP)
        });
        let properties = [
            if cgroup_v2 {
                ("CPUWeight", number(self.cpu_shares.map(compute::cpu_weight)))
            } else {
                ("CPUShares", number(self.cpu_shares))
            },
            ("CPUQuotaPerSecUSec", per_second),
            // systemd before 242 does not know it.
            ("CPUQuotaPeriodUSec", number(self.cpu_period.filter(|it| *it != CPU_PERIOD))),
            ("MemoryMin", number(self.memory_min.filter(|_| cgroup_v2))),
            (if cgroup_v2 { "MemoryMax" } else { "MemoryLimit" }, number(self.memory)),
            ("TasksMax", number(self.pids)),
        ];
        properties.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POD: Limits = Limits {
        cpu_shares: Some(1024),
        cpu_quota: Some(50_500),
        cpu_period: None,
        memory_min: None,
        memory: Some(4096),
        pids: Some(64),
    };

    #[test]
    fn limits_are_given_in_the_terms_of_each_version_and_driver() {
        let files =
            |v2| Vec::from_iter(POD.files(v2).iter().map(|(it, value)| format!("{it}={value}")));
        assert_eq!(
            files(false),
            [
                "cpu.shares=1024",
                "cpu.cfs_quota_us=50500",
                "memory.limit_in_bytes=4096",
                "pids.max=64"
            ]
        );
        assert_eq!(
            files(true),
            ["cpu.weight=39", "cpu.max=50500 100000", "memory.max=4096", "pids.max=64"]
        );
        let (quota, tasks) = (("CPUQuotaPerSecUSec", 510_000), ("TasksMax", 64));
        assert_eq!(
            POD.properties(false),
            [("CPUShares", 1024), quota, ("MemoryLimit", 4096), tasks]
        );
        assert_eq!(POD.properties(true), [("CPUWeight", 39), quota, ("MemoryMax", 4096), tasks]);
    }

    #[test]
    fn a_period_comes_before_its_quota_and_only_version_2_protects_memory() {
        let (cpu_quota, cpu_period, memory_min) = (Some(15_000), Some(30_000), Some(7));
        let limits = Limits { cpu_quota, cpu_period, memory_min, ..Limits::default() };
        let files =
            |v2| Vec::from_iter(limits.files(v2).iter().map(|it| format!("{}={}", it.0, it.1)));
        assert_eq!(files(false), ["cpu.cfs_period_us=30000", "cpu.cfs_quota_us=15000"]);
        assert_eq!(files(true), ["cpu.max=15000 30000", "memory.min=7"]);
        let cpu = [("CPUQuotaPerSecUSec", 500_000), ("CPUQuotaPeriodUSec", 30_000)];
        assert_eq!(limits.properties(false), cpu);
        assert_eq!(limits.properties(true), [cpu[0], cpu[1], ("MemoryMin", 7)]);
    }
}
