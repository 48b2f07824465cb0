//! The flags of probe markers.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use node_observer::{Builder, ProbeMarkers};
use pod_manager::runtime::Runtime;
use runtime_cri::{Config, CriRuntime};

/// How long the runtime may take beyond a probe's own time-out, while the probe holds its slot.
const RUNTIME_PATIENCE: Duration = Duration::from_secs(30);
/// A runtime passes on up to 16 MiB, so a few talkative probes could use up the observer's memory.
const MAX_EXEC_OUTPUT: usize = 256 << 10;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Run the probes of PodProbeMarkers on this node's pods, and mark the pods
    #[arg(long)]
    probe_markers: bool,
    /// Also run OpenKruise's PodProbeMarkers (apps.kruise.io), unless Kruise itself does
    #[arg(long, requires = "probe_markers")]
    kruise_markers: bool,
    /// The CRI socket for the markers' exec probes, as in unix:///run/containerd/containerd.sock
    #[arg(long, value_name = "URL", requires = "probe_markers")]
    container_runtime_endpoint: Option<String>,
}

impl Args {
    pub(super) fn add_to(self, observer: Builder) -> Result<Builder> {
        if !self.probe_markers {
            return Ok(observer);
        }
        let mut markers = ProbeMarkers::default();
        if self.kruise_markers {
            markers = markers.kruise();
        }
        if let Some(endpoint) = self.container_runtime_endpoint {
            let mut config = Config::new(&endpoint).context("--container-runtime-endpoint")?;
            config.request_timeout = RUNTIME_PATIENCE;
            config.max_reply_bytes = MAX_EXEC_OUTPUT;
            // The runtime is the kubelet's. The observer only runs commands through it.
            markers = markers.exec(Arc::new(CriRuntime::new(config)) as Arc<dyn Runtime>);
        }
        Ok(observer.probe_markers(markers))
    }
}
