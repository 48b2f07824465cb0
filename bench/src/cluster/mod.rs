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
mod pull;
mod resize;
pub(crate) mod scrape;
mod traffic;
mod volume_status;
mod whole_node;

use std::{
    cell::Cell,
    env,
    process::Command,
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
use whole_node::WholeNode;

use crate::{
    options::{AgentCommand, Column, Options, Row, Scale},
    process::{Process, output},
    results::{BUILT_IN, FLOOR, FLOOR_CRUN, KUBELET, Measure, PODWRIGHT, Recorder, Results},
};

const NODE_NAME: &str = "lab-node";
const NODE_IP: &str = "10.200.0.1";

/// How long any one thing may take. The kubelet needs up to 90 s for a ConfigMap.
const PATIENCE: Duration = Duration::from_secs(300);

/// Those that the runtime bears on.
const BUILT_IN_ROWS: [Row; 8] = [
    Row::Latency,
    Row::Kill,
    Row::Burst,
    Row::Idle,
    Row::Restart,
    Row::Load,
    Row::Probe,
    Row::Pull,
];

struct Lab<'a> {
    folder: String,
    options: &'a Options,
    scale: &'a Scale,
    api: Api,
    pods: Pods,
    cri: Cri,
    /// Whether the turn has come to the columns that use crun.
    is_built_in: Cell<bool>,
    names_given: Cell<usize>,
}

pub(crate) async fn measure(options: &Options, scale: &Scale, results: &mut Results) -> Result<()> {
    let folder = env::var("LAB").context("this runs inside a lab: use scripts/bench")?;
    let api = Api::connect(&folder).await?;
    traffic::start_counting(&folder)?;
    let lab = Lab {
        pods: Pods::watch(&api).await?,
        cri: Cri::connect().await?,
        is_built_in: Cell::new(false),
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

    let floor = Floor::prepare(&lab, "").await.context("cannot run a first pod")?;
    let mut agents = Vec::new();
    agents
        .extend(options.shows(Column::Podwright).then(|| usual(PODWRIGHT, r#""$PODWRIGHT" run"#)));
    agents.extend(options.shows(Column::Kubelet).then(|| usual(KUBELET, "kubelet")));
    agents.extend(options.agent.iter().cloned());
    lab.take_turns(&agents, options.shows(Column::Floor).then_some(&floor), results).await?;

    // Last, because what crun needs changes the cgroups that the whole lab sees.
    let [has_agent, has_floor] = [Column::BuiltIn, Column::FloorCrun].map(|it| options.shows(it));
    if (has_agent || has_floor) && BUILT_IN_ROWS.iter().any(|&row| options.wants(row)) {
        lab.reset().await?;
        lab.is_built_in.set(true);
        script(&["allow-crun"])?;
        let floor = Floor::prepare(&lab, "crun").await.context("cannot run a pod with crun")?;
        lab.built_in_images("pull", manifests::IMAGE)?;
        let program = r#""$PODWRIGHT" run --runtime oci --oci-runtime crun --root-dir "$LAB/built-in" --cni-conf-dir "$LAB/cni" --cni-bin-dir "$LAB_CNI_BIN""#;
        let agent = has_agent.then(|| usual(BUILT_IN, program));
        lab.take_turns(agent.as_slice(), has_floor.then_some(&floor), results).await?;
    }
    Ok(())
}

fn usual(name: &str, program: &str) -> AgentCommand {
    let flags = r#"--config "$KUBELET_CONFIG" --kubeconfig "$KUBECONFIG" --hostname-override "$NODE_NAME" --node-ip "$NODE_IP""#;
    AgentCommand { name: name.into(), shell: format!("{program} {flags}") }
}

fn script(arguments: &[&str]) -> Result<()> {
    output(Command::new("scripts/lab").args(arguments)).map(drop)
}

impl Lab<'_> {
    fn wants(&self, row: Row) -> bool {
        self.options.wants(row) && (!self.is_built_in.get() || BUILT_IN_ROWS.contains(&row))
    }

    async fn take_turns(
        &self,
        agents: &[AgentCommand],
        floor: Option<&Floor<'_>>,
        results: &mut Results,
    ) -> Result<()> {
        let (ours, floors) =
            if self.is_built_in.get() { (BUILT_IN, FLOOR_CRUN) } else { (PODWRIGHT, FLOOR) };
        if let Some(floor) = floor.filter(|_| agents.iter().all(|it| it.name != ours)) {
            let mut out = results.column(floors);
            let outcome = floor.measure_alone(&mut out).await;
            out.check("CRI calls", outcome);
        }
        for command in agents {
            self.reset().await.context("cannot clear the node for the next agent")?;
            if self.wants(Row::Idle) && !self.is_built_in.get() {
                self.restart_containerd().await?;
            }
            let mut out = results.column(&command.name);
            // A machine's speed drifts by more than these two differ, so their samples alternate.
            let beside = floor.filter(|_| command.name == ours);
            let outcome = self.measure_agent(command, beside, &mut out).await;
            out.check("the agent", outcome);
        }
        Ok(())
    }

    async fn measure_agent(
        &self,
        command: &AgentCommand,
        floor: Option<&Floor<'_>>,
        out: &mut Recorder<'_>,
    ) -> Result<()> {
        let wants = |row| self.wants(row);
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
        if wants(Row::Probe) {
            let outcome = whole_node::probes(self, agent.process(), out).await;
            self.conclude("exec probes", outcome, &mut agent, out).await?;
        }
        if wants(Row::Pull) && self.is_built_in.get() {
            let outcome = pull::measure(self, out).await;
            self.conclude("pulls", outcome, &mut agent, out).await?;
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
        out.add(Measure::NodeEmptyPss, 0, WholeNode::of(self, agent)?.pss()?);
        out.add(Measure::EmptyRss, 0, agent.rss()?);
        out.add(Measure::EmptyAnonymous, 0, agent.anonymous_rss()?);
        let names = self.names(1);
        self.start_pods(&names, manifests::plain_pod).await?;
        self.delete_pods(&names).await?;
        sleep(self.scale.settle).await;
        out.add(Measure::UsedRss, 0, agent.rss()?);
        out.add(Measure::UsedAnonymous, 0, agent.anonymous_rss()?);
        // The pod's shim may end while it is being read.
        out.add(
            Measure::NodeUsedPss,
            0,
            eventually(async || WholeNode::of(self, agent)?.pss()).await?,
        );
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

    /// So that the heap which earlier pods have left it is not counted against the next agent.
    async fn restart_containerd(&self) -> Result<()> {
        script(&["stop", "containerd"])?;
        script(&["again", "containerd"])?;
        eventually(async || self.cri.sandboxes().await).await.map(drop)
    }

    /// Runs `podwright images` on the built-in column's store.
    fn built_in_images(&self, verb: &str, name: &str) -> Result<()> {
        let podwright =
            std::path::absolute(self.options.podwright.as_ref().context("no --podwright")?)?;
        let root = format!("{}/built-in", self.folder);
        output(Command::new(podwright).args(["images", verb, name, "--root-dir", &root])).map(drop)
    }

    /// Waits, for 10 s at most, until containerd has finished the work that trails a burst.
    async fn quiet(&self) -> Result<()> {
        let containerd = Process::from_pid_file(&format!("{}/run/containerd.pid", self.folder))?;
        let step = (self.scale.settle / 2).min(Duration::from_millis(500));
        for _ in 0..20 {
            let before = containerd.cpu()?;
            sleep(step).await;
            if containerd.cpu()? - before < step / 10 {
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
        manifest: impl Fn(&str) -> serde_json::Value,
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

/// Tries until it works, or until patience runs out.
async fn eventually<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let begun = Instant::now();
    loop {
        match attempt().await {
            Err(_) if begun.elapsed() < PATIENCE => sleep(Duration::from_millis(100)).await,
            outcome => return outcome,
        }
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
