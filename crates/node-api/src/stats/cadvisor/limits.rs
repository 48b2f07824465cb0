//! Keeps the limits of pods' cgroups from one scrape to the next. They are a quarter of the files.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::PodStatus;
use podwright_host::{
    Cgroup,
    cgroup::{Figure, Figure::*, Figures},
};

/// A resize changes the pod's status. This is for programs that change limits behind our back.
const MAX_AGE: Duration = Duration::from_secs(120);
/// The quota is not among them, as it decides whether throttling is read.
const KEPT: [Figure; 6] = [Period, Shares, MemoryLimit, MemoryReservation, SwapLimit, ThreadLimit];

/// By the cgroups' names, which hold a UID or an ID.
#[derive(Default)]
pub(super) struct KeptLimits(HashMap<PathBuf, Limits>);

struct Limits {
    read_at: Instant,
    status: Weak<PodStatus>,
    values: [Option<u64>; KEPT.len()],
}

impl KeptLimits {
    /// Blocks. All the figures of a cgroup whose pod has this status.
    pub(super) fn figures(&mut self, cgroup: &Cgroup, status: &Arc<PodStatus>) -> Figures {
        if let Some(kept) =
            self.0.get(cgroup.path()).filter(|it| it.status.as_ptr() == Arc::as_ptr(status))
        {
            let mut figures = cgroup.figures(|figure| !KEPT.contains(&figure));
            KEPT.into_iter()
                .zip(kept.values)
                .for_each(|(figure, value)| figures.set(figure, value));
            return figures;
        }
        let figures = cgroup.figures(|_| true);
        let values =
            KEPT.map(|it| figures.get(it).or(figures.is_unlimited(it).then_some(u64::MAX)));
        let limits = Limits { read_at: Instant::now(), status: Arc::downgrade(status), values };
        self.0.insert(cgroup.path().into(), limits);
        figures
    }

    pub(super) fn forget_old(&mut self, now: Instant) {
        self.0.retain(|_, limits| now - limits.read_at < MAX_AGE);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use podwright_host::cgroup::Hierarchy;

    use super::*;

    #[test]
    fn a_limit_is_read_again_when_the_status_changes_or_time_has_passed() {
        let mount = tempfile::tempdir().unwrap();
        let cgroup = Cgroup::within(Hierarchy::at(mount.path(), true), "/");
        let (mut kept, first, second) = (KeptLimits::default(), Arc::default(), Arc::default());
        let read = |kept: &mut KeptLimits, status, written| {
            for file in ["pids.current", "pids.max"] {
                fs::write(mount.path().join(file), written).unwrap();
            }
            let figures = kept.figures(&cgroup, status);
            (figures.get(Threads), figures.get(ThreadLimit), figures.is_unlimited(ThreadLimit))
        };
        assert_eq!(read(&mut kept, &first, "max"), (None, None, true));
        assert_eq!(read(&mut kept, &first, "2"), (Some(2), None, true));
        assert_eq!(read(&mut kept, &second, "3"), (Some(3), Some(3), false));
        kept.forget_old(Instant::now());
        assert_eq!(read(&mut kept, &second, "4"), (Some(4), Some(3), false));
        kept.forget_old(Instant::now() + MAX_AGE);
        assert_eq!(read(&mut kept, &second, "5"), (Some(5), Some(5), false));
    }

    #[test]
    fn each_container_has_the_limits_that_crun_sets_below_its_scope() {
        let (mount, status) = (tempfile::tempdir().unwrap(), Arc::default());
        let mut kept = KeptLimits::default();
        for (scope, limit) in [("a.scope", 5), ("b.scope", 6)] {
            let folder = mount.path().join(scope).join("container");
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("pids.max"), limit.to_string()).unwrap();
            let cgroup = Cgroup::within(Hierarchy::at(mount.path(), true), scope).with_limits();
            assert_eq!(kept.figures(&cgroup, &status).get(ThreadLimit), Some(limit));
        }
    }
}
