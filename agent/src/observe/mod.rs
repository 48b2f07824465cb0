//! `podwright observe`: hooks, probe markers and live configuration, beside any kubelet.

mod health;
mod markers;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use node_observer::{Observer, PodsSocket};
use node_sync::credentials::kubeconfig;
use pod_source::{Enricher, HostPaths};
use podwright_config::{
    PodsSocketFlags,
    empty_flag::{self, OptionalPath, OrEmpty},
};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{Level, info, level_filters::LevelFilter};

use crate::{
    heap, logging,
    pods_service::{self, RETAINED_PODS, RETENTION},
    systemd,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The node whose pods to act on
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    node: String,
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE", value_parser = empty_flag::path(), or_empty())]
    kubeconfig: OptionalPath,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Serve /healthz, /readyz and /metrics over plain HTTP, as in 0.0.0.0:8080
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Let the cluster's NodeConfig objects change settings, with no restart
    #[arg(long)]
    node_config: bool,
    /// Run the executables in this folder when pods change, by shell-operator's protocol
    #[arg(long, value_name = "DIR")]
    hooks_dir: Option<PathBuf>,
    /// How long one run of a hook may take [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    hook_timeout: Option<Duration>,
    /// How many of the markers' probes may run at once [default: 16]
    #[arg(long, value_name = "N")]
    probe_concurrency: Option<usize>,
    #[command(flatten)]
    pods_socket: PodsSocketFlags,
    /// Where lookups find the node's /proc, /sys/fs/cgroup, /var/log and /run
    #[arg(long, value_name = "DIR", default_value = "/")]
    host_root: PathBuf,
    /// Serve the kubelet's local pods API on a Unix socket at this path, unless a kubelet does
    #[arg(long, value_name = "PATH", value_parser = empty_flag::path(), or_empty())]
    pods_api_socket: OptionalPath,
    #[command(flatten)]
    markers: markers::Args,
}

/// Runs until SIGTERM or SIGINT.
pub(crate) async fn run(args: Args) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let config = kubeconfig::find_config(args.kubeconfig.as_deref(), args.context.as_deref())?;
    // As the kubelet does with a host name.
    let node = args.node.to_ascii_lowercase();
    let client = kubeconfig::connect(config)?;
    let mut observer = Observer::builder(client.clone(), &node);
    if args.pods_socket.path.is_some() {
        observer = observer.retain_removed(RETAINED_PODS, RETENTION);
    }
    if let Some(folder) = args.hooks_dir {
        observer = observer.hooks(folder);
    }
    if let Some(time) = args.hook_timeout {
        observer = observer.hook_timeout(time);
    }
    if let Some(probes) = args.probe_concurrency {
        observer = observer.probe_concurrency(probes);
    }
    if args.node_config {
        let flag = LevelFilter::current();
        let set = move |level: Option<Level>| logging::set_level(level.map_or(flag, Into::into));
        observer = observer.node_config().on_log_level(set);
    }
    observer = args.markers.add_to(observer)?;
    let observer = observer.build()?;

    info!("podwright {} observes the node {node}", env!("CARGO_PKG_VERSION"));
    let status = observer.status();
    let pods = observer.pods();
    let host = HostPaths::under(&args.host_root);
    let server = || PodsSocket::new(pods.clone(), host, Some(Enricher::new(client, &node)));
    let pods_socket = pods_service::socket(&args.pods_socket, server).await?;
    let pods_api = pods_service::api(args.pods_api_socket, move || pods.clone()).await;
    let pods_api = pods_api.context("--pods-api-socket")?;
    let announce = async {
        status.ready().await;
        info!("ready");
        // The first lists are the most that it ever holds at once.
        heap::trim();
        crate::start_up_code::release();
        std::future::pending().await
    };
    let outcome = tokio::select! {
        // First, so that a port in use is found before any hook runs.
        biased;
        error = health::serve(args.listen, &status) => Err(error),
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        error = observer.run() => Err(error.into()),
        never = pods_socket => match never {},
        never = pods_api => match never {},
        never = announce => never,
        never = systemd::report(async || health::describe(&node, &status)) => match never {},
    };
    systemd::stopping().await;
    outcome
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    podwright_core::duration::parse(text).ok_or("write a duration, such as 90s or 5m")
}
