//! Cgroup settings, in CRI's words.

use runtime_linux::Resources;

use crate::cri::{HugepageLimit, LinuxContainerResources};

impl From<Resources> for LinuxContainerResources {
    fn from(it: Resources) -> Self {
        let limit = |(page_size, limit)| HugepageLimit { page_size, limit };
        Self {
            cpu_period: it.cpu_period,
            cpu_quota: it.cpu_quota,
            cpu_shares: it.cpu_shares,
            memory_limit_in_bytes: it.memory_limit,
            memory_swap_limit_in_bytes: it.memory_and_swap_limit,
            oom_score_adj: it.oom_score_adj,
            cpuset_cpus: it.cpus,
            cpuset_mems: it.memory_nodes,
            hugepage_limits: it.huge_pages.into_iter().map(limit).collect(),
            unified: it.unified,
        }
    }
}
