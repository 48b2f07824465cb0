//! A cgroup's limits, in the terms of the kernel and of systemd.

use podwright_core::compute::{self, CPU_PERIOD, Compute};

use crate::{Budget, Config};

/// systemd keeps a quota in whole percent of a core.
const QUOTA_STEP: u64 = 10_000;

/// What is `None` is left as it is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Limits {
    pub(super) cpu_shares: Option<i64>,
    /// Microseconds in each period.
    pub(super) cpu_quota: Option<i64>,
    pub(super) memory: Option<i64>,
    pub(super) pids: Option<i64>,
}

impl Limits {
    pub(super) fn of_pod(pod: Compute, config: &Config) -> Self {
        Self {
            cpu_shares: Some(compute::cpu_shares(pod.cpu_request)),
            cpu_quota: compute::cpu_quota(pod.cpu_limit).filter(|_| config.cpu_cfs_quota),
            memory: Some(pod.memory_limit).filter(|bytes| *bytes > 0),
            pids: config.pod_pids_limit,
        }
    }

    pub(super) fn of_budget(Budget { cpu_millis, memory, pids }: Budget) -> Self {
        Self { cpu_shares: cpu_millis.map(compute::cpu_shares), cpu_quota: None, memory, pids }
    }

    /// For a sum of shares, which may be out of their range.
    pub(super) fn of_shares(shares: i64) -> Self {
        let shares = shares.clamp(compute::cpu_shares(0), compute::cpu_shares(i64::MAX));
        Self { cpu_shares: Some(shares), ..Self::default() }
    }

    /// Each file's name starts with its controller's.
    pub(super) fn files(self, cgroup_v2: bool) -> Vec<(&'static str, String)> {
        let Self { cpu_shares, cpu_quota, memory, pids } = self;
        let text = |number: Option<i64>| number.map(|it| it.to_string());
        let files = if cgroup_v2 {
            [
                ("cpu.weight", text(cpu_shares.map(compute::cpu_weight))),
                ("cpu.max", cpu_quota.map(|quota| format!("{quota} {CPU_PERIOD}"))),
                ("memory.max", text(memory)),
                ("pids.max", text(pids)),
            ]
        } else {
            [
                ("cpu.shares", text(cpu_shares)),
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
            let exact = quota.saturating_mul(1_000_000 / CPU_PERIOD.unsigned_abs());
            exact.div_ceil(QUOTA_STEP).saturating_mul(QUOTA_STEP)
        });
        let properties = [
            if cgroup_v2 {
                ("CPUWeight", number(self.cpu_shares.map(compute::cpu_weight)))
            } else {
                ("CPUShares", number(self.cpu_shares))
            },
            ("CPUQuotaPerSecUSec", per_second),
            (if cgroup_v2 { "MemoryMax" } else { "MemoryLimit" }, number(self.memory)),
            ("TasksMax", number(self.pids)),
        ];
        properties.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}
