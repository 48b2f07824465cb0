//! Every sample of a run, as results.json holds it.

use std::{fs, path::Path};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::process::{cores, field};

pub(crate) const KUBELET: &str = "kubelet";
pub(crate) const PODWRIGHT: &str = "podwright";
pub(crate) const BUILT_IN: &str = "built-in";
pub(crate) const FLOOR: &str = "floor";
pub(crate) const FLOOR_CRUN: &str = "floor-crun";
pub(crate) const POD_SOURCE: &str = "pod-source";
pub(crate) const COMPACT: &str = "compact view";
pub(crate) const WATCH_JSON: &str = "watch -o json";
pub(crate) const WATCH_COMPACT: &str = "watch -o compact";
pub(crate) const SOCKET: &str = "pods socket";
pub(crate) const WATCHER: &str = "kube watcher";
pub(crate) const POD_MANAGER: &str = "pod-manager";

#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Results {
    /// The hardware, versions and windows, in sentences.
    pub(crate) setup: Vec<String>,
    pub(crate) series: Vec<Series>,
    pub(crate) failures: Vec<Failure>,
}

/// The samples of one cell, in seconds, bytes, cores or counts. Rates are per second.
#[derive(Deserialize, Serialize)]
pub(crate) struct Series {
    pub(crate) measure: Measure,
    pub(crate) pods: usize,
    pub(crate) column: String,
    samples: Vec<f64>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Failure {
    pub(crate) column: String,
    pub(crate) row: String,
    pub(crate) reason: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Measure {
    NodeEmptyPss,
    NodeUsedPss,
    NodeFullPss,
    NodeIdleCpu,
    NodeLoadCpu,
    ProbeCpu,
    PullLarge,
    PullSmallFiles,
    EmptyRss,
    EmptyAnonymous,
    UsedRss,
    UsedAnonymous,
    FullRss,
    FullAnonymous,
    PeakRss,
    IdleCpu,
    IdleRuntimeCpu,
    IdleWrites,
    IdleRequests,
    IdleTraffic,
    Create,
    DraCreate,
    Kill,
    ResizeCgroup,
    ResizeStatus,
    Delete,
    DeleteAndRemove,
    ConfigMap,
    BurstStart,
    BurstDelete,
    BurstDeleteAndRemove,
    BurstStartCpu,
    BurstDeleteCpu,
    PodRequests,
    PodTraffic,
    Restart,
    LoadStart,
    LoadRss,
    LoadCpu,
    ScrapeCpu,
    ScrapeTime,
    ScrapeRss,
    DeviceCreate,
    DeviceHealth,
    ClaimCreate,
    ClaimAttach,
    ClaimDelete,
    ClaimsStartCpu,
    ClaimsIdleCpu,
    SourceRate,
    SourceLatency,
    SourceMemory,
    SourcePeak,
    SourceList,
    LookupId,
    LookupPrefix,
    LookupCgroup,
    LookupLog,
    LookupIp,
    SocketLookup,
    SocketRate,
    SocketViewRate,
    ManagerAdd,
    ManagerExit,
    ManagerScrape,
    ManagerStall,
    Pinning,
}

impl Results {
    pub(crate) fn read(file: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(file)?)?)
    }

    pub(crate) fn describe_machine(&mut self) -> Result<()> {
        let proc = |name: &str| fs::read_to_string(Path::new("/proc").join(name));
        let (cpus, memory) = (proc("cpuinfo")?, proc("meminfo")?);
        let kib = field(&memory, "MemTotal").unwrap_or_default().trim_end_matches(" kB");
        self.setup.push(format!(
            "{} cores ({}), {:.0} GiB, Linux {}, load average {} at the start",
            cores(),
            field(&cpus, "model name").unwrap_or(std::env::consts::ARCH),
            kib.parse::<f64>()? / f64::from(1 << 20),
            proc("sys/kernel/osrelease")?.trim(),
            proc("loadavg")?.split(' ').next().unwrap_or_default(),
        ));
        if cfg!(debug_assertions) {
            self.setup.push("The measuring program was not optimised".into());
        }
        Ok(())
    }

    pub(crate) fn column<'a>(&'a mut self, name: &'a str) -> Recorder<'a> {
        Recorder { results: self, column: name }
    }

    pub(crate) fn find(&self, measure: Measure, pods: usize, column: &str) -> Option<&Series> {
        self.series.iter().find(|it| it.is(measure, pods, column) && it.count() > 0)
    }

    /// The numbers of pods at which `measure` was taken, in ascending order.
    pub(crate) fn sizes(&self, measure: Measure) -> Vec<usize> {
        let of_measure = self.series.iter().filter(|series| series.measure == measure);
        let mut sizes: Vec<_> = of_measure.map(|series| series.pods).collect();
        sizes.sort_unstable();
        sizes.dedup();
        sizes
    }
}

/// Writes one column.
pub(crate) struct Recorder<'a> {
    results: &'a mut Results,
    column: &'a str,
}

impl Recorder<'_> {
    pub(crate) fn add(&mut self, measure: Measure, pods: usize, sample: f64) {
        let (all, column) = (&mut self.results.series, self.column);
        match all.iter_mut().find(|series| series.is(measure, pods, column)) {
            Some(series) => series.samples.push(sample),
            None => {
                all.push(Series { measure, pods, column: column.into(), samples: vec![sample] })
            }
        }
    }

    /// The floor whose samples alternate with this column's.
    pub(crate) fn floor(&mut self) -> Recorder<'_> {
        self.results.column(if self.column == BUILT_IN { FLOOR_CRUN } else { FLOOR })
    }

    pub(crate) fn results(&mut self) -> &mut Results {
        self.results
    }

    pub(crate) fn announce(&self, row: &str) {
        eprintln!("bench: {}: {row}", self.column);
    }

    /// Notes a failure, so that the run can go on. Returns whether all was well.
    pub(crate) fn check(&mut self, row: &str, outcome: Result<()>) -> bool {
        let Err(error) = outcome else { return true };
        let (column, reason) = (self.column.into(), format!("{error:#}"));
        self.announce(&format!("{row} failed: {reason}"));
        self.results.failures.push(Failure { column, row: row.into(), reason });
        false
    }
}

impl Series {
    fn is(&self, measure: Measure, pods: usize, column: &str) -> bool {
        self.measure == measure && self.pods == pods && self.column == column
    }

    pub(crate) fn count(&self) -> usize {
        self.samples.len()
    }

    pub(crate) fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// Interpolates between the two nearest samples.
    pub(crate) fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.samples.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = share * (sorted.len() - 1) as f64;
        let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
        below + (above - below) * rank.fract()
    }
}
