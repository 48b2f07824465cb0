//! The containers' processes, as far as `/proc` shows them.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use rustix::{
    param::clock_ticks_per_second,
    time::{ClockId, clock_gettime},
};
use tokio::{sync::Mutex, task::spawn_blocking, time::Instant};

const CENSUS_LIFE: Duration = Duration::from_millis(200);

/// Every runtime names a container's cgroup after its ID.
pub(crate) fn is_in_container(pid: i32, id: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|cgroups| cgroups.contains(id))
}

/// Now, on the clock of [`Process::started`] and as coarse.
pub(crate) fn since_boot() -> Duration {
    let exact = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    from_ticks((exact.as_secs_f64() * clock_ticks_per_second() as f64) as u64)
}

fn from_ticks(ticks: u64) -> Duration {
    Duration::from_millis(ticks.saturating_mul(1000) / clock_ticks_per_second().max(1))
}

/// Lists all processes. That is slow on a full node, so callers share a recent list.
#[derive(Default)]
pub(crate) struct Census(Mutex<Option<(Instant, Arc<[Process]>)>>);

impl Census {
    pub(crate) async fn take(&self) -> Arc<[Process]> {
        let mut last = self.0.lock().await;
        if let Some((_, all)) = last.as_ref().filter(|(time, _)| time.elapsed() < CENSUS_LIFE) {
            return all.clone();
        }
        let read = || {
            let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
            entries.filter_map(|it| Process::read(it.file_name().to_str()?.parse().ok()?)).collect()
        };
        let all: Arc<[Process]> = spawn_blocking(read).await.unwrap_or_default();
        *last = Some((Instant::now(), all.clone()));
        all
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Process {
    pub(crate) pid: i32,
    pub(crate) parent: i32,
    pub(crate) group: i32,
    pub(crate) session: i32,
    /// Since the boot.
    pub(crate) started: Duration,
    pub(crate) is_zombie: bool,
}

impl Process {
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name before these may hold any byte.
        let mut fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?.split(' ');
        let is_zombie = fields.nth(1)? == "Z";
        let mut id = || fields.next()?.parse().ok();
        let (parent, group, session) = (id()?, id()?, id()?);
        let started = from_ticks(fields.nth(15)?.parse().ok()?);
        Some(Self { pid, parent, group, session, started, is_zombie })
    }

    /// As it is now, unless it has ended.
    pub(crate) fn now(&self) -> Option<Self> {
        Self::read(self.pid).filter(|now| now.started == self.started && !now.is_zombie)
    }

    /// The pipes that are its standard output and error.
    pub(crate) fn output(&self) -> Vec<PathBuf> {
        let target = |fd| fs::read_link(format!("/proc/{}/fd/{fd}", self.pid)).ok();
        let targets = [1, 2].into_iter().filter_map(target);
        targets.filter(|it| it.to_string_lossy().starts_with("pipe:")).collect()
    }

    pub(crate) fn writes_to(&self, pipes: &[PathBuf]) -> bool {
        self.output().iter().any(|pipe| pipes.contains(pipe))
    }
}
