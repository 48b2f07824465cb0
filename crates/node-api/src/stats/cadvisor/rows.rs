//! Reads the cgroups. It all blocks.

use std::{sync::Arc, time::Instant};

use k8s_openapi::{
    api::core::v1::{Pod, PodStatus},
    jiff::Timestamp,
};
use pod_manager::runtime::{Observed, RunState};
use podwright_core::pod::PodExt;
use podwright_host::{
    Cgroup,
    cgroup::{BlockIo, Figure, Figures},
    node_memory, node_swap,
};

use super::{
    limits::KeptLimits,
    processes::{Interface, Processes, interfaces},
};
use crate::stats::{exposition::labels, proc};

/// CRI does not tell a sandbox's image, and dashboards select the network by `image!=""`.
const SANDBOX_IMAGE: &str = "pause";

/// A running pod.
pub(super) struct Subject {
    pub(super) cgroup: Cgroup,
    pub(super) pod: Arc<Pod>,
    pub(super) status: Arc<PodStatus>,
    pub(super) observed: Arc<Observed>,
}

/// What one cgroup uses.
pub(super) struct Row {
    /// As they stand between the braces.
    pub(super) labels: Box<str>,
    pub(super) figures: Figures,
    pub(super) started_at: Option<Timestamp>,
    /// For CPU, memory and I/O: the microseconds in which some tasks waited, and in which all did.
    pub(super) stalls: [Option<[u64; 2]>; 3],
    pub(super) block_io: Vec<BlockIo>,
    pub(super) processes: Option<Processes>,
    pub(super) network: Arc<[Interface]>,
}

/// The labels besides `id`.
#[derive(Clone, Copy, Default)]
struct Names<'a> {
    container: &'a str,
    image: &'a str,
    name: &'a str,
    namespace: &'a str,
    pod: &'a str,
}

impl Row {
    fn with(cgroup: &Cgroup, names: Names<'_>, figures: Figures) -> Self {
        let Names { container, image, name, namespace, pod } = names;
        let id = format!("/{}", cgroup.path().display());
        let labels = labels(&[
            ("container", container),
            ("id", &id),
            ("image", image),
            ("name", name),
            ("namespace", namespace),
            ("pod", pod),
        ]);
        let (started_at, stalls, block_io, processes, network) = Default::default();
        Self {
            labels: labels[1..].into(),
            figures,
            started_at,
            stalls,
            block_io,
            processes,
            network,
        }
    }

    /// `None` if the cgroup has gone.
    fn whole(cgroup: &Cgroup, names: Names<'_>, figures: Figures) -> Option<Self> {
        figures.get(Figure::CpuTime).or(figures.working_set())?;
        let stalls = cgroup.pressure().map(|it| it.map(|it| [it.some.total, it.full.total]));
        let block_io = cgroup.block_io();
        Some(Self { stalls, block_io, ..Self::with(cgroup, names, figures) })
    }

    fn of_system(cgroup: &Cgroup) -> Option<Self> {
        Self::whole(cgroup, Names::default(), cgroup.figures(|_| true))
    }
}

/// The root comes first.
pub(super) fn read(
    root: Cgroup,
    own: Option<Cgroup>,
    system: Vec<Cgroup>,
    pods: Vec<Subject>,
    limits: &mut KeptLimits,
) -> Vec<Row> {
    limits.forget_old(Instant::now());
    let mut rows = Vec::with_capacity(2 + system.len() + 3 * pods.len());
    let host_network = interfaces("self");
    rows.push(machine(&root, host_network.clone()));
    rows.extend(own.filter(|own| *own != root && !system.contains(own)).and_then(|own| {
        let row = Row::of_system(&own)?;
        Some(Row { processes: Some(Processes::of(&[std::process::id()])), ..row })
    }));
    rows.extend(system.iter().filter_map(Row::of_system));
    for subject in &pods {
        add_pod(&mut rows, subject, &host_network, limits);
    }
    rows
}

fn machine(root: &Cgroup, network: Arc<[Interface]>) -> Row {
    let empty = || Row::with(root, Names::default(), root.figures(|_| false));
    let mut row = Row::of_system(root).unwrap_or_else(empty);
    let (memory, swap) = (node_memory(), node_swap());
    let total = memory.and_then(|it| Some(it.available? + it.working_set));
    row.figures.set(Figure::MemoryLimit, total);
    row.figures.set(Figure::Swap, swap.map(|it| it.used));
    row.figures.set(Figure::SwapLimit, swap.and_then(|it| it.limit));
    Row { started_at: proc::boot_time(), network, ..row }
}

fn add_pod(
    rows: &mut Vec<Row>,
    subject: &Subject,
    host_network: &Arc<[Interface]>,
    limits: &mut KeptLimits,
) -> Option<()> {
    let Subject { cgroup, pod, status, observed } = subject;
    let sandbox = observed.ready_sandbox()?;
    let of_pod = Names { namespace: pod.namespace(), pod: pod.name(), ..Names::default() };
    let row = Row::whole(cgroup, of_pod, limits.figures(cgroup, status))?;
    rows.push(Row { started_at: Some(sandbox.created_at), ..row });

    let children = cgroup.children();
    let find = |id: &str| children.iter().find(|child| child.is_of_container(id));
    let is_crio = children.iter().any(|child| child.name().starts_with("crio-"));
    let name = |id: &str, container: &str, attempt: u32| match is_crio {
        true => {
            format!("k8s_{container}_{}_{}_{}_{attempt}", pod.name(), pod.namespace(), pod.uid())
        }
        false => id.to_owned(),
    };
    let mut first_processes = Vec::new();
    for run in observed.runs.iter().filter(|run| run.state == RunState::Running) {
        let Some(cgroup) = find(&run.id) else { continue };
        let name = &name(&run.id, &run.name, run.attempt);
        let names = Names { container: &run.name, image: &run.image, name, ..of_pod };
        let figures = limits.figures(&cgroup.with_limits(), status);
        let Some(row) = Row::whole(cgroup, names, figures) else { continue };
        let members = cgroup.nearest_members();
        first_processes.extend(members.first());
        rows.push(Row {
            started_at: run.started_at,
            processes: Some(Processes::of(&members)),
            ..row
        });
    }

    // CRI-O's sandbox usually has no process, and may have no cgroup.
    let own = find(&sandbox.id);
    let network = if pod.uses_host_network() {
        host_network.clone()
    } else {
        let process = own.and_then(|it| proc::in_own_network(&it.nearest_members()));
        let process = process.or_else(|| proc::in_own_network(&first_processes));
        process.map(|pid| interfaces(&pid)).unwrap_or_default()
    };
    // The rest of a sandbox's figures never move, and would be a third of the page.
    let is_wanted =
        |it| own.is_some() && matches!(it, Figure::CpuTime | Figure::MemoryUsage | Figure::Rss);
    let (cgroup, container) = (own.unwrap_or(cgroup), if is_crio { "POD" } else { "" });
    let name = &name(&sandbox.id, container, sandbox.attempt);
    let names = Names { container, image: SANDBOX_IMAGE, name, ..of_pod };
    let row = Row::with(cgroup, names, cgroup.figures(is_wanted));
    rows.push(Row { started_at: Some(sandbox.created_at), network, ..row });
    Some(())
}
