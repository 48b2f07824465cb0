//! The rows that need a cluster. The columns take turns at being its one node.

mod agent;
mod api;
mod cri;
mod csi;
mod devices;
mod dra;
mod floor;
mod full_node;
mod latency;
pub(crate) mod manifests;
mod object;
mod pace;
mod pods;
mod resize;
pub(crate) mod scrape;
mod traffic;
mod volume_status;

use std::{
    cell::Cell,
    env,
    time::{Duration, Instant},
};

use agent::Agent;
use anyhow::{Context, Result};
use api::Api;
use cri::Cri;
use floor::Floor;
use futures_util::{StreamExt, TryStreamExt, stream};
use pods::Pods;
use tokio::time::sleep;

use crate::{
    options::{AgentCommand, Column, Options, Row, Scale},
    process::Process,
    results::{FLOOR, KUBELET, Measure, PODWRIGHT, Recorder, Results},
};

const NODE_NAME: &str = "lab-node";
const NODE_IP: &str = "10.200.0.1";

/// How long any one thing may take. The kubelet needs up to 90 s for a ConfigMap.
const PATIENCE: Duration = Duration::from_secs(300);

struct Lab<'a> {
    folder: String,
    options: &'a Options,
    scale: &'a Scale,
    api: Api,
    pods: Pods,
    cri: Cri,
    containerd: Process,
    names_given: Cell<usize>,
}

pub(crate) async fn measure(options: &Options, scale: &Scale, results: &mut Results) -> Result<()> {
    let folder = env::var("LAB").context("this runs inside a lab: use scripts/bench")?;
    let api = Api::connect(&folder).await?;
    traffic::start_counting(&folder)?;
    let lab = Lab {
        pods: Pods::watch(&api).await?,
        cri: Cri::connect().await?,
        containerd: Process::from_pid_file(&format!("{folder}/run/containerd.pid"))?,
        names_given: Cell::new(0),
        folder,
        options,
        scale,
        api,
    };
    results.setup.push(format!(
        "Kubernetes {}, {}",
        lab.api.version().await?,
        lab.cri.version().await?
    ));
    if options.wants(Row::Idle) || options.wants(Row::CsiLoad) {
        results.setup.push(format!("An idle window of {} s", scale.idle.as_secs()));
    }

    let floor = Floor::prepare(&lab).await.context("cannot run a first pod")?;
    if options.shows(Column::Floor) && !options.shows(Column::Podwright) {
        let mut out = results.column(FLOOR);
        let outcome = floor.measure_alone(&mut out).await;
        out.check("CRI calls", outcome);
    }
    for command in commands(options) {
        lab.reset().await.context("cannot clear the node for the next agent")?;
        let mut out = results.column(&command.name);
        // A machine's speed drifts by more than these two differ, so their samples alternate.
        let beside = (command.name == PODWRIGHT && options.shows(Column::Floor)).then_some(&floor);
        let outcome = lab.measure_agent(&command, beside, &mut out).await;
        out.check("the agent", outcome);
    }
    Ok(())
}

fn commands(options: &Options) -> Vec<AgentCommand> {
    let flags = r#"--config "$KUBELET_CONFIG" --kubeconfig "$KUBECONFIG" --hostname-override "$NODE_NAME" --node-ip "$NODE_IP""#;
    let built_in = [
        (Column::Podwright, PODWRIGHT, r#""$PODWRIGHT" run"#),
        (Column::Kubelet, KUBELET, "kubelet"),
    ];
    let shown = built_in.into_iter().filter(|(column, ..)| options.shows(*column));
    shown
        .map(|(_, name, program)| AgentCommand {
            name: name.into(),
            shell: format!("{program} {flags}"),
        })
        .chain(options.agent.iter().cloned())
        .collect()
}

impl Lab<'_> {
    async fn measure_agent(
        &self,
        command: &AgentCommand,
        floor: Option<&Floor<'_>>,
        out: &mut Recorder<'_>,
    ) -> Result<()> {
        let wants = |row| self.options.wants(row);
        out.announce("starting");
        let mut agent = Agent::start(self, command).await?;
        sleep(self.scale.settle).await;
        if wants(Row::Idle) {
            let outcome = self.empty_node(agent.process(), out).await;
            self.conclude("an empty node", outcome, &mut agent, out).await?;
        }

        let outcome = latency::measure(self, floor, out).await;
        self.conclude("latencies", outcome, &mut agent, out).await?;
        if wants(Row::Burst) || wants(Row::Idle) || wants(Row::Restart) {
            let outcome = full_node::plain(self, &mut agent, floor, out).await;
            self.conclude("a full node", outcome, &mut agent, out).await?;
        }
        if wants(Row::Load) {
            let outcome = full_node::busy(self, &agent, out).await;
            self.conclude("busy pods", outcome, &mut agent, out).await?;
        }
        if wants(Row::Scrape) {
            let outcome = scrape::measure(self, agent.process(), out).await;
            self.conclude("scrapes", outcome, &mut agent, out).await?;
        }
        if wants(Row::Device) {
            let outcome = devices::measure(self, out).await;
            self.conclude("devices", outcome, &mut agent, out).await?;
        }
        if wants(Row::Dra) {
            let outcome = dra::measure(self, out).await;
            self.conclude("ResourceClaims", outcome, &mut agent, out).await?;
        }
        // Last, so that the other rows are taken on a node that has never seen a driver.
        if wants(Row::Csi) || wants(Row::CsiLoad) {
            let outcome = csi::measure(self, &agent, out).await;
            self.conclude("CSI volumes", outcome, &mut agent, out).await?;
        }
        Ok(())
    }

    /// Running a first pod maps code that stays resident, so a new node alone would flatter.
    async fn empty_node(&self, agent: Process, out: &mut Recorder<'_>) -> Result<()> {
        sleep(self.scale.settle).await;
        out.add(Measure::EmptyRss, 0, agent.rss()?);
        out.add(Measure::EmptyAnonymous, 0, agent.anonymous_rss()?);
        let names = self.names(1);
        self.start_pods(&names, manifests::plain_pod).await?;
        self.delete_pods(&names).await?;
        sleep(self.scale.settle).await;
        out.add(Measure::UsedRss, 0, agent.rss()?);
        out.add(Measure::UsedAnonymous, 0, agent.anonymous_rss()?);
        Ok(())
    }

    /// Keeps the pods of a failed row out of the next one.
    async fn conclude(
        &self,
        row: &str,
        outcome: Result<()>,
        agent: &mut Agent<'_>,
        out: &mut Recorder<'_>,
    ) -> Result<()> {
        if !out.check(row, outcome) {
            agent.check_alive()?;
            self.api.force_delete_pods().await?;
        }
        self.quiet().await
    }

    /// Leaves nothing of one column for the next to clean up, or to be taken for its Node.
    async fn reset(&self) -> Result<()> {
        self.api.force_delete_pods().await?;
        self.api.delete("/api/v1/nodes").await?;
        self.api.delete("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases").await?;
        each(&self.cri.sandboxes().await?, 8, |id| self.cri.on_id("RemovePodSandbox", id)).await?;
        self.quiet().await
    }

    /// Waits, for 10 s at most, until containerd has finished the work that trails a burst.
    async fn quiet(&self) -> Result<()> {
        const STEP: Duration = Duration::from_millis(500);
        for _ in 0..20 {
            let before = self.containerd.cpu()?;
            sleep(STEP).await;
            if self.containerd.cpu()? - before < STEP / 10 {
                break;
            }
        }
        Ok(())
    }

    /// Names that this run has not used before.
    fn names(&self, count: usize) -> Vec<String> {
        let first = self.names_given.replace(self.names_given.get() + count);
        (first..first + count).map(|number| format!("bench-{number}")).collect()
    }

    /// Seconds from the first request until all the pods are Ready.
    async fn start_pods(
        &self,
        names: &[String],
        manifest: fn(&str) -> serde_json::Value,
    ) -> Result<f64> {
        let bodies: Vec<_> = names.iter().map(|name| manifest(name).to_string()).collect();
        let begun = Instant::now();
        each(&bodies, api::PARALLEL, |body| self.api.create("pods", body)).await?;
        self.pods.last(names, begun, "Ready", |pod| pod.ready_at).await
    }

    /// Seconds from the first request until all the pods are gone.
    async fn delete_pods(&self, names: &[String]) -> Result<f64> {
        let paths: Vec<_> = names.iter().map(|name| api::path("pods", name)).collect();
        let begun = Instant::now();
        each(&paths, api::PARALLEL, |path| self.api.delete(path)).await?;
        self.pods.last(names, begun, "gone", |pod| pod.gone_at).await
    }
}

/// Does `work` for all items, `parallel` at a time. The results are in no order.
async fn each<'a, T, R, F: Future<Output = Result<R>>>(
    items: &'a [T],
    parallel: usize,
    work: impl FnMut(&'a T) -> F,
) -> Result<Vec<R>> {
    stream::iter(items).map(work).buffer_unordered(parallel).try_collect().await
}
