//! How long pods may delay the machine's shutdown.

use std::{collections::BTreeMap, time::Duration};

use podwright_core::pod::CRITICAL_PRIORITY;
use serde_json::Value;

use super::{DAY, keys::Keys};

const TOTAL: &str = "shutdownGracePeriod";
const CRITICAL: &str = "shutdownGracePeriodCriticalPods";
const BY_PRIORITY: &str = "shutdownGracePeriodByPodPriority";

/// The time of each group of pods, by its lowest priority. Empty if pods are not to be stopped.
pub(super) fn periods(keys: &mut Keys) -> BTreeMap<i32, Duration> {
    let [total, critical] =
        [TOTAL, CRITICAL].map(|key| keys.duration(key, Duration::from_secs(1)..=DAY));
    let mut periods = BTreeMap::new();
    for item in keys.list(BY_PRIORITY) {
        let expected = "a priority with its shutdownGracePeriodSeconds, of at most a day";
        if let Some((priority, period)) = keys.expect(BY_PRIORITY, &item, expected, group(&item))
            && periods.insert(priority, period).is_some()
        {
            keys.problem(BY_PRIORITY, &format!("the priority {priority} is given twice"));
        }
    }
    if critical > total {
        keys.problem(CRITICAL, &format!("it is a part of {TOTAL}, and cannot be longer"));
    } else if let Some(total) = total {
        if !periods.is_empty() {
            keys.problem(BY_PRIORITY, &format!("it cannot be set together with {TOTAL}"));
        }
        let critical = critical.unwrap_or_default();
        periods = [(0, total - critical), (CRITICAL_PRIORITY, critical)].into();
    }
    periods
}

fn group(item: &Value) -> Option<(i32, Duration)> {
    const FIELDS: [&str; 2] = ["priority", "shutdownGracePeriodSeconds"];
    let fields =
        item.as_object().filter(|it| it.keys().all(|key| FIELDS.contains(&key.as_str())))?;
    let [priority, seconds] = FIELDS.map(|name| fields.get(name).map_or(Some(0), Value::as_i64));
    let period = Duration::from_secs(seconds?.try_into().ok()?);
    (period <= DAY).then_some((priority?.try_into().ok()?, period))
}
