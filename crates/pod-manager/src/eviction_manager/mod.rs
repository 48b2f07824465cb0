//! Keeps the node from running out of memory, disk or process IDs, by evicting one pod at a time.
//!
//! Pods are measured only once a threshold calls for a victim.

mod observer;
mod storage;
#[cfg(test)]
mod tests;
mod tracker;
mod victim;

use std::{convert::Infallible, future::pending, time::Duration};

use k8s_openapi::{api::core::v1::Node, jiff::Timestamp};
use podwright_core::pod::{PodExt, items};
use rustix::time::{ClockId, clock_gettime};
pub(crate) use storage::{has_storage_limits, outgrown};
use tokio::time::{Instant, sleep, timeout};

use self::{
    observer::SignalObserver,
    tracker::{Finding, Shortage, ThresholdTracker},
    victim::Candidate,
};
use crate::{
    Housekeeper, Lookup, Report, Severity, Subscription,
    context::{ActivePod, NodeContext},
    eviction::{CONDITIONS, Pressure, Signal},
    plan::{self, Disruption},
    usage::{Meter, Scope},
};

const PERIOD: Duration = Duration::from_secs(10);
const PERIOD_WHEN_CLOSE: Duration = Duration::from_secs(2);
/// The runtime and the kernel give back what was freed a moment later.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// How long past its grace period a victim that does not die shields the next one.
const VICTIM_PATIENCE: Duration = Duration::from_secs(30);

struct Evictor<'a> {
    node: &'a NodeContext,
    housekeeper: Option<Housekeeper>,
    observer: SignalObserver<'a>,
    tracker: ThresholdTracker<'a>,
    /// Until the conditions that an earlier agent left on the Node have been read.
    unread_node: Option<Subscription<Node>>,
    reported: Option<Pressure>,
    victim: Option<Victim>,
}

/// The pod that is being evicted.
struct Victim {
    active_pod: ActivePod,
    disruption: Disruption,
    given_up_at: Instant,
}

pub(crate) async fn run(node: &NodeContext, housekeeper: Option<Housekeeper>) -> Infallible {
    // Without a zero before it, `rate()` would miss the first eviction.
    let signals = node.config.eviction.thresholds.iter().map(|it| it.signal.name());
    for signal in signals.chain(storage::SIGNALS) {
        node.config.metrics.evictions.add(&[signal], 0.0);
    }
    let mut evictor = Evictor {
        node,
        housekeeper,
        observer: SignalObserver::new(node),
        tracker: ThresholdTracker::new(&node.config.eviction),
        unread_node: Some(node.cluster.node()),
        reported: None,
        victim: None,
    };
    loop {
        let Finding { shortage, is_close, .. } = evictor.look().await;
        if let Some(shortage) = shortage {
            Box::pin(evictor.relieve(shortage)).await;
        }
        let period = if is_close && shortage.is_none() { PERIOD_WHEN_CLOSE } else { PERIOD };
        if node.config.eviction.thresholds.is_empty() {
            evictor.news().await;
        } else if timeout(period, evictor.news()).await == Ok(true) {
            sleep(SETTLING_TIME).await;
        }
    }
}

impl Evictor<'_> {
    async fn look(&mut self) -> Finding {
        let readings = self.observer.read().await;
        self.inherit_conditions();
        let finding = self.tracker.observe(&readings, Instant::now());
        let pressure = finding.pressure;
        self.node.state.pressure.send_replace(Some(pressure));
        if self.unread_node.is_none() && self.reported.replace(pressure) != Some(pressure) {
            self.node.report(Report::Pressure(pressure)).await;
        }
        finding
    }

    /// So that a restart of the agent changes no condition. A reboot does.
    fn inherit_conditions(&mut self) {
        let Some(subscription) = &mut self.unread_node else { return };
        let stored = match &*subscription.borrow_and_update() {
            Lookup::Present(stored) => Some(stored.clone()),
            Lookup::Absent => None,
            _ => return,
        };
        self.unread_node = None;
        let booted = Timestamp::now().as_second() - clock_gettime(ClockId::Boottime).tv_sec;
        let status = stored.as_ref().and_then(|stored| stored.status.as_ref());
        for condition in status.iter().flat_map(|status| items(&status.conditions)) {
            if let Some(index) = CONDITIONS.iter().position(|name| *name == condition.type_)
                && condition.status == "True"
                && condition
                    .last_transition_time
                    .as_ref()
                    .is_some_and(|it| it.0.as_second() > booted)
            {
                self.tracker.inherit(index, Instant::now());
            }
        }
    }

    /// Waits for the victim to leave, and is then true, or for the Node to be read.
    async fn news(&mut self) -> bool {
        let victim_left = async {
            self.victim.as_ref()?.active_pod.left().await;
            Some(())
        };
        let node_read = async { self.unread_node.as_mut()?.changed().await.ok() };
        let has_left = tokio::select! {
            Some(()) = victim_left => true,
            Some(()) = node_read => false,
            else => pending().await,
        };
        self.victim.take_if(|_| has_left);
        has_left
    }

    async fn relieve(&mut self, mut shortage: Shortage) {
        let (now, signal) = (Instant::now(), shortage.signal);
        if let Some(victim) = self.victim.as_mut().filter(|it| now < it.given_up_at) {
            if shortage.is_hard {
                victim.active_pod.disrupt(Disruption {
                    grace: Some(Duration::ZERO),
                    ..victim.disruption.clone()
                });
                victim.given_up_at = victim.given_up_at.min(now + VICTIM_PATIENCE);
            }
            return;
        }
        let message = format!("Attempting to reclaim {}", signal.resource());
        self.node.event(Severity::Warning, "EvictionThresholdMet", message).await;
        if signal.is_of_disk() && self.collect_garbage(signal).await {
            match self.look().await.shortage {
                Some(remaining) => shortage = remaining,
                None => return,
            }
            if shortage.signal.is_of_disk() && shortage.signal != signal {
                // It may be another disk, whose garbage comes first too.
                return;
            }
        }
        self.victim = self.evict(shortage).await;
    }

    /// Whether there is anyone to do it.
    async fn collect_garbage(&self, signal: Signal) -> bool {
        let Some(housekeeper) = &self.housekeeper else { return false };
        let mut outcome = housekeeper.reclaim_containers().await;
        if signal.is_of_images() || !self.observer.has_image_disk() {
            outcome = outcome.and(housekeeper.reclaim_images().await);
        }
        if let Err(error) = outcome {
            tracing::warn!("cannot remove all unused containers and images: {error}");
        }
        sleep(SETTLING_TIME).await;
        true
    }

    async fn evict(&self, shortage: Shortage) -> Option<Victim> {
        let (NodeContext { config, runtime, state, .. }, signal) = (self.node, shortage.signal);
        let mut active_pods = state.active_pods.list();
        active_pods
            .retain(|it| it.holds_share() && !it.is_disrupted() && !it.context.is_critical());
        if active_pods.is_empty() {
            return None;
        }
        let snapshots =
            active_pods.iter().map(|active_pod| active_pod.context.snapshot()).collect();
        let scope = if signal.is_of_disk() { Scope::All } else { Scope::Compute };
        let usages = Meter::new(config.clone(), runtime.clone()).measure(snapshots, scope).await;
        let usages = usages
            .inspect_err(|error| tracing::warn!("cannot measure the pods to evict one: {error}"));
        let has_image_disk = self.observer.has_image_disk();
        let candidates: Vec<_> = usages
            .ok()?
            .iter()
            .map(|usage| Candidate::new(usage, signal, has_image_disk))
            .collect();

        let index = victim::choose(&candidates, signal)?;
        let (active_pod, pod) = (active_pods.swap_remove(index), &candidates[index].pod);
        let message = victim::message(&candidates[index], shortage);
        tracing::warn!(pod = ?pod.describe(), "evicting a pod: {}", message.escape_debug());
        let grace =
            if shortage.is_hard { Some(Duration::ZERO) } else { config.eviction.max_pod_grace };
        let disruption = Disruption::pressure(message.clone(), grace);
        active_pod.context.warn(None, Disruption::EVICTED, message).await;
        active_pod.disrupt(disruption.clone());
        config.metrics.evictions.add(&[signal.name()], 1.0);
        let overwritten = grace.filter(|_| config.eviction.overwrites_grace).unwrap_or_default();
        let given_up_at =
            Instant::now() + plan::grace(pod, grace).max(overwritten) + VICTIM_PATIENCE;
        Some(Victim { active_pod, disruption, given_up_at })
    }
}
