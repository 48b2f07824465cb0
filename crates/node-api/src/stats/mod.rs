//! `/stats/summary` and the pages of metrics, each measured when it is asked for.

mod cadvisor;
mod exposition;
mod metrics;
mod proc;
mod rates;
mod resource;
mod slis;
mod summary;

use std::{sync::Arc, time::Duration};

pub use exposition::Exposition;
use hyper::HeaderMap;
use k8s_openapi::jiff::Timestamp;
use pod_manager::{
    Config, ManagedPod, PodSnapshot, Pods,
    runtime::{Runtime, RuntimeError},
    usage::{Meter, PodUsage, Scope},
};
pub use podwright_core::metric::Type as Kind;
use tokio::{sync::Mutex, task::spawn_blocking, time::timeout};

use crate::reply::{self, Problem, Response};

/// Scrapers give up after 10 s, and are better served by an answer without the pods.
const SCRAPE_PATIENCE: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Page {
    Summary,
    Resource,
    Cadvisor,
    Metrics,
    Probes,
    Slis,
}

type MoreMetrics = Box<dyn Fn(&mut Exposition) + Send + Sync>;

/// The figures of one node, for [`Server::with_stats`](crate::Server::with_stats).
pub struct Stats {
    config: Arc<Config>,
    pods: Pods,
    runtime: Arc<dyn Runtime>,
    meter: Meter,
    started_at: Timestamp,
    /// Its lock also keeps summaries from being made side by side.
    cpu_history: Mutex<rates::History>,
    cadvisor: Arc<cadvisor::Shared>,
    pub(crate) health: slis::HealthMetrics,
    more_metrics: Vec<MoreMetrics>,
}

impl Stats {
    /// The figures of the manager that has this configuration, runtime and pods. A pod's volumes
    /// are walked at most once in `volume_period`.
    pub fn new(
        config: Arc<Config>,
        runtime: Arc<dyn Runtime>,
        pods: Pods,
        volume_period: Duration,
    ) -> Self {
        Self {
            meter: Meter::new(config.clone(), runtime.clone()).with_volume_period(volume_period),
            config,
            pods,
            runtime,
            started_at: Timestamp::now(),
            cpu_history: Mutex::default(),
            cadvisor: Arc::default(),
            health: Default::default(),
            more_metrics: Vec::new(),
        }
    }

    /// Has `/metrics` show what this function adds. It must be quick.
    #[must_use]
    pub fn with_metrics(mut self, add: impl Fn(&mut Exposition) + Send + Sync + 'static) -> Self {
        self.more_metrics.push(Box::new(add));
        self
    }

    pub(crate) async fn answer(
        &self,
        page: Page,
        query: &str,
        headers: &HeaderMap,
    ) -> Result<Response, Problem> {
        let scrape = async |scope| {
            let late = |_| RuntimeError::TimedOut(format!("it took over {SCRAPE_PATIENCE:?}"));
            let pods = timeout(SCRAPE_PATIENCE, self.measure(scope)).await.map_err(late).flatten();
            pods.inspect_err(|error| tracing::debug!("cannot measure the pods: {error}")).ok()
        };
        let page = match page {
            Page::Summary => {
                let summary = self.summary(summary::scope(query)?).await;
                let failed =
                    |error| Problem::internal(format!("failed to list pod stats: {error}"));
                return Ok(reply::whole(reply::JSON, summary.map_err(failed)?));
            }
            Page::Cadvisor => return self.cadvisor(headers).await,
            Page::Resource => {
                let pods = scrape(Scope::Compute).await;
                let page = spawn_blocking(move || resource::page(pods.as_deref())).await;
                page.map_err(|error| Problem::internal(error.to_string()))?
            }
            Page::Metrics => self.metrics(&scrape(Scope::LogsAndClaims).await.unwrap_or_default()),
            Page::Probes => self.probes(),
            Page::Slis => self.slis(),
        };
        Ok(reply::whole(exposition::CONTENT_TYPE, page.text))
    }

    /// The pods that are running.
    async fn measure(&self, scope: Scope) -> Result<Vec<PodUsage>, RuntimeError> {
        self.meter.measure(self.running(), scope).await
    }

    fn all_pods(&self) -> Vec<PodSnapshot> {
        self.pods.list().iter().map(ManagedPod::snapshot).collect()
    }

    fn running(&self) -> Vec<PodSnapshot> {
        let mut pods = self.all_pods();
        pods.retain(|pod| pod.observed.ready_sandbox().is_some());
        pods
    }
}

/// A pod's namespace, name and UID.
fn identity(usage: &PodUsage) -> [&str; 3] {
    let metadata = &usage.snapshot.pod.metadata;
    [&metadata.namespace, &metadata.name, &metadata.uid].map(|it| it.as_deref().unwrap_or_default())
}

fn unix_seconds(time: Timestamp) -> f64 {
    time.as_duration().as_secs_f64()
}
