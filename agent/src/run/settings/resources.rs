//! What is held back from pods, and when the machine counts as short of something.

use std::time::Duration;

use pod_manager::{Allocatable, quantity};
use serde_json::Value;

use super::{DAY, keys::Keys, reserved::Reserved};

/// The least that must stay free.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Threshold {
    Amount(i64),
    Percent(f64),
}

impl Default for Threshold {
    fn default() -> Self {
        Self::Amount(0)
    }
}

impl Threshold {
    pub(crate) fn of(self, capacity: i64) -> i64 {
        match self {
            Self::Amount(amount) => amount,
            Self::Percent(percent) => (capacity as f64 * percent / 100.0) as i64,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let Some(percent) = text.strip_suffix('%') else {
            return quantity::value(text).ok().filter(|amount| *amount >= 0).map(Self::Amount);
        };
        let percent = percent.parse().ok().filter(|percent| (0.0..=100.0).contains(percent))?;
        // For the kubelet, 100% turns a threshold off.
        Some(Self::Percent(if percent == 100.0 { 0.0 } else { percent }))
    }
}

/// `evictionHard`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Thresholds {
    pub(crate) memory: Threshold,
    pub(crate) disk: Threshold,
    pub(crate) inodes: Threshold,
    pub(crate) pids: Threshold,
    /// How long a pressure condition lasts after its cause.
    pub(crate) transition_period: Duration,
}

impl Thresholds {
    pub(super) fn read(keys: &mut Keys) -> Self {
        let given = keys.map("evictionHard");
        let merge = keys.boolean("mergeDefaultEvictionSettings") == Some(true);
        let period = keys.duration("evictionPressureTransitionPeriod", Duration::ZERO..=DAY);
        let mut all = Self {
            transition_period: period.unwrap_or(Duration::from_secs(300)),
            ..Self::default()
        };
        if given.is_none() || merge {
            all.memory = Threshold::Amount(100 << 20);
            all.disk = Threshold::Percent(10.0);
            all.inodes = Threshold::Percent(5.0);
        }
        if given.as_ref().is_some_and(|given| !given.is_empty()) {
            keys.warn(
                "evictionHard",
                "sets allocatable and the pressure conditions, but no pod is evicted",
            );
        }
        for (signal, value) in given.unwrap_or_default() {
            let key = format!("evictionHard.{signal}");
            let threshold = match signal.as_str() {
                "memory.available" => &mut all.memory,
                "nodefs.available" => &mut all.disk,
                "nodefs.inodesFree" => &mut all.inodes,
                "pid.available" => &mut all.pids,
                _ => {
                    keys.warn(&key, "is ignored: only memory, nodefs and pid are measured");
                    continue;
                }
            };
            let parsed = Threshold::parse(&as_text(&value));
            *threshold =
                keys.expect(&key, &value, "a quantity or a percentage", parsed).unwrap_or_default();
        }
        all
    }
}

/// What is left for pods of `capacity`.
pub(super) fn allocatable(
    keys: &mut Keys,
    capacity: Allocatable,
    reserved: &Reserved,
    least: &Thresholds,
) -> Allocatable {
    let mut left = reserved.taken_from(capacity);
    left.memory = left.memory.saturating_sub(least.memory.of(capacity.memory));
    let disk = least.disk.of(capacity.ephemeral_storage);
    left.ephemeral_storage = left.ephemeral_storage.saturating_sub(disk);
    for (resource, left) in [
        ("cpu", left.cpu_millis),
        ("memory", left.memory),
        ("ephemeral-storage", left.ephemeral_storage),
    ] {
        if left < 0 {
            let what = format!("together they hold back more {resource} than the machine has");
            keys.problem("kubeReserved, systemReserved and evictionHard", &what);
        }
    }
    left
}

/// People write `cpu: 1` as well as `cpu: "1"`.
pub(super) fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
