//! The keys that are not honoured. Each gets a warning, or a refusal where ignoring it does harm.

use serde_json::Value;

use super::keys::{Keys, as_text, parse_duration};

/// Keys, and what happens instead. `key=value` names the value that podwright's behaviour matches,
/// which passes in silence; for a plain key, that is an empty value or zero.
type Group = (&'static str, &'static str);

pub(super) const REFUSED: &[Group] = &[
    ("runOnce", "podwright runs until it is stopped"),
    ("memoryReservationPolicy=None", "MemoryQoS protects the requests of all pods alike"),
];

pub(super) const IGNORED: &[Group] = &[
    (
        "enableContentionProfiling enableDebugFlagsHandler enableProfilingHandler \
         showHiddenMetricsForVersion tracing",
        "the kubelet's debugging aids are absent",
    ),
    ("streamingConnectionIdleTimeout", "the runtime ends idle sessions"),
    ("kernelMemcgNotification", "memory is read more often when it is close to a threshold"),
    (
        "cgroupsPerQOS=true kubeletCgroups systemCgroups",
        "cgroups have the kubelet's default layout and limits",
    ),
    ("cpuManagerReconcilePeriod", "containers are moved as soon as their CPUs change"),
    (
        "hairpinMode=none iptablesDropBit iptablesMasqueradeBit podCIDR",
        "the network is left to the CNI plugin",
    ),
    (
        "configMapAndSecretChangeDetectionStrategy=Watch syncFrequency",
        "changes are acted on as they happen",
    ),
    (
        "contentType=application/json kubeAPIBurst kubeAPIQPS",
        "requests are JSON, and bounded by how many run at once",
    ),
    ("volumePluginDir", "FlexVolume plugins are not run"),
    ("logging", "each line is written to standard error at once"),
];

/// Under these, a misspelt key could leave the node open.
const SECURITY_SECTIONS: [&str; 2] = ["authentication", "authorization"];

/// Accounts for every key that is still unread.
pub(super) fn account_for_the_rest(keys: &mut Keys) {
    for (names, instead) in REFUSED {
        for key in take_set(keys, names) {
            keys.problem(key, &format!("not supported, since {instead}; remove it"));
        }
    }
    for (names, instead) in IGNORED {
        for key in take_set(keys, names) {
            keys.warn(key, &format!("is ignored: {instead}"));
        }
    }
    for (key, value) in std::mem::take(&mut keys.unread) {
        report_unknown(keys, &key, &value);
    }
}

/// Takes the keys of a group, and returns those that ask for something.
pub(super) fn take_set(keys: &mut Keys, names: &'static str) -> Vec<&'static str> {
    let take = |name: &'static str| {
        let (is_set, key) = (asks_for(keys, name), name.split_once('=').map_or(name, |it| it.0));
        keys.discard(key).filter(|_| is_set).map(|_| key)
    };
    names.split_whitespace().filter_map(take).collect()
}

/// Whether a `key` is set or, for `key=value`, set to another value. It stays unread.
pub(super) fn asks_for(keys: &Keys, name: &str) -> bool {
    let (key, matched) = name.split_once('=').unwrap_or((name, ""));
    keys.peek(key).is_some_and(|value| {
        let is_unset = is_zero(value) && matched != "true";
        !is_unset && as_text(value) != matched
    })
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::String(text) => text.is_empty() || parse_duration(text).is_some_and(|d| d.is_zero()),
        Value::Array(items) => items.is_empty(),
        // A switch in a section says something even when it is false.
        Value::Object(fields) => fields.values().all(|field| !field.is_boolean() && is_zero(field)),
        _ => value.is_null() || *value == false || *value == 0,
    }
}

fn report_unknown(keys: &mut Keys, key: &str, value: &Value) {
    match value {
        Value::Null => {}
        // What is left of a section whose known keys have been taken.
        Value::Object(fields) => {
            for (field, value) in fields {
                report_unknown(keys, &format!("{key}.{field}"), value);
            }
        }
        _ if SECURITY_SECTIONS.iter().any(|section| key.to_lowercase().starts_with(section)) => {
            keys.problem(key, "no such setting; check its spelling and indentation");
        }
        _ => keys.warn(key, "is ignored: no such setting; check its spelling and indentation"),
    }
}
