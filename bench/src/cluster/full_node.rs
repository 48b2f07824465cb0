//! What a full node costs: to fill, to keep, to take over and to empty.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::time::sleep;

use super::{
    Floor, Lab, PATIENCE, agent::Agent, api, each, manifests, traffic::Traffic,
    whole_node::WholeNode,
};
use crate::{
    options::Row,
    process::Process,
    results::{Measure, Recorder},
};

pub(super) async fn plain(
    lab: &Lab<'_>,
    agent: &mut Agent<'_>,
    floor: Option<&Floor<'_>>,
    out: &mut Recorder<'_>,
) -> Result<()> {
    let (count, wants) = (lab.scale.pods, |row| lab.options.wants(row));
    for burst in 0..lab.options.bursts.get() {
        if let Some(floor) = floor.filter(|_| wants(Row::Burst)) {
            floor.burst(&mut out.floor()).await?;
        }
        out.announce("filling the node");
        let names = lab.names(count);
        let start = cost(lab, agent, lab.start_pods(&names, manifests::plain_pod)).await?;
        if burst == 0 && wants(Row::Idle) {
            out.announce("idle");
            idle(lab, agent.process(), out).await?;
        }
        if burst == 0 && wants(Row::Restart) {
            out.announce("restarting");
            for _ in 0..lab.scale.rounds {
                out.add(Measure::Restart, count, restart(lab, agent, &names).await?);
            }
            sleep(lab.scale.settle).await;
        }
        out.announce("emptying the node");
        let end = cost(lab, agent, lab.delete_pods(&names)).await?;
        if wants(Row::Burst) {
            let traffic = start.traffic + end.traffic;
            out.add(Measure::BurstStart, count, start.seconds);
            out.add(Measure::BurstDelete, count, end.seconds);
            out.add(Measure::BurstStartCpu, count, start.cpu.as_secs_f64());
            out.add(Measure::BurstDeleteCpu, count, end.cpu.as_secs_f64());
            out.add(Measure::PodRequests, count, traffic.requests / count as f64);
            out.add(Measure::PodTraffic, count, traffic.bytes / count as f64);
        }
    }
    Ok(())
}

pub(super) async fn busy(lab: &Lab<'_>, agent: &Agent<'_>, out: &mut Recorder<'_>) -> Result<()> {
    out.announce("ConfigMaps, Secrets and probes");
    let (count, process) = (lab.scale.pods, agent.process());
    let names = lab.names(count);
    each(&names, api::PARALLEL, async |name| {
        lab.api.create("configmaps", &manifests::config_map(name)).await?;
        lab.api.create("secrets", &manifests::secret(name)).await
    })
    .await?;
    out.add(Measure::LoadStart, count, lab.start_pods(&names, manifests::busy_pod).await?);
    sleep(lab.scale.settle).await;

    let (node, before, begun) = (WholeNode::of(lab, process)?, process.cpu()?, Instant::now());
    out.add(Measure::NodeLoadCpu, count, node.cores_over(lab.scale.load).await?);
    out.add(Measure::LoadCpu, count, (process.cpu()? - before).div_duration_f64(begun.elapsed()));
    out.add(Measure::LoadRss, count, process.rss()?);
    lab.delete_pods(&names).await.map(drop)
}

pub(super) struct Cost {
    seconds: f64,
    pub(super) cpu: Duration,
    traffic: Traffic,
}

/// CPU and traffic include the work that an agent leaves for after the burst.
pub(super) async fn cost(
    lab: &Lab<'_>,
    agent: &Agent<'_>,
    burst: impl Future<Output = Result<f64>>,
) -> Result<Cost> {
    let (traffic, cpu) = (Traffic::once_quiet(lab).await?, agent.process().cpu()?);
    let seconds = burst.await?;
    lab.quiet().await?;
    let traffic = Traffic::once_quiet(lab).await? - traffic;
    Ok(Cost { seconds, cpu: agent.process().cpu()? - cpu, traffic })
}

async fn idle(lab: &Lab<'_>, agent: Process, out: &mut Recorder<'_>) -> Result<()> {
    sleep(lab.scale.settle).await;
    let node = WholeNode::of(lab, agent)?;
    let (traffic, written) = (Traffic::so_far(&lab.api).await?, agent.bytes_written()?);
    let (before, begun) = (agent.cpu()?, Instant::now());
    let all = node.cores_over(lab.scale.idle).await?;

    let (count, window) = (lab.scale.pods, begun.elapsed());
    let own = (agent.cpu()? - before).div_duration_f64(window);
    out.add(Measure::IdleCpu, count, own);
    out.add(Measure::IdleRuntimeCpu, count, (all - own).max(0.0));
    out.add(Measure::NodeIdleCpu, count, all);
    out.add(Measure::NodeFullPss, count, node.pss()?);
    out.add(Measure::IdleWrites, count, agent.bytes_written()? - written);
    out.add(Measure::FullRss, count, agent.rss()?);
    out.add(Measure::FullAnonymous, count, agent.anonymous_rss()?);
    out.add(Measure::PeakRss, count, agent.peak_rss()?);
    let traffic = Traffic::so_far(&lab.api).await? - traffic;
    out.add(Measure::IdleRequests, count, traffic.requests / window.as_secs_f64());
    out.add(Measure::IdleTraffic, count, traffic.bytes / window.as_secs_f64());
    Ok(())
}

/// A good adoption changes nothing that can be seen. So while the agent is down its pods are marked
/// not Ready, as the node controller does in a long outage, and it has to put each one right.
async fn restart(lab: &Lab<'_>, agent: &mut Agent<'_>, names: &[String]) -> Result<f64> {
    let containers = || names.iter().map(|name| lab.pods.container_id(name)).collect::<Vec<_>>();
    let before = containers();
    agent.kill();
    let patch = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    each(names, api::PARALLEL, async |name| {
        lab.api.patch(&(api::path("pods", name) + "/status"), &patch).await?;
        lab.pods.wait(name, "marked", PATIENCE, |pod| pod.ready_at.is_none().then_some(())).await
    })
    .await?;

    let begun = Instant::now();
    agent.start_again()?;
    let seconds = lab.pods.last(names, begun, "adopted", |pod| pod.ready_at).await?;
    ensure!(containers() == before, "the agent replaced containers instead of adopting them");
    Ok(seconds)
}
