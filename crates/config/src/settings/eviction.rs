//! When the machine counts as short of something, and what that leaves for pods.

use std::time::Duration;

use pod_manager::{
    Allocatable,
    eviction::{Amount, Eviction, Signal, Threshold},
};
use podwright_core::quantity;
use serde_json::{Map, Value};

use super::{
    DAY,
    keys::{Keys, as_text, parse_duration},
    reserved::Reserved,
};

/// With the kubelet's default hard thresholds.
const SIGNALS: [(&str, Signal, Option<&str>); 7] = [
    ("memory.available", Signal::Memory, Some("100Mi")),
    ("allocatableMemory.available", Signal::PodsMemory, None),
    ("nodefs.available", Signal::NodeFs, Some("10%")),
    ("nodefs.inodesFree", Signal::NodeFsInodes, Some("5%")),
    ("imagefs.available", Signal::ImageFs, Some("15%")),
    ("imagefs.inodesFree", Signal::ImageFsInodes, Some("5%")),
    ("pid.available", Signal::Pids, None),
];

pub(super) fn eviction(keys: &mut Keys, reserved: &Reserved) -> Eviction {
    let mut eviction = Eviction::default();
    let mut thresholds = hard_thresholds(keys);
    // Pods then reach the limit of their cgroup before the machine runs out.
    if reserved.limits_pods_memory()
        && let Some(least) = hard(&thresholds, Signal::Memory)
    {
        thresholds.push(Threshold::new(Signal::PodsMemory, least));
    }
    thresholds.extend(soft_thresholds(keys));
    let given = keys.map("evictionMinimumReclaim");
    for (signal, amount) in amounts(keys, "evictionMinimumReclaim", given) {
        let of_pods = (signal == Signal::Memory).then_some(Signal::PodsMemory);
        let same =
            thresholds.iter_mut().filter(|it| it.signal == signal || Some(it.signal) == of_pods);
        same.for_each(|threshold| threshold.minimum_reclaim = amount);
    }
    eviction.thresholds = thresholds;

    let period = keys.duration("evictionPressureTransitionPeriod", Duration::ZERO..=DAY);
    eviction.transition_period = period.unwrap_or(eviction.transition_period);
    if let Some(seconds) =
        keys.integer("evictionMaxPodGracePeriod", i32::MIN.into()..=i32::MAX.into())
    {
        eviction.max_pod_grace = seconds.try_into().ok().map(Duration::from_secs);
    }
    eviction.enforces_storage_limits = keys.boolean("localStorageCapacityIsolation") != Some(false);
    eviction
}

/// A config file without `evictionHard` has the defaults, so that its drop-ins add to them.
pub(super) fn add_default_thresholds(file: &mut Map<String, Value>) {
    let given = file.entry("evictionHard").or_insert(Value::Null);
    if given.is_null() {
        *given = default_thresholds().into();
    }
}

fn default_thresholds() -> Map<String, Value> {
    SIGNALS.iter().filter_map(|(name, _, it)| Some(((*name).into(), (*it)?.into()))).collect()
}

fn hard_thresholds(keys: &mut Keys) -> Vec<Threshold> {
    let merges = keys.boolean("mergeDefaultEvictionSettings") == Some(true);
    let given = keys.map("evictionHard");
    let mut all = if given.is_none() || merges { default_thresholds() } else { Map::new() };
    all.extend(given.unwrap_or_default());
    keys.taken.insert("evictionHard".into(), all.clone().into());
    thresholds(keys, "evictionHard", Some(all))
}

fn soft_thresholds(keys: &mut Keys) -> Vec<Threshold> {
    const PERIODS: &str = "evictionSoftGracePeriod";
    let (given, periods) = (keys.map("evictionSoft"), keys.map(PERIODS).unwrap_or_default());
    let mut soft = thresholds(keys, "evictionSoft", given);
    for threshold in &mut soft {
        let name = SIGNALS.iter().find(|it| it.1 == threshold.signal).map_or("", |it| it.0);
        let Some(value) = periods.get(name) else {
            keys.problem(PERIODS, &format!("give {name} a period, since evictionSoft has it"));
            continue;
        };
        let period = parse_duration(&as_text(value));
        threshold.grace_period =
            keys.expect(&format!("{PERIODS}.{name}"), value, "a duration such as 1m30s", period);
    }
    soft
}

fn thresholds(keys: &mut Keys, key: &str, given: Option<Map<String, Value>>) -> Vec<Threshold> {
    // For the kubelet, 100% turns a threshold off too.
    let off = [Amount::Fixed(0), Amount::Percent(0.0), Amount::Percent(100.0)];
    let on = amounts(keys, key, given).into_iter().filter(|(_, least)| !off.contains(least));
    on.map(|(signal, least)| Threshold::new(signal, least)).collect()
}

fn amounts(
    keys: &mut Keys,
    section: &str,
    given: Option<Map<String, Value>>,
) -> Vec<(Signal, Amount)> {
    let read = |(name, value): (String, Value)| {
        let key = format!("{section}.{name}");
        let Some((_, signal, _)) = SIGNALS.iter().find(|it| it.0 == name) else {
            if ["containerfs.available", "containerfs.inodesFree"].contains(&name.as_str()) {
                keys.warn(&key, "is ignored, as by the kubelet: set nodefs or imagefs");
            } else {
                keys.problem(
                    &key,
                    &format!("no such signal; use {}", SIGNALS.map(|it| it.0).join(", ")),
                );
            }
            return None;
        };
        let amount = parse_amount(&as_text(&value));
        Some((*signal, keys.expect(&key, &value, "a quantity or a percentage", amount)?))
    };
    given.unwrap_or_default().into_iter().filter_map(read).collect()
}

fn parse_amount(text: &str) -> Option<Amount> {
    match text.strip_suffix('%') {
        Some(percent) => {
            percent.parse().ok().filter(|it| (0.0..=100.0).contains(it)).map(Amount::Percent)
        }
        None => quantity::value(text).ok().filter(|amount| *amount >= 0).map(Amount::Fixed),
    }
}

pub(super) fn hard(thresholds: &[Threshold], signal: Signal) -> Option<Amount> {
    thresholds.iter().find(|it| it.signal == signal && it.grace_period.is_none()).map(|it| it.least)
}

/// What is left for pods of `capacity`.
pub(super) fn allocatable(
    keys: &mut Keys,
    capacity: Allocatable,
    huge_pages: i64,
    reserved: &Reserved,
    eviction: &Eviction,
) -> Allocatable {
    let counts = keys.boolean("--experimental-allocatable-ignore-eviction") != Some(true);
    let least = |signal, total| {
        hard(&eviction.thresholds, signal).filter(|_| counts).map_or(0, |it| it.of(total))
    };
    let mut left = reserved.taken_from(capacity);
    left.memory = left.memory.saturating_sub(least(Signal::Memory, capacity.memory));
    let disk = least(Signal::NodeFs, capacity.ephemeral_storage);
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
    // They are no mistake in the settings, however many there are.
    left.memory = left.memory.saturating_sub(huge_pages).max(0);
    left
}
