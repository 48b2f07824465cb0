//! What one event or scrape costs pod-manager, with few pods and with many.

mod pinning;
mod scrape;
mod simulated;

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use node_api::{ReadOnlyServer, Stats};
use pod_manager::{Allocatable, Config, PodManager, Report};
use pod_source::{Op, PodUpdate, Source};
use simulated::{EmptyCluster, InstantRuntime};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

use crate::{
    cluster::manifests,
    options::Scale,
    process::Process,
    results::{Measure, POD_MANAGER, Recorder, Results},
};

/// Lets the manager finish what follows the report that an event ends with.
const REST: Duration = Duration::from_millis(3);

pub(crate) async fn measure(scale: &Scale, results: &mut Results) {
    let mut out = results.column(POD_MANAGER);
    for pods in scale.manager_pods {
        out.announce(&format!("{pods} simulated pods"));
        let outcome = measure_with(pods, scale.single_events, &mut out).await;
        out.check("the manager alone", outcome);
    }
    let outcome = pinning::measure(scale.single_events, &mut out);
    out.check("choosing CPUs and devices", outcome);
}

async fn measure_with(pods: usize, events: usize, out: &mut Recorder<'_>) -> Result<()> {
    // In memory, so that the disk's moods stay out of it.
    let folder = tempfile::tempdir_in("/dev/shm")?;
    let mut allocatable = Allocatable::default();
    allocatable.pods = i64::from(i32::MAX);
    let mut config = Config::new("lab-node", allocatable);
    config.root_dir = folder.path().join("root");
    config.pod_logs_dir = folder.path().join("pods");
    config.container_logs_dir = folder.path().join("containers");
    (config.node_ips, config.resolv_conf) = (watch::channel(vec![[10, 0, 0, 1].into()]).1, None);

    let runtime = Arc::new(InstantRuntime::default());
    let ((updates, receiver), (sender, mut reports)) = (mpsc::channel(1), mpsc::channel(1024));
    let manager = PodManager::new(config.clone(), runtime.clone(), Arc::new(EmptyCluster::new()));
    let period = Duration::from_secs(60);
    let stats = Stats::new(Arc::new(config), runtime.clone(), manager.pods(), period);
    let server = ReadOnlyServer::new(manager.pods(), Arc::new(stats), manager.heartbeat());
    let manager = tokio::spawn(manager.run(receiver, &[Source::Api], sender));
    let send = async |op, pods: &[Arc<Pod>]| {
        let update = PodUpdate::new(op, Source::Api, pods.iter().cloned());
        updates.send(update).await.ok().context("the manager stopped")
    };

    let all = (0..pods + events).map(pod).collect::<Result<Vec<_>>>()?;
    let (resident, visitors) = all.split_at(pods);
    send(Op::Add, resident).await?;
    running(&mut reports, resident, 0).await?;

    let cpu = || Process::this().own_cpu();
    for (resident, visitor) in resident.chunks(1).zip(visitors.chunks(1)) {
        let before = cpu()?;
        runtime.end_container(resident[0].metadata.uid.as_deref().unwrap_or_default());
        running(&mut reports, resident, 1).await?;
        let between = cpu()?;
        send(Op::Add, visitor).await?;
        running(&mut reports, visitor, 0).await?;
        out.add(Measure::ManagerAdd, pods, (cpu()? - between).as_secs_f64());
        out.add(Measure::ManagerExit, pods, (between - before).as_secs_f64());

        send(Op::Remove, visitor).await?;
        until(&mut reports, |report| matches!(report, Report::Removed(_))).await?;
        sleep(REST * 3).await;
    }
    scrape::measure(server, &runtime, resident, events.div_ceil(10), out).await?;
    drop(updates);
    Ok(manager.await?)
}

fn pod(number: usize) -> Result<Arc<Pod>> {
    let name = format!("simulated-{number}");
    let mut pod = manifests::plain_pod(&name);
    pod["metadata"]["uid"] = name.into();
    pod["spec"]["restartPolicy"] = "Always".into();
    pod["spec"]["dnsPolicy"] = "Default".into();
    pod["spec"]["containers"][0]["imagePullPolicy"] = "IfNotPresent".into();
    Ok(Arc::new(serde_json::from_value(pod)?))
}

/// Waits until each pod's container is ready, after so many restarts.
async fn running(
    reports: &mut mpsc::Receiver<Report>,
    pods: &[Arc<Pod>],
    restarts: i32,
) -> Result<()> {
    let mut awaited: HashSet<_> = pods.iter().map(|pod| &pod.metadata.uid).collect();
    until(reports, |report| {
        if let Report::Status { pod, status, .. } = report
            && status
                .container_statuses
                .iter()
                .flatten()
                .any(|it| it.ready && it.restart_count == restarts)
        {
            awaited.remove(&pod.metadata.uid);
        }
        awaited.is_empty()
    })
    .await
}

async fn until(
    reports: &mut mpsc::Receiver<Report>,
    mut is_last: impl FnMut(&Report) -> bool,
) -> Result<()> {
    loop {
        let report = timeout(Duration::from_secs(30), reports.recv()).await;
        if is_last(&report.context("the manager fell silent")?.context("the manager stopped")?) {
            sleep(REST).await;
            return Ok(());
        }
    }
}
