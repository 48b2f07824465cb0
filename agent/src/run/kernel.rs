//! What a cluster's node sets in the kernel, as the kubelet does. No failure stops the agent.

use std::{sync::Arc, time::Duration};

use pod_manager::runtime::Runtime;
use podwright_config::KernelSettings;
use podwright_host::{iptables, sysctl};
use tokio::time::sleep;

const RUNTIME_POLL: Duration = Duration::from_millis(250);

pub(super) async fn set_up(settings: KernelSettings, runtime: Arc<dyn Runtime>) {
    if settings == KernelSettings::default() {
        return;
    }
    await_runtime(&*runtime).await;
    if settings.sets_defaults {
        sysctl::set_defaults();
    }
    if settings.makes_chains {
        iptables::keep_chains().await;
    }
}

/// A machine whose runtime never answers will run no pod, and is left as it is.
pub(super) async fn await_runtime(runtime: &dyn Runtime) {
    while runtime.status().await.is_err() {
        sleep(RUNTIME_POLL).await;
    }
}
