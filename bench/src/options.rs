//! What to measure, and how much of it.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum};

/// What reads the replayed stream in a process of this program.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Consumer {
    PodSource,
    Compact,
    Watcher,
}

/// Measures the kubelet, podwright and the floor side by side. See docs/reference/performance.md.
#[derive(Parser)]
pub(crate) struct Options {
    /// The podwright binary to measure
    #[arg(long, value_name = "BINARY", required_unless_present_any = ["from", "consume"])]
    pub(crate) podwright: Option<PathBuf>,
    /// One more column: an agent that this shell command starts
    #[arg(long, value_name = "NAME=COMMAND", value_parser = further_agent)]
    pub(crate) agent: Vec<AgentCommand>,
    /// Only these of the usual columns
    #[arg(long, value_delimiter = ',')]
    columns: Vec<Column>,
    /// Only these rows
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Row>,
    /// A short run with few pods and no kubelet, to test the benchmark itself
    #[arg(long)]
    pub(crate) smoke: bool,
    /// How many pods fill the node [default: 110]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=240))]
    pods: Option<u8>,
    /// Exactly this many samples of each latency [default: 10 to 30, as time allows]
    #[arg(long, value_name = "N")]
    samples: Option<NonZeroUsize>,
    /// How often to fill and empty the node
    #[arg(long, value_name = "N", default_value = "1")]
    pub(crate) bursts: NonZeroUsize,
    /// The length of the idle window [default: 61]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    idle: Option<u32>,
    /// How many pods the floor starts or stops at once [default: 4 a core]
    #[arg(long, value_name = "N")]
    pub(crate) floor_parallel: Option<NonZeroUsize>,
    /// Where results.json, results.md and chart.svg go
    #[arg(long, value_name = "FOLDER", default_value = "target/bench")]
    pub(crate) out: PathBuf,
    /// Measure nothing: make the table and the chart from an earlier results.json
    #[arg(long, value_name = "FILE")]
    pub(crate) from: Option<PathBuf>,
    /// Only check the arguments.
    #[arg(long, hide = true)]
    pub(crate) check: bool,
    /// Be one consumer of the source comparison.
    #[arg(long, hide = true, requires = "server")]
    pub(crate) consume: Option<Consumer>,
    #[arg(long, hide = true)]
    pub(crate) server: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Column {
    Kubelet,
    Podwright,
    BuiltIn,
    Floor,
    FloorCrun,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Row {
    /// Create to Ready, and delete to gone, one pod at a time
    Latency,
    /// A killed container to not Ready
    Kill,
    /// An edited ConfigMap to the file in its pod
    ConfigMap,
    /// A resize to the new limit in the cgroup, and in the status
    Resize,
    /// Filling and emptying the node: time, CPU and API traffic
    Burst,
    /// RSS, CPU, disk writes and API traffic at rest
    Idle,
    /// The agent's restart to full adoption
    Restart,
    /// A full node with ConfigMaps, Secrets and probes
    Load,
    /// The whole node's CPU for one exec probe
    Probe,
    /// Pulling and unpacking two images, by containerd and by the built-in runtime
    Pull,
    /// A full node whose four pages of metrics are scraped
    Scrape,
    /// A device plugin: create to Ready, and unhealthy to shown on the Node
    Device,
    /// Create to Ready, for a pod with a ResourceClaim
    Dra,
    /// A pod with a CSI claim: create to Ready, attach to Ready, and delete to not in use
    Csi,
    /// The CPU that pods with a CSI claim each take, starting and at rest
    CsiLoad,
    /// pod-source against a kube watcher and kubectl
    Source,
    /// pod-manager on a simulated runtime
    Manager,
}

#[derive(Clone)]
pub(crate) struct AgentCommand {
    pub(crate) name: String,
    pub(crate) shell: String,
}

fn further_agent(text: &str) -> Result<AgentCommand, &'static str> {
    let (name, shell) = text.split_once('=').ok_or("write it as NAME=COMMAND")?;
    if name.is_empty() || !name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it)) {
        return Err("the name may hold only letters, digits and -_.");
    }
    if Column::from_str(name, true).is_ok() {
        return Err("one of the usual columns has that name");
    }
    Ok(AgentCommand { name: name.into(), shell: shell.into() })
}

/// The sizes and durations of a run.
pub(crate) struct Scale {
    pub(crate) pods: usize,
    pub(crate) claims: usize,
    /// Past the least number of samples, a latency row ends when it has taken `row_time`.
    pub(crate) least_samples: usize,
    pub(crate) most_samples: usize,
    pub(crate) row_time: Duration,
    /// How often a restart, a pull, a first list or a flood of events is measured.
    pub(crate) rounds: usize,
    /// The rest before a reading of memory, or before a window opens.
    pub(crate) settle: Duration,
    /// Longer than the period of either agent's relist or sync.
    pub(crate) idle: Duration,
    pub(crate) load: Duration,
    pub(crate) probing: Duration,
    /// The bytes in each layer of the large image, and the files of the other.
    pub(crate) layer_size: usize,
    pub(crate) small_files: usize,
    pub(crate) scrape_interval: Duration,
    pub(crate) source_pods: &'static [usize],
    pub(crate) flood_events: usize,
    pub(crate) manager_pods: [usize; 2],
    /// Events sent one at a time, to a source or to the manager.
    pub(crate) single_events: usize,
}

const FULL: Scale = Scale {
    pods: 110,
    claims: 50,
    least_samples: 10,
    most_samples: 30,
    row_time: Duration::from_secs(20),
    rounds: 3,
    settle: Duration::from_secs(5),
    idle: Duration::from_secs(61),
    load: Duration::from_secs(15),
    probing: Duration::from_secs(10),
    layer_size: 50_000_000,
    small_files: 50_000,
    scrape_interval: Duration::from_secs(15),
    source_pods: &[110, 1_100, 11_000],
    flood_events: 2_000,
    manager_pods: [110, 1_100],
    single_events: 100,
};

const SMOKE: Scale = Scale {
    pods: 3,
    claims: 3,
    least_samples: 2,
    most_samples: 2,
    row_time: Duration::ZERO,
    rounds: 1,
    settle: Duration::from_millis(200),
    idle: Duration::from_secs(1),
    load: Duration::from_secs(1),
    probing: Duration::from_millis(200),
    layer_size: 100_000,
    small_files: 100,
    scrape_interval: Duration::from_millis(200),
    // More than one page of a list.
    source_pods: &[10, 510],
    // More than a subscriber's channel holds.
    flood_events: 200,
    manager_pods: [5, 20],
    single_events: 5,
};

impl Options {
    pub(crate) fn rows(&self) -> impl Iterator<Item = Row> {
        Row::value_variants().iter().copied().filter(|&row| self.wants(row))
    }

    pub(crate) fn wants(&self, row: Row) -> bool {
        self.rows.is_empty() || self.rows.contains(&row)
    }

    pub(crate) fn shows(&self, column: Column) -> bool {
        if self.columns.is_empty() {
            // The kubelet alone would take a minute to pass on one ConfigMap.
            return !(self.smoke && column == Column::Kubelet);
        }
        self.columns.contains(&column)
    }

    pub(crate) fn scale(&self) -> Scale {
        let usual = if self.smoke { SMOKE } else { FULL };
        Scale {
            pods: self.pods.map_or(usual.pods, usize::from),
            claims: self.pods.map_or(usual.claims, |pods| usual.claims.min(pods.into())),
            least_samples: self.samples.map_or(usual.least_samples, usize::from),
            most_samples: self.samples.map_or(usual.most_samples, usize::from),
            idle: self.idle.map_or(usual.idle, |seconds| Duration::from_secs(seconds.into())),
            ..usual
        }
    }
}
