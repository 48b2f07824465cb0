//! The single numbers of a cgroup, and where each version keeps them.

use podwright_core::usage::Memory;

use super::{Cgroup, files::Files};

/// A counter or a limit of a cgroup, with all below it. Times are in nanoseconds, and amounts of
/// memory in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Figure {
    /// The time that it has run, on all cores together.
    CpuTime,
    /// The part of that outside the kernel.
    UserTime,
    /// The part of that in the kernel.
    SystemTime,
    /// How many periods of its quota it has run in.
    Periods,
    /// In how many of those it used its quota up.
    ThrottledPeriods,
    /// How long it then had to wait.
    ThrottledTime,
    /// The CPU time that it gets in a period, in microseconds.
    Quota,
    /// The length of a period, in microseconds.
    Period,
    /// Its weight against its siblings, on the scale of version 1.
    Shares,
    /// All the memory that is charged to it.
    MemoryUsage,
    /// The most that has ever been.
    PeakMemory,
    /// Its anonymous memory.
    Rss,
    /// Its cached files.
    Cache,
    /// The files that it has mapped.
    MappedFile,
    /// The cached files that have been read lately.
    ActiveFile,
    /// The others.
    InactiveFile,
    /// The kernel's own memory for it.
    KernelMemory,
    /// What it has in swap.
    Swap,
    /// All its page faults.
    PageFaults,
    /// Those that had to wait for a disk.
    MajorPageFaults,
    /// How often it has met its memory limit.
    LimitHits,
    /// How many of its processes were killed for lack of memory. Version 1 leaves out those below.
    OomKills,
    /// The most memory that it may use.
    MemoryLimit,
    /// The memory that is protected from reclaim.
    MemoryReservation,
    /// The most swap that it may use. On version 1 it is for memory and swap together.
    SwapLimit,
    /// How many process IDs it holds.
    Threads,
    /// How many it may hold.
    ThreadLimit,
}
use Figure::*;

const COUNT: usize = ThreadLimit as usize + 1;
const MISSING: u64 = u64::MAX;
const UNLIMITED: u64 = u64::MAX - 1;
/// Version 1 shows the lack of a memory limit as a number near 2^63. CPU time can get as far.
const NO_MEMORY_LIMIT: u64 = 1 << 62;
/// Nanoseconds in a tick of `USER_HZ`.
const TICK: u64 = 10_000_000;
const MICROSECOND: u64 = 1000;

/// Where a number is in its file.
#[derive(Clone, Copy)]
enum Place {
    /// The word at this index.
    Word(usize),
    /// On the line with this key, to be multiplied by this unit.
    Line(&'static str, u64),
}
use Place::*;

type Layout = &'static [(&'static str, &'static [(Figure, Place)])];

#[rustfmt::skip]
const V1: Layout = &[
    ("cpuacct.usage", &[(CpuTime, Word(0))]),
    ("cpuacct.stat", &[(UserTime, Line("user", TICK)), (SystemTime, Line("system", TICK))]),
    ("cpu.cfs_quota_us", &[(Quota, Word(0))]),
    ("cpu.cfs_period_us", &[(Period, Word(0))]),
    ("cpu.shares", &[(Shares, Word(0))]),
    ("cpu.stat", &[
        (Periods, Line("nr_periods", 1)),
        (ThrottledPeriods, Line("nr_throttled", 1)),
        (ThrottledTime, Line("throttled_time", 1)),
    ]),
    ("memory.stat", &[
        (Cache, Line("total_cache", 1)),
        (Rss, Line("total_rss", 1)),
        (MappedFile, Line("total_mapped_file", 1)),
        (Swap, Line("total_swap", 1)),
        (PageFaults, Line("total_pgfault", 1)),
        (MajorPageFaults, Line("total_pgmajfault", 1)),
        (InactiveFile, Line("total_inactive_file", 1)),
        (ActiveFile, Line("total_active_file", 1)),
    ]),
    ("memory.usage_in_bytes", &[(MemoryUsage, Word(0))]),
    ("memory.max_usage_in_bytes", &[(PeakMemory, Word(0))]),
    ("memory.kmem.usage_in_bytes", &[(KernelMemory, Word(0))]),
    ("memory.failcnt", &[(LimitHits, Word(0))]),
    ("memory.oom_control", &[(OomKills, Line("oom_kill", 1))]),
    ("memory.limit_in_bytes", &[(MemoryLimit, Word(0))]),
    ("memory.soft_limit_in_bytes", &[(MemoryReservation, Word(0))]),
    ("memory.memsw.limit_in_bytes", &[(SwapLimit, Word(0))]),
    ("pids.current", &[(Threads, Word(0))]),
    ("pids.max", &[(ThreadLimit, Word(0))]),
];

#[rustfmt::skip]
const V2: Layout = &[
    ("cpu.max", &[(Quota, Word(0)), (Period, Word(1))]),
    ("cpu.weight", &[(Shares, Word(0))]),
    ("cpu.stat", &[
        (CpuTime, Line("usage_usec", MICROSECOND)),
        (UserTime, Line("user_usec", MICROSECOND)),
        (SystemTime, Line("system_usec", MICROSECOND)),
        (Periods, Line("nr_periods", 1)),
        (ThrottledPeriods, Line("nr_throttled", 1)),
        (ThrottledTime, Line("throttled_usec", MICROSECOND)),
    ]),
    ("memory.stat", &[
        (Rss, Line("anon", 1)),
        (Cache, Line("file", 1)),
        (KernelMemory, Line("kernel", 1)),
        (MappedFile, Line("file_mapped", 1)),
        (InactiveFile, Line("inactive_file", 1)),
        (ActiveFile, Line("active_file", 1)),
        (PageFaults, Line("pgfault", 1)),
        (MajorPageFaults, Line("pgmajfault", 1)),
    ]),
    ("memory.current", &[(MemoryUsage, Word(0))]),
    ("memory.peak", &[(PeakMemory, Word(0))]),
    ("memory.swap.current", &[(Swap, Word(0))]),
    ("memory.events", &[(LimitHits, Line("max", 1)), (OomKills, Line("oom_kill", 1))]),
    ("memory.max", &[(MemoryLimit, Word(0))]),
    ("memory.min", &[(MemoryReservation, Word(0))]),
    ("memory.swap.max", &[(SwapLimit, Word(0))]),
    ("pids.current", &[(Threads, Word(0))]),
    ("pids.max", &[(ThreadLimit, Word(0))]),
];

/// The figures of a cgroup at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Figures([u64; COUNT]);

impl Figures {
    /// `None` if it was not asked for, if the kernel lacks it, or if it is a limit that is not set.
    pub fn get(&self, figure: Figure) -> Option<u64> {
        Some(self.0[figure as usize]).filter(|value| *value < UNLIMITED)
    }

    /// Whether the kernel has this limit, and it is not set.
    pub fn is_unlimited(&self, figure: Figure) -> bool {
        self.0[figure as usize] == UNLIMITED
    }

    /// Replaces a figure, as for the root, whose limits are the machine's.
    pub fn set(&mut self, figure: Figure, value: Option<u64>) {
        self.0[figure as usize] = value.map_or(MISSING, |value| value.min(UNLIMITED));
    }

    /// All of its memory but the cached files that have not been read lately.
    pub fn working_set(&self) -> Option<u64> {
        Some(self.get(MemoryUsage)?.saturating_sub(self.get(InactiveFile)?))
    }

    pub(super) fn memory(&self) -> Option<Memory> {
        let working_set = self.working_set()?;
        Some(Memory {
            working_set,
            usage: self.get(MemoryUsage)?,
            rss: self.get(Rss)?,
            available: self.get(MemoryLimit).map(|limit| limit.saturating_sub(working_set)),
            page_faults: self.get(PageFaults).unwrap_or(0),
            major_page_faults: self.get(MajorPageFaults).unwrap_or(0),
        })
    }

    fn take(&mut self, text: &str, places: &[(Figure, Place)]) {
        for (index, line) in text.lines().enumerate() {
            let (key, value) = line.split_at(line.bytes().position(|it| it == b' ').unwrap_or(0));
            for &(figure, place) in places {
                let number = match place {
                    Word(word) if index == 0 => line.split(' ').nth(word).and_then(|it| match it {
                        "max" | "-1" => Some(UNLIMITED),
                        number => number.parse().ok(),
                    }),
                    Line(wanted, unit) if wanted == key => {
                        value.trim_start().parse::<u64>().ok().map(|it| it.saturating_mul(unit))
                    }
                    _ => continue,
                };
                let is_memory = matches!(figure, MemoryLimit | MemoryReservation | SwapLimit);
                let is_unset = is_memory && number >= Some(NO_MEMORY_LIMIT);
                self.set(figure, if is_unset { Some(UNLIMITED) } else { number });
            }
        }
    }
}

impl Cgroup {
    /// Reads the files that hold a wanted figure, and gives all that is in them. Throttling is
    /// given only along with a [`Figure::Quota`] that is set.
    pub fn figures(&self, is_wanted: impl Fn(Figure) -> bool) -> Figures {
        let (mut figures, mut files) = (Figures([MISSING; COUNT]), Files::of(self));
        let throttling = [Periods, ThrottledPeriods, ThrottledTime];
        for (name, places) in if self.is_v2() { V2 } else { V1 } {
            let can_tell = |it| figures.get(Quota).is_some() || !throttling.contains(&it);
            if places.iter().any(|&(figure, _)| is_wanted(figure) && can_tell(figure)) {
                figures.take(files.read(name).unwrap_or_default(), places);
            }
        }
        if figures.get(Quota).is_none() {
            throttling.into_iter().for_each(|figure| figures.set(figure, None));
        }
        if self.is_v2() {
            let shares =
                |weight: u64| 2 + weight.clamp(1, 10_000).saturating_sub(1) * 262_142 / 9999;
            figures.set(Shares, figures.get(Shares).map(shares));
            // The root has no total.
            let parts = || Some(figures.get(Rss)? + figures.get(Cache)?);
            figures.set(MemoryUsage, figures.get(MemoryUsage).or_else(parts));
        }
        figures
    }
}
