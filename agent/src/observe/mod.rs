//! `podwright observe`: hooks, probe markers and live configuration, beside any kubelet.

mod health;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Result;
use node_observer::Observer;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use crate::client;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The node whose pods to act on
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    node: String,
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Serve /healthz, /readyz and /metrics over plain HTTP, as in 0.0.0.0:8080
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Let the cluster's NodeConfig objects change settings, with no restart
    #[arg(long)]
    node_config: bool,
    /// How long one run of a hook may take [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    hook_timeout: Option<Duration>,
    /// How many of the markers' probes may run at once [default: 16]
    #[arg(long, value_name = "N")]
    probe_concurrency: Option<usize>,
}

/// Runs until SIGTERM or SIGINT.
pub(crate) async fn run(args: Args) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let config = client::load_config(args.kubeconfig.as_deref(), args.context.as_deref()).await?;
    let mut observer = Observer::builder(client::connect(config)?, &args.node);
    if let Some(time) = args.hook_timeout {
        observer = observer.hook_timeout(time);
    }
    if let Some(probes) = args.probe_concurrency {
        observer = observer.probe_concurrency(probes);
    }
    if args.node_config {
        observer = observer.node_config();
    }
    let observer = observer.build()?;

    info!("podwright {} observes the node {}", env!("CARGO_PKG_VERSION"), args.node);
    let status = observer.status();
    let announce = async {
        status.ready().await;
        info!("ready");
        std::future::pending().await
    };
    tokio::select! {
        // First, so that a port in use is found before any hook runs.
        biased;
        error = health::serve(args.listen, &status) => Err(error),
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        error = observer.run() => Err(error.into()),
        never = announce => never,
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse::<kube::core::Duration>().ok().filter(|time| !time.is_negative());
    time.map(Into::into).ok_or("write a duration, such as 90s or 5m")
}
