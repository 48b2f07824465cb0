//! Whether the machine is short of memory, disk or process IDs.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use node_sync::Pressure;

use super::{
    machine::{self, Disk, Supply},
    settings::{Threshold, Thresholds},
};

/// A function that measures the pressure each time it is called.
pub(super) fn gauge(least: Thresholds, root_dir: PathBuf) -> impl FnMut() -> Pressure {
    let [mut memory, mut disk, mut pids] = [Lingering::new(least.transition_period); 3];
    move || {
        let now = Instant::now();
        let root = || Disk::holding(&root_dir);
        let is_disk_short = is_short(least.disk, &|| Some(root()?.bytes))
            || is_short(least.inodes, &|| Some(root()?.inodes));
        let mut pressure = Pressure::default();
        pressure.memory = memory.holds(is_short(least.memory, &machine::memory), now);
        pressure.disk = disk.holds(is_disk_short, now);
        pressure.pids = pids.holds(is_short(least.pids, &machine::process_ids), now);
        pressure
    }
}

fn is_short(least: Threshold, measure: &dyn Fn() -> Option<Supply>) -> bool {
    least != Threshold::default()
        && measure().is_some_and(|supply| supply.free < least.of(supply.total))
}

/// A condition that outlasts its cause, so that it does not flap at the threshold.
#[derive(Clone, Copy)]
struct Lingering {
    period: Duration,
    last_seen: Option<Instant>,
}

impl Lingering {
    fn new(period: Duration) -> Self {
        Self { period, last_seen: None }
    }

    fn holds(&mut self, is_seen: bool, now: Instant) -> bool {
        if is_seen {
            self.last_seen = Some(now);
        }
        self.last_seen.is_some_and(|seen| now - seen <= self.period)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_threshold_that_is_crossed_gives_pressure() {
        let least = Thresholds {
            memory: Threshold::Amount(i64::MAX),
            disk: Threshold::Amount(1),
            ..Default::default()
        };
        let pressure = gauge(least, std::env::temp_dir())();
        assert_eq!((pressure.memory, pressure.disk, pressure.pids), (true, false, false));
    }

    #[test]
    fn pressure_outlasts_its_cause_by_the_transition_period() {
        let (mut condition, start) = (Lingering::new(Duration::from_secs(300)), Instant::now());
        let states = [(false, 0), (true, 10), (false, 310), (false, 311)]
            .map(|(is_seen, second)| condition.holds(is_seen, start + Duration::from_secs(second)));
        assert_eq!(states, [false, true, true, false]);
    }
}
