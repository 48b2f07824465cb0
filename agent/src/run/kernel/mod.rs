//! What a cluster's node sets in the kernel, as the kubelet does. No failure stops the agent.

mod iptables;

use std::{fs, sync::Arc, time::Duration};

use pod_manager::runtime::Runtime;
use tokio::time::sleep;
use tracing::{info, warn};

use super::machine::first_of;

/// The sysctls that the kubelet wants, with their values.
pub(super) const KERNEL_DEFAULTS: [(&str, &str); 6] = [
    ("vm.overcommit_memory", "1"),
    ("vm.panic_on_oom", "0"),
    ("kernel.panic", "10"),
    ("kernel.panic_on_oops", "1"),
    ("kernel.keys.root_maxkeys", "1000000"),
    ("kernel.keys.root_maxbytes", "25000000"),
];
const RUNTIME_POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Setup {
    pub(super) sets_defaults: bool,
    pub(super) makes_chains: bool,
}

impl Setup {
    /// A machine whose runtime never answers will run no pod, and is left as it is.
    pub(super) async fn run(self, runtime: Arc<dyn Runtime>) {
        if self == Self::default() {
            return;
        }
        while runtime.status().await.is_err() {
            sleep(RUNTIME_POLL).await;
        }
        if self.sets_defaults {
            set_defaults();
        }
        if self.makes_chains {
            iptables::keep_chains().await;
        }
    }
}

pub(super) fn path_of(sysctl: &str) -> String {
    format!("/proc/sys/{}", sysctl.replace('.', "/"))
}

fn set_defaults() {
    for (name, wanted) in KERNEL_DEFAULTS {
        let path = path_of(name);
        let found = first_of(&[&path]);
        if found != wanted {
            match fs::write(path, wanted) {
                Ok(()) => info!("changed {name} from {found} to {wanted}"),
                Err(error) => warn!("cannot set {name} to {wanted}: {error}"),
            }
        }
    }
}
