//! Checks the runtime, and tells the runtime the node's pod CIDRs.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use pod_manager::{
    Subscription,
    eviction::Pressure,
    runtime::{Runtime, RuntimeError, RuntimeStatus},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

use super::{changed, current, features::Features};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A runtime may be silent for this long, as when it is upgraded, before the node is not ready.
const SILENCE_ALLOWED: Duration = Duration::from_secs(15);
const PERIOD_WHILE_UNWELL: Duration = Duration::from_secs(1);
const DOWN: &str = "container runtime is down";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Health {
    pub(super) readiness: Readiness,
    /// Such as `containerd://2.1.4`, once the runtime has answered.
    pub(super) runtime_version: Option<String>,
    pub(super) features: Features,
    pub(super) machine: Machine,
}

/// What the manager has said of the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Machine {
    pub(crate) pressure: Option<Pressure>,
    pub(crate) is_shutting_down: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Readiness {
    /// The runtime has not answered since the start, and it is too early to blame it.
    #[default]
    Undecided,
    Ready,
    NotReady(String),
}

pub(crate) struct Monitor<'a> {
    pub(crate) runtime: &'a dyn Runtime,
    pub(crate) machine: watch::Receiver<Machine>,
    pub(crate) period: Duration,
    pub(crate) node: Subscription<Node>,
}

impl Monitor<'_> {
    /// Publishes the result of the first check, and each change after it.
    pub(crate) async fn run(mut self, published: watch::Sender<Option<Health>>) {
        let mut health = Health::default();
        let mut silent_since = None;
        let mut cidrs = PodCidrs::default();
        loop {
            let started = Instant::now();
            match in_time(self.runtime.status()).await {
                Ok(status) => {
                    if silent_since.take().is_some() {
                        info!("the container runtime answers");
                    }
                    health.runtime_version = Some(format!("{}://{}", status.name, status.version));
                    let has =
                        |feature, handler: Option<&str>| self.runtime.supports(feature, handler);
                    health.features = Features::new(
                        &status,
                        self.runtime.streaming().is_some() || self.runtime.sessions().is_some(),
                        &has,
                    );
                    health.readiness = readiness(status);
                    cidrs.pass_on(&mut self.node, self.runtime).await;
                }
                Err(error) => {
                    let since = silent_since.get_or_insert_with(|| {
                        warn!("waiting for the container runtime: {error}");
                        started
                    });
                    // The first error stays, since each new message would cost a write.
                    let is_blamed = matches!(&health.readiness, Readiness::NotReady(why) if why.starts_with(DOWN));
                    if since.elapsed() >= SILENCE_ALLOWED && !is_blamed {
                        health.readiness = Readiness::NotReady(format!("{DOWN}: {error}"));
                    }
                    // It may come back having forgotten them.
                    cidrs = PodCidrs::default();
                }
            }
            health.machine = *self.machine.borrow_and_update();
            if published.borrow().as_ref() != Some(&health) {
                published.send_replace(Some(health.clone()));
            }
            let is_well = silent_since.is_none() && health.readiness == Readiness::Ready;
            let period = if is_well { self.period } else { self.period.min(PERIOD_WHILE_UNWELL) };
            tokio::select! {
                () = changed(&mut self.node) => {}
                () = changed(&mut self.machine) => {}
                () = sleep(period) => {}
            }
        }
    }
}

fn readiness(status: RuntimeStatus) -> Readiness {
    match (status.fault, status.network_fault) {
        (Some(fault), _) => Readiness::NotReady(format!("container runtime not ready: {fault}")),
        (None, Some(fault)) => {
            Readiness::NotReady(format!("container runtime network not ready: {fault}"))
        }
        (None, None) => Readiness::Ready,
    }
}

#[derive(Default)]
struct PodCidrs {
    passed_on: Vec<String>,
    has_failed: bool,
}

impl PodCidrs {
    async fn pass_on(&mut self, node: &mut Subscription<Node>, runtime: &dyn Runtime) {
        let cidrs = current(node).and_then(|node| node.spec.as_ref()?.pod_cidrs.clone());
        let Some(cidrs) = cidrs.filter(|cidrs| *cidrs != self.passed_on) else { return };
        match in_time(runtime.set_pod_cidrs(&cidrs)).await {
            Ok(()) => *self = Self { passed_on: cidrs, has_failed: false },
            Err(_) if self.has_failed => {}
            Err(error) => {
                warn!("cannot give the runtime the pod CIDRs, and will keep trying: {error}");
                self.has_failed = true;
            }
        }
    }
}

async fn in_time<T>(
    call: impl Future<Output = Result<T, RuntimeError>>,
) -> Result<T, RuntimeError> {
    let late = |_| RuntimeError::TimedOut(format!("no answer within {CALL_TIMEOUT:?}"));
    timeout(CALL_TIMEOUT, call).await.map_err(late)?
}
