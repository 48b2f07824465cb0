//! Routes updates to the pods' workers, and finds what no source claims.

mod heartbeat;
mod memory_requests;
mod node_tasks;
mod orphans;
mod relist;
mod workers;

use std::{pin::pin, sync::Arc};

pub use heartbeat::Heartbeat;
use orphans::Orphans;
use pod_source::{Op, PodUpdate, Source};
use podwright_core::pod::PodExt;
use podwright_host::wall_clock;
use tokio::sync::{Semaphore, mpsc, watch};
use workers::Workers;

use crate::{
    Cluster, Config, Housekeeper, Pods, Report, Shutdown,
    context::{NodeContext, NodeState},
    pulls::Pulls,
    resources::{Allocator, Allocators, Pinning},
    runtime::{Runtime, RuntimeStatus},
};

const STARTS_PER_CORE: usize = 4;
const MIRROR: &str = "kubernetes.io/config.mirror";

/// Runs the pods of one node.
pub struct PodManager {
    config: Config,
    runtime: Arc<dyn Runtime>,
    cluster: Arc<dyn Cluster>,
    allocators: Allocators,
    pods: Pods,
    node_state: NodeState,
    housekeeper: Option<Housekeeper>,
    heartbeat: (Heartbeat, mpsc::Receiver<()>),
}

impl PodManager {
    /// A manager that does nothing until it is [`run`](Self::run).
    pub fn new(config: Config, runtime: Arc<dyn Runtime>, cluster: Arc<dyn Cluster>) -> Self {
        let pinning = |it| Pinning::new(it, &config.root_dir, runtime.clone());
        Self {
            allocators: Allocators::new(config.capacity.clone())
                .with_pinning(config.pinning.as_ref().map(pinning)),
            config,
            runtime,
            cluster,
            pods: Pods::default(),
            node_state: NodeState::default(),
            housekeeper: None,
            heartbeat: Heartbeat::new(),
        }
    }

    /// Has garbage removed before a pod is evicted for disk space.
    #[must_use]
    pub fn with_housekeeper(self, housekeeper: Housekeeper) -> Self {
        Self { housekeeper: Some(housekeeper), ..self }
    }

    /// Adds a kind of resource that pods are given at admission, such as a device.
    #[must_use]
    pub fn with_allocator(self, allocator: impl Allocator) -> Self {
        Self { allocators: self.allocators.with(allocator), ..self }
    }

    /// The allocators, to ask what each container has been given.
    pub fn allocators(&self) -> Allocators {
        self.allocators.clone()
    }

    /// The way to have the pods stopped before the machine goes down.
    pub fn shutdown(&self) -> Shutdown {
        Shutdown(self.node_state.clone())
    }

    /// A view of the pods that this manager runs.
    pub fn pods(&self) -> Pods {
        self.pods.clone()
    }

    /// A way to ask whether this manager is making progress.
    pub fn heartbeat(&self) -> Heartbeat {
        self.heartbeat.0.clone()
    }

    /// Makes the runtime follow `updates` until that channel closes. Pods keep running when this
    /// future ends or is dropped, and the next manager adopts them.
    ///
    /// `sources` are those that will send a first ADD. A pod that the runtime has and no source
    /// claims is stopped, but only once the source that it came from has synced.
    pub async fn run(
        self,
        mut updates: mpsc::Receiver<PodUpdate>,
        sources: &[Source],
        reports: mpsc::Sender<Report>,
    ) {
        let node = Arc::new(NodeContext {
            pulls: Pulls::new(self.runtime.clone(), &self.config),
            config: Arc::new(Config { can_mount: self.runtime.can_mount(), ..self.config }),
            runtime: self.runtime,
            user_namespace_turn: Arc::default(),
            runtime_status: watch::Sender::new(RuntimeStatus::default()),
            cluster: self.cluster,
            reports,
            allocators: self.allocators,
            state: self.node_state,
            start_slots: Arc::new(Semaphore::new(start_slots())),
        });
        node.state.size_records.load(&node.config).await;
        let (_, mut asked) = self.heartbeat;
        let mut first = pin!(relist::first(&node));
        let mut orphans = loop {
            tokio::select! {
                found = &mut first => {
                    node.allocators.reconcile(&found);
                    // The runtime's entry for a pod is the fuller one, so it comes last.
                    break Orphans::new(sources, [node.allocators.unreleased(), found].concat());
                }
                Some(()) = asked.recv() => {}
            }
        };
        let synced = self.pods.1.synced.clone();
        let mut workers = Workers::new(node.clone(), self.pods);
        let mut relist = pin!(relist::next(&node));
        let mut node_tasks = pin!(node_tasks::run(&node, self.housekeeper));
        let mut node_ips = node.config.node_ips.clone();
        let mut shutting_down = node.state.shutting_down.subscribe();
        let mut clock_jump = pin!(wall_clock::jumped());
        loop {
            tokio::select! {
                Ok(()) = node_ips.changed() => workers.node_changed(),
                Ok(()) = shutting_down.changed() => if !*shutting_down.borrow_and_update() {
                    workers.shutdown_cancelled();
                },
                () = &mut clock_jump => {
                    clock_jump.set(wall_clock::jumped());
                    workers.node_changed();
                }
                never = &mut node_tasks => match never {},
                update = updates.recv() => match update {
                    Some(update) => {
                        apply(update, &mut workers, &mut orphans);
                        synced.send_replace(orphans.all_synced());
                    }
                    None => return,
                },
                () = workers.reap() => {}
                Some(()) = asked.recv() => {}
                found = &mut relist => {
                    relist.set(relist::next(&node));
                    workers.compare(&found);
                    orphans.add(found.into_iter().filter(|pod| !workers.has(&pod.uid)));
                    orphans.collect(&mut workers);
                }
            }
        }
    }
}

pub(crate) fn start_slots() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from) * STARTS_PER_CORE
}

fn apply(update: PodUpdate, workers: &mut Workers, orphans: &mut Orphans) {
    let PodUpdate { op, mut pods, source, unreadable, is_restored, .. } = update;
    unreadable.into_iter().for_each(|pod| orphans.set_spared(pod.uid, op != Op::Remove));
    // A mirror pod only shows a static pod's status.
    pods.retain(|pod| pod.metadata.annotations.as_ref().is_none_or(|it| !it.contains_key(MIRROR)));
    if op == Op::Remove {
        pods.into_iter().for_each(|pod| workers.remove(pod));
        return orphans.collect(workers);
    }

    let mut arrivals = Vec::from_iter(pods.into_iter().map(|pod| {
        let has_started = pod.status.as_ref().is_some_and(|it| it.start_time.is_some());
        (orphans.claim(pod.pod.uid()) || has_started, pod)
    }));
    // Those that are already here take their share first; the rest are admitted oldest first.
    arrivals.sort_by_key(|(was_here, pod)| (!was_here, pod.metadata.creation_timestamp.clone()));
    // Orphans go first, so that a static pod finds the one that it replaces.
    if !is_restored {
        orphans.mark_synced(source);
    }
    orphans.collect(workers);
    for (was_here, pod) in arrivals {
        workers.assign(pod, source, was_here);
    }
}
