//! A container's capabilities.

use k8s_openapi::api::core::v1::SecurityContext;
use podwright_core::pod::items;
use rustix::thread::{CapabilitySet, capabilities};

/// What every container runtime gives.
const DEFAULT: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE \
    NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";

/// Those that this process has, and so can pass on.
pub(super) fn own() -> CapabilitySet {
    capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.permitted)
}

pub(super) fn of(context: &SecurityContext) -> CapabilitySet {
    within(context, own())
}

fn within(context: &SecurityContext, all: CapabilitySet) -> CapabilitySet {
    if context.privileged == Some(true) {
        return all;
    }
    let asked = context.capabilities.clone().unwrap_or_default();
    let [add, drop] = [&asked.add, &asked.drop]
        .map(|names| Vec::from_iter(items(names).iter().map(|name| name.to_uppercase())));
    let mut granted = match [&add, &drop].map(|names| names.iter().any(|name| name == "ALL")) {
        [_, true] => CapabilitySet::empty(),
        [true, _] => all,
        _ => named(DEFAULT.split(' ')),
    };
    // As under containerd, `CAP_X` adds nothing: a policy that forbids `X` would not see it.
    granted |= named(add.iter().map(String::as_str));
    granted - named(drop.iter().map(|name| name.trim_start_matches("CAP_")))
}

fn named<'a>(names: impl Iterator<Item = &'a str>) -> CapabilitySet {
    names.filter_map(CapabilitySet::from_name).collect()
}

pub(super) fn names(set: CapabilitySet) -> Vec<String> {
    set.iter_names().map(|(name, _)| format!("CAP_{name}")).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_drop_wins_and_a_prefix_adds_nothing() {
        let all = CapabilitySet::CHOWN | CapabilitySet::BPF;
        let granted = |asked| {
            let context = serde_json::from_value(json!({"capabilities": asked})).unwrap();
            names(within(&context, all))
        };
        assert_eq!(granted(json!({})).len(), 14);
        assert_eq!(granted(json!({"add": ["all"], "drop": ["CAP_CHOWN"]})), ["CAP_BPF"]);
        let add = ["ALL", "kill", "CAP_SYS_ADMIN", "UNKNOWN"];
        assert_eq!(granted(json!({"add": add, "drop": ["ALL"]})), ["CAP_KILL"]);
    }
}
