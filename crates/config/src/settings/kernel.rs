//! Whether the agent may change the kernel's settings.

use podwright_host::{MachineInfo, sysctl::KERNEL_DEFAULTS};

use super::keys::Keys;
use crate::flags::Flags;

const PROTECT: &str = "protectKernelDefaults";
const CHAINS: &str = "makeIPTablesUtilChains";

/// What the agent changes in the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelSettings {
    /// Whether it sets the sysctls that the kubelet wants.
    pub sets_defaults: bool,
    /// Whether it makes the kubelet's iptables chains.
    pub makes_chains: bool,
}

pub(super) fn read(keys: &mut Keys, flags: &Flags, machine: &MachineInfo) -> KernelSettings {
    let [protects, makes_chains] = [PROTECT, CHAINS].map(|key| keys.boolean(key));
    if protects == Some(true) {
        for ((name, wanted), found) in KERNEL_DEFAULTS.iter().zip(&machine.sysctls) {
            if found != wanted {
                let found = if found.is_empty() { "unreadable" } else { found };
                keys.problem(PROTECT, &format!("{name} is {found}; run `sysctl {name}={wanted}`"));
            }
        }
    }
    if flags.kubeconfig.is_some() && flags.owns_machine() {
        return KernelSettings {
            sets_defaults: protects != Some(true),
            makes_chains: makes_chains != Some(false),
        };
    }
    for (key, asks) in [(PROTECT, protects == Some(false)), (CHAINS, makes_chains == Some(true))] {
        if asks {
            keys.warn(key, "is ignored: only a cluster's node with containers changes the kernel");
        }
    }
    KernelSettings::default()
}
