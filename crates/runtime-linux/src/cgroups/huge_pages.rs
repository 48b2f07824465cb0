//! Which sizes of huge pages a pod's or a container's cgroup limits.

use std::sync::LazyLock;

use podwright_core::huge_pages::HugePages;
use podwright_host::cgroup::Hierarchy;

/// The machine's pools, if the kernel can limit their use.
static POOLS: LazyLock<HugePages> = LazyLock::new(|| {
    let pools = podwright_host::huge_pages();
    let can_limit = Hierarchy::mounted().accounts_for_huge_pages();
    if !can_limit && pools.values().any(|bytes| *bytes > 0) {
        tracing::warn!("huge pages are not limited, since the kernel lacks the hugetlb controller");
    }
    if can_limit { pools } else { HugePages::new() }
});

/// What is asked for, and none of each other size. A machine with no huge pages needs no limits.
pub(crate) fn huge_page_limits(asked: HugePages) -> HugePages {
    within(&POOLS, &asked)
}

fn within(pools: &HugePages, asked: &HugePages) -> HugePages {
    let has_pages = pools.values().any(|bytes| *bytes > 0);
    let limit = |size: &i64| (*size, asked.get(size).copied().unwrap_or(0).max(0));
    pools.keys().filter(|_| has_pages).map(limit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_is_limited_once_the_machine_has_any_pages() {
        let (pools, asked) = (|bytes| HugePages::from([(2, bytes), (8, 0)]), [(2, 4)].into());
        assert_eq!(within(&pools(64), &asked), pools(4));
        assert_eq!(within(&pools(64), &HugePages::new()), pools(0));
        assert!(within(&pools(0), &HugePages::new()).is_empty());
    }
}
