//! From readings to pressure and shortage. It does no I/O and reads no clock.

use podwright_host::Capacity;
use tokio::time::Instant;

use crate::eviction::{Eviction, Pressure, Signal};

/// What earlier readings have shown.
pub(super) struct ThresholdTracker<'a> {
    settings: &'a Eviction,
    /// One for each threshold.
    crossings: Vec<Option<Crossing>>,
    /// When the cause of each condition was last seen.
    last_seen: [Option<Instant>; 3],
}

#[derive(Clone, Copy)]
struct Crossing {
    since: Instant,
    /// The threshold's grace period has passed.
    is_due: bool,
}

#[derive(Debug, Default)]
pub(super) struct Finding {
    pub(super) pressure: Pressure,
    /// The most urgent one.
    pub(super) shortage: Option<Shortage>,
    /// Memory is within twice a threshold, and can run out between two ordinary looks.
    pub(super) is_close: bool,
}

/// A threshold that calls for an eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shortage {
    pub(super) signal: Signal,
    pub(super) is_hard: bool,
    pub(super) least: i64,
    pub(super) free: i64,
}

impl<'a> ThresholdTracker<'a> {
    pub(super) fn new(settings: &'a Eviction) -> Self {
        Self { settings, crossings: vec![None; settings.thresholds.len()], last_seen: [None; 3] }
    }

    /// Lets a condition that an earlier agent set run out, as if its cause had just been seen.
    pub(super) fn inherit(&mut self, condition: usize, now: Instant) {
        if self.settings.thresholds.iter().any(|it| it.signal.condition() == condition) {
            self.last_seen[condition] = Some(now);
        }
    }

    /// `readings` has one for each threshold. What could not be measured is not short.
    pub(super) fn observe(&mut self, readings: &[Option<Capacity>], now: Instant) -> Finding {
        let mut finding = Finding::default();
        let thresholds = self.settings.thresholds.iter().zip(readings);
        for ((threshold, reading), crossing) in thresholds.zip(&mut self.crossings) {
            let earlier = crossing.take();
            // Some file systems have no count of inodes.
            let Some(Capacity { total, free }) = reading.filter(|it| it.total > 0) else {
                continue;
            };
            let (signal, least) = (threshold.signal, threshold.least.of(total));
            finding.is_close |= signal.is_of_memory() && free < least.saturating_mul(2);
            let is_reclaiming = earlier.is_some_and(|it| it.is_due);
            let margin = if is_reclaiming { threshold.minimum_reclaim.of(total) } else { 0 };
            if free >= least.saturating_add(margin) {
                continue;
            }
            let since = earlier.map_or(now, |it| it.since);
            let is_due = threshold.grace_period.is_none_or(|grace| now - since >= grace);
            *crossing = Some(Crossing { since, is_due });
            self.last_seen[signal.condition()] = Some(now);
            let is_hard = threshold.grace_period.is_none();
            let shortage = is_due.then_some(Shortage { signal, is_hard, least, free });
            let candidates = finding.shortage.into_iter().chain(shortage);
            finding.shortage = candidates.min_by_key(|it| (!it.is_hard, it.signal.condition()));
        }
        let lingers = |seen: Instant| now - seen <= self.settings.transition_period;
        let [memory, disk, pids] = self.last_seen.map(|seen| seen.is_some_and(lingers));
        finding.pressure = Pressure { memory, disk, pids };
        finding
    }
}
