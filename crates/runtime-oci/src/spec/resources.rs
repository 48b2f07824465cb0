//! Cgroup settings, in the OCI's words.

use runtime_linux::Resources;
use serde_json::{Value, json};

use super::set;

/// A `linux.resources`, with only what is set.
pub(crate) fn to_json(it: &Resources) -> Value {
    let number = |value: i64| (value > 0).then_some(value);
    let (mut cpu, mut memory) = (json!({}), json!({}));
    set(&mut cpu, "shares", number(it.cpu_shares));
    set(&mut cpu, "period", number(it.cpu_period));
    set(&mut cpu, "quota", number(it.cpu_quota));
    for (key, ids) in [("cpus", &it.cpus), ("mems", &it.memory_nodes)] {
        set(&mut cpu, key, (!ids.is_empty()).then_some(ids.as_str()));
    }
    set(&mut memory, "limit", number(it.memory_limit));
    set(&mut memory, "swap", number(it.memory_and_swap_limit));
    let mut resources = json!({"cpu": cpu, "memory": memory});
    let pages = it.huge_pages.iter().map(|(size, bytes)| json!({"pageSize": size, "limit": bytes}));
    set(&mut resources, "hugepageLimits", Some(Vec::from_iter(pages)).filter(|it| !it.is_empty()));
    set(&mut resources, "unified", (!it.unified.is_empty()).then(|| json!(it.unified)));
    resources
}
