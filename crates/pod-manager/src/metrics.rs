//! What the manager counts and times, under the kubelet's names.

use std::sync::Mutex;

use k8s_openapi::jiff::Timestamp;
use podwright_core::{
    metric::{
        DEFAULT_BOUNDS, Metric,
        Type::{Counter, Gauge, Histogram},
    },
    sync::lock,
};
use tokio::time::Instant;

const START_BOUNDS: &[f64] = &[
    0.5, 1., 2., 3., 4., 5., 6., 8., 10., 20., 30., 45., 60., 120., 180., 240., 300., 360., 480.,
    600., 900., 1200., 1800., 2700., 3600.,
];
/// The kubelet's end at 10 s, short of the 60 s at which the usual alert on syncs fires, and of the
/// minute between our relists.
const LONG_BOUNDS: &[f64] =
    &[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 65., 120., 300.];

/// The metrics of a pod manager.
#[derive(Debug)]
pub struct Metrics {
    pub(crate) pod_starts: Metric,
    pub(crate) syncs: Metric,
    pub(crate) evictions: Metric,
    pub(crate) worker_panics: Metric,
    pub(crate) relist_durations: Metric,
    pub(crate) relist_intervals: Metric,
    pub(crate) last_relist: Metric,
    relist_began: Mutex<Option<Instant>>,
    /// Mounts and unmounts, but for those that [`Csi`](crate::csi::Csi) has timed.
    pub storage_operations: Metric,
}

impl Default for Metrics {
    fn default() -> Self {
        let single = |name, kind, help| Metric::new(name, kind, &[], help).with_zero(&[]);
        Self {
            pod_starts: single(
                "kubelet_pod_start_duration_seconds",
                Histogram(START_BOUNDS),
                "The time from first seeing a pod until it is Running",
            ),
            syncs: Metric::new(
                "kubelet_pod_worker_duration_seconds",
                Histogram(LONG_BOUNDS),
                &["operation_type"],
                "How long it took to sync a pod",
            ),
            evictions: Metric::new(
                "kubelet_evictions",
                Counter,
                &["eviction_signal"],
                "Pods evicted",
            ),
            worker_panics: single(
                "podwright_pod_worker_panics_total",
                Counter,
                "Workers of pods that had to be replaced because of a bug",
            ),
            relist_durations: single(
                "kubelet_pleg_relist_duration_seconds",
                Histogram(DEFAULT_BOUNDS),
                "How long it took to list all that the runtime holds",
            ),
            relist_intervals: single(
                "kubelet_pleg_relist_interval_seconds",
                Histogram(LONG_BOUNDS),
                "The time between the beginnings of two such lists",
            ),
            last_relist: Metric::new(
                "kubelet_pleg_last_seen_seconds",
                Gauge,
                &[],
                "When the last such list succeeded, in Unix time",
            ),
            relist_began: Mutex::default(),
            storage_operations: podwright_volumes::operations_metric(),
        }
    }
}

impl Metrics {
    /// All but [`storage_operations`](Self::storage_operations).
    pub fn all(&self) -> Vec<&Metric> {
        vec![
            &self.pod_starts,
            &self.syncs,
            &self.evictions,
            &self.worker_panics,
            &self.relist_durations,
            &self.relist_intervals,
            &self.last_relist,
        ]
    }

    /// Times one try to list the runtime, whether or not it succeeds.
    pub(crate) async fn relist<T, E>(
        &self,
        list: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let began = Instant::now();
        if let Some(before) = lock(&self.relist_began).replace(began) {
            self.relist_intervals.observe(&[], began - before);
        }
        let result = list.await;
        self.relist_durations.observe(&[], began.elapsed());
        result.inspect(|_| self.last_relist.set(&[], Timestamp::now().as_second() as f64))
    }
}

/// The metrics of one pod's probes. They lack the labels that name the pod.
#[derive(Debug)]
#[non_exhaustive]
pub struct ProbeMetrics {
    /// The tries, by their result.
    pub results: Metric,
    /// How long those took that did not fail.
    pub durations: Metric,
}

impl Default for ProbeMetrics {
    fn default() -> Self {
        Self {
            results: Metric::new(
                "prober_probe_total",
                Counter,
                &["container", "probe_type", "result"],
                "Tries of a container's probe",
            ),
            durations: Metric::new(
                "prober_probe_duration_seconds",
                Histogram(DEFAULT_BOUNDS),
                &["container", "probe_type"],
                "How long those tries took that did not fail",
            ),
        }
    }
}

impl ProbeMetrics {
    pub(crate) fn record(&self, name: &str, kind: &str, passed: Option<bool>, began: Instant) {
        let result = match passed {
            Some(true) => "successful",
            Some(false) => "failed",
            None => "unknown",
        };
        self.results.add(&[name, kind, result], 1.0);
        if passed != Some(false) {
            self.durations.observe(&[name, kind], began.elapsed());
        }
    }
}
