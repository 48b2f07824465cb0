//! Puts the housekeeper and the node's figures together.

use std::{convert::Infallible, future, sync::Arc, time::Duration};

use node_api::{Kind, Stats};
use pod_manager::{Config, Housekeeper, Housekeeping, Pods, Report, runtime::Runtime};
use podwright_config::KUBELET_VERSION;
use tokio::sync::mpsc;

pub(super) fn new(
    settings: Housekeeping,
    volume_period: Duration,
    config: Config,
    runtime: &Arc<dyn Runtime>,
    pods: Pods,
) -> (Housekeeper, Stats) {
    let config = Arc::new(config);
    let housekeeper = Housekeeper::new(settings, config.clone(), runtime.clone(), pods.clone());
    let counts = housekeeper.clone();
    let stats =
        Stats::new(config, runtime.clone(), pods, volume_period).with_metrics(move |page| {
            page.family(
                "kubelet_image_garbage_collected_total",
                Kind::Counter,
                "Unused images removed",
            );
            for (reason, count) in counts.removed_images() {
                page.sample(&[("reason", reason)], count as f64);
            }
            let mut numbers = KUBELET_VERSION.trim_start_matches('v').split('.');
            let [major, minor] = [(); 2].map(|()| numbers.next().unwrap_or_default());
            page.family("kubernetes_build_info", Kind::Gauge, "The agent's version, as labels")
                .sample(
                    &[("git_version", KUBELET_VERSION), ("major", major), ("minor", minor)],
                    1.0,
                );
        });
    (housekeeper, stats)
}

pub(super) async fn run(
    housekeeper: Housekeeper,
    source: pod_source::Handle,
    reports: mpsc::Sender<Report>,
) -> Infallible {
    let synced = async {
        if source.synced().await.is_err() {
            future::pending().await
        }
        // The start is over, so what only it needed is garbage too.
        crate::heap::trim();
        crate::start_up_code::release();
    };
    housekeeper.run(synced, reports).await
}
