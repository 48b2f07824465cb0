//! `podwright run`: the node agent.

pub(crate) mod check;
mod devices;
mod dra;
mod first_list;
mod folders;
mod healthz;
mod housekeeping;
mod kernel;
mod local;
mod lock_file;
mod metrics;
pub(crate) mod oci;
mod offline;
mod pods_service;
mod process;
pub(crate) mod serve;
mod shutdown;
mod standalone;
mod takeover;
mod watchdog;

use std::{sync::Arc, time::Duration};

use anyhow::{Error, Result, anyhow, bail};
use node_sync::{ApiCluster, NodeSync, credentials::Credentials, follow_host_ips};
use pod_manager::{Cluster, LocalCluster, csi::Csi, runtime::Runtime};
use pod_source::{PodFilter, PodSource, Source};
use podwright_config::{Flags, Problems, RuntimeKind, Settings};
use podwright_core::text::printable;
use podwright_host::{limits, node_ip};
use podwright_plugins::Registry;
use runtime_cri::CriRuntime;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
};
use tracing::{error, info, warn};

use self::{serve::NodeApi, watchdog::Watchdog};
use crate::{logging, systemd};

/// Reports are taken as fast as they come, so this only has to absorb a burst.
const QUEUED_REPORTS: usize = 64;
/// How long the last reports may delay the exit.
const DRAIN_TIME: Duration = Duration::from_secs(2);

/// Runs the node until SIGTERM or SIGINT, which leave its pods running.
pub(crate) async fn run(flags: Flags) -> Result<()> {
    let mut settings = Settings::load(&flags).map_err(log_problems)?;
    logging::configure(&settings.service);
    // HTTPS probes need the provider even when there is no API to call or to serve.
    serve::crypto_provider();
    let mut lock_file = lock_file::Held::acquire(settings.lock_file.take()).await?;
    let name = settings.pods.node_name.clone();
    let credentials = Credentials::load(&settings.credentials, &name, settings.server.enabled)?;
    let client = credentials.client();
    if client.is_none() && !settings.has_static_pods() {
        bail!(
            "--kubeconfig is missing; name the file with the node's credentials, such as \
             /etc/kubernetes/kubelet.conf, or run without a cluster with --pod-manifest-path"
        );
    }
    // Only an API server calls it, and only an API server could say who may.
    settings.server.enabled &= client.is_some();
    let root_dir = settings.pods.root_dir.clone();
    let _lock = crate::root_dir::lock(&root_dir)?;
    // Only a CRI runtime can have a kubelet's pods.
    let is_cri = flags.runtime == RuntimeKind::Cri;
    if is_cri {
        takeover::begin(&settings, client.as_ref()).await?;
    } else if flags.owns_machine() {
        takeover::require_no_kubelet(&root_dir)?;
    }
    crate::records::require_only(&root_dir, flags.runtime)?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;

    info!("podwright {} starts as the node {name}", env!("CARGO_PKG_VERSION"));
    for warning in &settings.warnings {
        warn!("{warning}");
    }
    let own_ips = node_ip::Detector::new(settings.node_ip.clone(), name.clone()).start().await;
    settings.pods.node_ips = own_ips.clone();
    settings.sync.node_ips =
        Some(if settings.publishes_ips { own_ips.clone() } else { watch::channel(Vec::new()).1 });
    let runtime: Arc<dyn Runtime> = match flags.runtime {
        RuntimeKind::Cri => Arc::new(CriRuntime::new(settings.runtime.clone())),
        RuntimeKind::Oci => Arc::new(oci::runtime(&flags, &mut settings)?),
        RuntimeKind::Process => Arc::new(process::runtime(&mut settings)?),
    };
    let owns_machine = flags.owns_machine();
    if owns_machine {
        folders::create(&settings.pods, runtime.clone());
    }
    let api = NodeApi::bind(&settings)?;
    let devices =
        if owns_machine { devices::open(&root_dir, &settings.pods.capacity).await } else { None };
    limits::raise_open_files(settings.max_open_files);
    limits::set_oom_score_adj(settings.oom_score_adj);
    tokio::spawn(kernel::set_up(settings.kernel, runtime.clone()));

    let mut source = PodSource::builder().keep_decoded();
    if let Some(client) = &client {
        source = source.api(client.clone(), PodFilter::node(&name)).keep_mirrors();
    }
    if let Some(manifests) = settings.manifests {
        source = source.files(manifests);
        if is_cri {
            source = source.adopt(takeover::static_pods(runtime.clone(), Source::File));
        }
    }
    if let Some(mut url) = settings.manifest_url {
        if is_cri {
            url = url.adopt(takeover::static_pods(runtime.clone(), Source::Http));
        }
        source = source.url(url);
    }
    let source = source.build()?;
    let (updates, sources) = (source.subscribe().into_receiver(), source.sources().to_vec());

    let (reports, reported) = mpsc::channel(QUEUED_REPORTS);
    let mut taint_check = None;
    let mut plugins = Registry::new(&root_dir);
    let (cluster, mut sync): (Arc<dyn Cluster>, _) = match &client {
        Some(client) => {
            let cluster = Arc::new(ApiCluster::new(client.clone(), name.clone()));
            if flags.runtime == RuntimeKind::Process {
                taint_check = Some(process::require_taint(cluster.node()).await?);
            }
            if settings.sync.external_cloud {
                settings.pods.node_ips = follow_host_ips(cluster.node(), own_ips).await;
            }
            let csi =
                Csi::new(&name, &root_dir, settings.selinux_mount.if_enabled(), cluster.clone());
            plugins = csi.register(plugins);
            (settings.pods.csi, settings.sync.csi) = (Some(csi.clone()), Some(csi));
            let sync =
                NodeSync::new(client.clone(), settings.sync, cluster.node(), runtime.clone())
                    .with_mirrors(source.subscribe().into_receiver(), &sources);
            (cluster, tokio::spawn(sync.run(reported)))
        }
        None => {
            info!("there is no --kubeconfig, so the node is standalone");
            let cluster = Arc::new(LocalCluster::new(settings.sync.node));
            (cluster, tokio::spawn(standalone::log_events(reported)))
        }
    };
    let client_metrics = credentials.metrics();
    let renewals = tokio::spawn(credentials.rotate(cluster.node()));
    let (manager, updates) =
        offline::manager(&flags, &settings.pods, runtime.clone(), cluster, updates)?;
    let (manager, plugins, devices) = devices::wire(devices, manager, plugins);
    let pod_resources = devices::pod_resources(owns_machine.then_some(&root_dir), &manager);
    let dra_client = client.clone().filter(|_| owns_machine);
    let (manager, plugins) = dra::wire(manager, plugins, dra_client, &name, &root_dir);
    let (housekeeper, stats) = housekeeping::new(
        settings.housekeeping,
        settings.volume_stats_period,
        settings.pods,
        &runtime,
        manager.pods(),
    );
    let stats = metrics::add(stats, client_metrics, source.handle());
    let manager = manager.with_housekeeper(housekeeper.clone());
    let housekeeping = housekeeping::run(housekeeper, source.handle(), reports.clone());
    let enricher = client.clone().map(|client| pod_source::Enricher::new(client, &name));
    let api = api.serve(client, manager.pods(), runtime.clone(), stats, manager.heartbeat())?;
    let local = local::serve(&root_dir, manager.pods(), runtime.clone(), source.handle())?;
    let pods_api = settings.serves_pods_api.then_some(&*root_dir);
    let pods_service =
        pods_service::serve(manager.pods(), &flags.pods_socket, pods_api, enricher).await?;
    let watchdog = Watchdog {
        node: name,
        manager: manager.heartbeat(),
        pods: manager.pods(),
        reports: reports.downgrade(),
        source: source.handle(),
        runtime: runtime.clone(),
    };
    let shutdown = shutdown::guard(settings.shutdown_periods, manager.shutdown());
    let source = tokio::spawn(source.run());
    let mut is_interrupted = false;
    // None of the parts ends unless it panics. Then the service manager starts a whole new agent.
    tokio::select! {
        _ = interrupt.recv() => is_interrupted = true,
        _ = terminate.recv() => {}
        () = lock_file.contended() => {}
        () = manager.run(updates, &sources, reports) => bail!("the pod manager has stopped"),
        Some(error) = async { Some(taint_check?.await) } => return Err(error),
        never = api => match never {},
        never = plugins.run() => match never {},
        never = devices => match never {},
        never = pod_resources => match never {},
        never = housekeeping => match never {},
        never = healthz::serve(settings.service.healthz) => match never {},
        never = local => match never {},
        never = pods_service => match never {},
        never = shutdown => match never {},
        never = systemd::report(async || watchdog.check().await) => match never {},
        _ = renewals => bail!("the renewal of certificates has stopped"),
        _ = source => bail!("the watch of this node's pods has stopped"),
        _ = &mut sync => bail!("the writer to the API server has stopped"),
    }
    systemd::stopping().await;
    info!("stopping; the pods keep running");
    let _late = tokio::time::timeout(DRAIN_TIME, sync).await;
    if is_interrupted && !is_cri {
        crate::stop::say_how_to_stop(&*runtime, &flags, &root_dir).await;
    }
    Ok(())
}

fn log_problems(Problems(problems): Problems) -> Error {
    if let [only] = &problems[..] {
        return anyhow!("{only}");
    }
    problems.iter().for_each(|problem| error!("{}", printable(problem)));
    anyhow!("{} settings are wrong; the lines above name them", problems.len())
}
