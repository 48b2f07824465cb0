//! The lines of the tables, and their targets.

use super::format::{
    Unit::{self, Bytes, Cores, Count, Seconds},
    number,
};
use crate::results::{
    BUILT_IN, COMPACT, FLOOR, FLOOR_CRUN, KUBELET,
    Measure::{self, *},
    POD_MANAGER, POD_SOURCE, PODWRIGHT, SOCKET, WATCH_COMPACT, WATCH_JSON, WATCHER,
};

pub(super) struct Section {
    pub(super) title: &'static str,
    /// The column that the targets are set for.
    pub(super) subject: &'static str,
    pub(super) lines: &'static [Line],
}

pub(super) struct Line {
    pub(super) measure: Measure,
    label: &'static str,
    pub(super) unit: Unit,
    pub(super) targets: &'static [Target],
    /// Samples are multiplied by this.
    factor: f64,
}

pub(super) enum Target {
    /// At most this multiple of a column.
    AtMost(f64, &'static str),
    Below(&'static str),
    AtLeast(f64, &'static str),
    Zero,
    /// So many seconds.
    Under(f64),
    /// No more than with the fewest pods, give or take noise.
    Flat,
}
use Target::*;

impl Line {
    pub(super) fn label(&self, pods: usize) -> String {
        self.label.replace("{n}", &number(pods as f64))
    }

    pub(super) fn show(&self, sample: f64) -> String {
        self.unit.show(sample * self.factor)
    }

    const fn times(self, factor: f64) -> Self {
        Self { factor, ..self }
    }
}

const fn line(
    measure: Measure,
    label: &'static str,
    unit: Unit,
    targets: &'static [Target],
) -> Line {
    Line { measure, label, unit, targets, factor: 1.0 }
}

const BEAT: &[Target] = &[Below(KUBELET)];
const HOUR: f64 = 3600.0;
const NODES: f64 = 5000.0;
/// Pods a second, when the most that Kubernetes supports in a cluster are replaced in an hour.
const CHURN: f64 = 150_000.0 / HOUR;

const TENTH: &[Target] = &[AtMost(0.1, KUBELET)];
const BURST: &[Target] = &[AtMost(0.5, FLOOR), AtMost(0.5, FLOOR_CRUN), AtMost(0.25, KUBELET)];
const PULL: &[Target] = &[AtMost(2.0 / 3.0, FLOOR)];

#[rustfmt::skip]
pub(super) const WHOLE_NODE: &[Line] = &[
    line(NodeFullPss, "The whole node's memory, {n} pods", Bytes, TENTH),
    line(NodeEmptyPss, "The whole node's memory, no pods", Bytes, TENTH),
    line(NodeUsedPss, "The same, once a pod has come and gone", Bytes, TENTH),
    line(NodeIdleCpu, "The whole node's CPU, {n} idle pods", Cores, &[AtMost(0.01, KUBELET)]),
    line(NodeLoadCpu, "The whole node's CPU, {n} busy pods", Cores, BEAT),
    line(ProbeCpu, "An exec probe's CPU", Seconds, &[AtMost(1.0 / 3.0, KUBELET)]),
    line(Create, "Create → Ready", Seconds, &[AtMost(0.5, FLOOR), AtMost(0.5, FLOOR_CRUN), AtMost(1.0 / 15.0, KUBELET)]),
    line(Kill, "Container killed → not Ready", Seconds, BEAT),
    line(Delete, "Delete → gone", Seconds, BEAT),
    line(BurstStart, "{n} pods at once → all Ready", Seconds, BURST),
    line(BurstDelete, "Deleting {n} pods", Seconds, BURST),
    line(Restart, "Restart → {n} pods adopted", Seconds, BEAT),
    line(LoadStart, "{n} busy pods at once → all Ready", Seconds, BEAT),
    line(PullLarge, "Pulling 500 MB in 10 layers", Seconds, PULL),
    line(PullSmallFiles, "Pulling 50,000 small files", Seconds, PULL),
];

#[rustfmt::skip]
pub(super) const AGENTS: &[Line] = &[
    line(EmptyRss, "RSS, no pods", Bytes, &[AtMost(1.0 / 7.0, KUBELET)]),
    line(EmptyAnonymous, "Anonymous memory, no pods", Bytes, BEAT),
    line(UsedRss, "RSS, once a pod has come and gone", Bytes, &[AtMost(1.0 / 7.0, KUBELET)]),
    line(UsedAnonymous, "Anonymous memory, once a pod has come and gone", Bytes, BEAT),
    line(FullRss, "RSS, {n} pods", Bytes, &[AtMost(1.0 / 8.0, KUBELET)]),
    line(PeakRss, "RSS at its peak until then", Bytes, &[]),
    line(FullAnonymous, "Anonymous memory, {n} pods", Bytes, BEAT),
    line(IdleCpu, "CPU, {n} idle pods", Cores, &[AtMost(0.01, KUBELET)]),
    line(IdleRuntimeCpu, "CPU of containerd and its shims meanwhile", Cores, BEAT),
    line(IdleWrites, "Disk writes when idle", Bytes, &[Zero]),
    line(Create, "Create → Ready", Seconds, &[AtMost(1.1, FLOOR)]),
    line(DraCreate, "Create → Ready, with a ResourceClaim", Seconds, &[AtMost(0.25, KUBELET)]),
    line(Kill, "Container killed → not Ready", Seconds, &[AtMost(1.0 / 8.0, KUBELET)]),
    line(Delete, "Delete → gone", Seconds, &[AtMost(1.25, FLOOR)]),
    line(DeleteAndRemove, "The same, with removal from the runtime", Seconds, &[]),
    line(ConfigMap, "ConfigMap edit → file in the pod", Seconds, &[AtMost(1.0 / 4000.0, KUBELET)]),
    line(ResizeCgroup, "Resize → the new limit in the cgroup", Seconds, &[AtMost(0.5, KUBELET)]),
    line(ResizeStatus, "Resize → the new limit in the status", Seconds, &[AtMost(0.2, KUBELET)]),
    line(BurstStart, "{n} pods at once → all Ready", Seconds, &[AtMost(1.15, FLOOR)]),
    line(BurstDelete, "Deleting {n} pods", Seconds, &[AtMost(1.2, FLOOR)]),
    line(BurstDeleteAndRemove, "The same, with removal from the runtime", Seconds, &[]),
    line(BurstStartCpu, "The agent's CPU to start {n} pods", Seconds, &[AtMost(1.0 / 6.0, KUBELET)]),
    line(BurstDeleteCpu, "The agent's CPU to delete them", Seconds, &[AtMost(1.0 / 6.0, KUBELET)]),
    line(Restart, "Restart → {n} pods adopted", Seconds, BEAT),
    line(LoadStart, "{n} busy pods at once → all Ready", Seconds, BEAT),
    line(LoadRss, "RSS, {n} busy pods", Bytes, BEAT),
    line(LoadCpu, "CPU, {n} busy pods", Cores, BEAT),
    line(ScrapeCpu, "CPU, {n} pods whose four pages are scraped", Cores, &[AtMost(1.0 / 20.0, KUBELET)]),
    line(ScrapeTime, "Time to answer /metrics/cadvisor", Seconds, &[AtMost(1.0 / 3.0, KUBELET)]),
    line(ScrapeRss, "RSS right after a scrape", Bytes, &[AtMost(1.0 / 8.0, KUBELET)]),
    line(DeviceCreate, "Create → Ready, with a device", Seconds, &[AtMost(1.0 / 4.0, KUBELET)]),
    line(DeviceHealth, "A device turns unhealthy → the Node shows it", Seconds, &[AtMost(1.0 / 20.0, KUBELET)]),
    line(PodRequests, "API requests per pod, start to end", Count, BEAT),
    line(PodTraffic, "API traffic per pod, start to end", Bytes, BEAT),
    line(IdleRequests, "API requests per idle hour", Count, BEAT).times(HOUR),
    line(IdleTraffic, "API traffic per idle hour", Bytes, BEAT).times(HOUR),
];

#[rustfmt::skip]
pub(super) const SECTIONS: &[Section] = &[
    Section { title: "The whole node, and the built-in runtime", subject: BUILT_IN, lines: WHOLE_NODE },
    Section { title: "Node agents", subject: PODWRIGHT, lines: AGENTS },
    Section { title: "CSI volumes", subject: PODWRIGHT, lines: &[
        line(ClaimCreate, "Create → Ready, with a bound claim", Seconds, &[AtMost(1.0 / 4.0, KUBELET)]),
        line(ClaimAttach, "Attach reported → Ready", Seconds, &[AtMost(1.0 / 4.0, KUBELET)]),
        line(ClaimDelete, "Delete → volume no longer in use", Seconds, &[AtMost(1.0 / 5.0, KUBELET)]),
        line(ClaimsStartCpu, "The agent's CPU to start {n} pods with a claim each", Seconds, &[AtMost(1.0 / 5.0, KUBELET)]),
        line(ClaimsIdleCpu, "CPU, {n} idle pods with a claim each", Cores, &[AtMost(0.01, KUBELET)]),
    ] },
    Section { title: "What 5,000 nodes ask of a control plane, on paper", subject: PODWRIGHT, lines: &[
        line(IdleRequests, "Requests a second, idle", Count, &[]).times(NODES),
        line(IdleTraffic, "Traffic a second, idle", Bytes, &[]).times(NODES),
        line(PodRequests, "More requests a second, replacing 150,000 pods in an hour", Count, &[]).times(CHURN),
        line(PodTraffic, "More traffic a second for that", Bytes, &[]).times(CHURN),
    ] },
    Section { title: "The source alone: whole pods", subject: POD_SOURCE, lines: WHOLE_PODS },
    Section { title: "The source alone: the compact view", subject: COMPACT, lines: VIEWS },
    Section { title: "podwright watch -o json", subject: WATCH_JSON, lines: WHOLE_PODS },
    Section { title: "podwright watch -o compact", subject: WATCH_COMPACT, lines: VIEWS },
    Section { title: "Lookups in memory", subject: POD_SOURCE, lines: &[
        line(LookupId, "By container ID, among {n} pods", Seconds, &[Under(1e-6), Flat]),
        line(LookupPrefix, "By ID prefix, among {n} pods", Seconds, &[Under(1e-6), Flat]),
        line(LookupCgroup, "By cgroup path, among {n} pods", Seconds, &[Under(1e-6), Flat]),
        line(LookupLog, "By log path, among {n} pods", Seconds, &[Under(1e-6), Flat]),
        line(LookupIp, "By address, among {n} pods", Seconds, &[Under(1e-6), Flat]),
    ] },
    Section { title: "The pods socket", subject: SOCKET, lines: &[
        line(SocketLookup, "A lookup, among {n} pods", Seconds, &[Under(1e-4), Flat]),
        line(SocketRate, "Events a second, whole pods, {n} pods", Count, &[]),
        line(SocketViewRate, "Events a second, compact views, {n} pods", Count, &[]),
    ] },
    Section { title: "The manager alone", subject: POD_MANAGER, lines: &[
        line(ManagerAdd, "CPU to start one more pod, beside {n}", Seconds, &[Flat]),
        line(ManagerExit, "CPU to restart a container, among {n} pods", Seconds, &[Flat]),
        line(ManagerScrape, "CPU of a scrape, per pod, {n} pods", Seconds, &[Flat]),
        line(ManagerStall, "The longest that a scrape of {n} pods delays a probe or a Lease", Seconds, &[Under(0.05)]),
        line(Pinning, "CPU to choose CPUs, memory and devices, on {n} NUMA nodes with 512 CPUs", Seconds, &[Under(0.01)]),
    ] },
];

const WHOLE_PODS: &[Line] = &source(&[AtLeast(2.0, WATCHER)], &[AtMost(0.25, WATCHER), Flat]);
const VIEWS: &[Line] = &source(&[AtLeast(4.0, WATCHER)], &[AtMost(0.05, WATCHER)]);

const fn source(rate: &'static [Target], memory: &'static [Target]) -> [Line; 5] {
    [
        line(SourceRate, "Events a second, {n} pods", Count, rate),
        line(SourceLatency, "Added latency, {n} pods", Seconds, &[AtMost(1.0, WATCHER), Flat]),
        line(SourceMemory, "Memory per pod, {n} pods", Bytes, memory),
        line(SourcePeak, "Peak memory per pod, {n} pods", Bytes, &[]),
        line(SourceList, "First list, per pod, {n} pods", Seconds, &[Flat]),
    ]
}
