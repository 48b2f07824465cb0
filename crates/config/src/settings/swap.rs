//! Whether pods may swap.

use podwright_host::MachineInfo;

use super::keys::Keys;

const BEHAVIOR: &str = "memorySwap.swapBehavior";

/// The bytes of swap that Burstable containers share.
pub(super) fn for_pods(keys: &mut Keys, machine: &MachineInfo) -> i64 {
    if keys.choice(BEHAVIOR, &["NoSwap", "LimitedSwap"]) != Some("LimitedSwap") {
        return 0;
    }
    if !machine.cgroup_v2 {
        keys.warn(BEHAVIOR, "is ignored: pods can be given swap only on cgroup v2");
        return 0;
    }
    machine.swap
}
