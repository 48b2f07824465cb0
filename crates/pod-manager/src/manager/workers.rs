//! The set of workers, one for each UID.

use std::{
    collections::{HashMap, HashSet},
    panic::AssertUnwindSafe,
    sync::Arc,
    time::Duration,
};

use futures_util::FutureExt;
use pod_source::{PodEntry, Source};
use podwright_core::pod::PodExt;
use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug_span};

use crate::{
    PodSnapshot, Pods,
    context::{NodeContext, PodContext},
    plan,
    references::References,
    runtime::FoundPod,
    volume_host,
    worker::{Arrival, Assignment, End, Worker, as_allocated},
};

const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(10);

pub(super) struct Workers {
    node: Arc<NodeContext>,
    pods: Pods,
    handles: HashMap<String, Handle>,
    /// Each ends with its pod's UID.
    tasks: JoinSet<String>,
}

struct Handle {
    source: Source,
    assignment: watch::Sender<Assignment>,
    snapshots: watch::Receiver<PodSnapshot>,
    retired: CancellationToken,
    /// The same UID, added again while its earlier life is still being cleaned up.
    successor: Option<(PodEntry, Source)>,
}

impl Handle {
    fn count(&self, counter: fn(&mut Assignment) -> &mut u32) {
        self.assignment.send_modify(|it| *counter(it) = counter(it).wrapping_add(1));
    }
}

impl Workers {
    pub(super) fn new(node: Arc<NodeContext>, pods: Pods) -> Self {
        Self { node, pods, handles: HashMap::new(), tasks: JoinSet::new() }
    }

    pub(super) fn has(&self, uid: &str) -> bool {
        self.handles.contains_key(uid)
    }

    pub(super) fn assign(&mut self, entry: PodEntry, source: Source, was_here: bool) {
        match self.handles.get_mut(entry.uid()) {
            Some(handle) if handle.assignment.borrow().removed => {
                handle.successor = Some((entry, source))
            }
            Some(handle) => handle.assignment.send_modify(|assignment| assignment.entry = entry),
            None => self.spawn(Assignment::new(entry, false), source, was_here),
        }
    }

    pub(super) fn remove(&mut self, entry: PodEntry) {
        self.pods.remove(entry.uid());
        if let Some(handle) = self.handles.get_mut(entry.uid()) {
            handle.successor = None;
            handle
                .assignment
                .send_modify(|assignment| (assignment.entry, assignment.removed) = (entry, true));
        }
    }

    pub(super) fn remove_orphan(&mut self, entry: PodEntry, source: Source) {
        self.spawn(Assignment::new(entry, true), source, true);
    }

    /// Waits for a worker to finish, and starts its successor.
    pub(super) async fn reap(&mut self) {
        let Some(Ok(uid)) = self.tasks.join_next().await else {
            return std::future::pending().await;
        };
        if let Some((mut entry, source)) =
            self.handles.remove(&uid).and_then(|handle| handle.successor)
        {
            // Unless its status is final, it tells of containers that were removed on purpose.
            if plan::final_phase(&entry, &Default::default()).is_none() {
                Arc::make_mut(&mut entry.pod).status = None;
            }
            self.assign(entry, source, false);
        }
    }

    /// Has each worker look again whose view differs from the runtime's inventory.
    pub(super) fn compare(&self, inventory: &[FoundPod]) {
        let live: HashMap<_, _> = inventory.iter().map(|pod| (&pod.uid, &pod.live)).collect();
        for (uid, handle) in &self.handles {
            let listed: HashSet<_> = live.get(uid).into_iter().copied().flatten().collect();
            if listed != handle.snapshots.borrow().observed.live().collect() {
                handle.count(|it| &mut it.doubts);
            }
        }
    }

    /// The node's addresses or its wall clock have changed, on which variables and tokens depend.
    pub(super) fn node_changed(&self) {
        self.handles.values().for_each(|handle| handle.count(|it| &mut it.node_changes));
    }

    pub(super) fn shutdown_cancelled(&self) {
        self.handles.values().for_each(|handle| handle.count(|it| &mut it.cancelled_shutdowns));
    }

    /// Two static pods of one name would fight over the host's ports and files. For the API
    /// server's pods, keeping them apart is the job of whoever creates them.
    fn predecessors(&self, pod: &PodEntry, source: Source) -> Vec<CancellationToken> {
        if source == Source::Api {
            return Vec::new();
        }
        let is_older = |handle: &&Handle| {
            let older = handle.assignment.borrow();
            // A file and the URL may both have the name.
            let is_rival = handle.source != source && handle.source != Source::Api;
            (older.removed || is_rival) && older.entry.full_name() == pod.full_name()
        };
        self.handles.values().filter(is_older).map(|handle| handle.retired.clone()).collect()
    }

    fn spawn(&mut self, assignment: Assignment, source: Source, was_here: bool) {
        let (pod, node) = (assignment.entry.pod.clone(), &self.node);
        let uid = pod.uid().to_owned();
        let references = Arc::new(References::new(node.cluster.clone(), pod.namespace()));
        let snapshot = PodSnapshot::new(pod.clone(), plan::owned_part(&pod).into());
        let predecessors = self.predecessors(&assignment.entry, source);
        let retired = CancellationToken::new();
        let (publisher, snapshots) = watch::channel(snapshot);
        let context = Arc::new_cyclic(|context| PodContext {
            node: node.clone(),
            source,
            snapshots: publisher,
            volumes: volume_host::volumes(node.config.clone(), references.clone(), context.clone()),
            references,
            recent_troubles: Default::default(),
            retired: retired.clone(),
            predecessors,
        });
        if !assignment.removed {
            self.pods.insert(uid.clone(), snapshots.clone());
        }
        let arrival = if was_here { adopt(&context, &assignment) } else { Arrival::New };
        let (assignment, assignments) = watch::channel(assignment);
        self.handles.insert(
            uid.clone(),
            Handle { source, assignment, snapshots, retired, successor: None },
        );
        let span = debug_span!("pod", pod = context.pod().describe());
        self.tasks.spawn(supervise(context, assignments, arrival).map(|()| uid).instrument(span));
    }
}

fn adopt(context: &PodContext, Assignment { entry, removed, .. }: &Assignment) -> Arrival {
    let is_over = *removed || plan::final_phase(entry, &Default::default()).is_some();
    if is_over && let Some(pinning) = context.node.allocators.pinning() {
        pinning.forget(entry.uid());
    }
    let restore = || context.node.allocators.restore(&as_allocated(context, &entry.pod));
    Arrival::Adopted((!is_over).then(restore))
}

/// A bug that one pod brings out must not take the other pods' workers with it.
async fn supervise(
    context: Arc<PodContext>,
    assignments: watch::Receiver<Assignment>,
    mut arrival: Arrival,
) {
    loop {
        let work = Box::pin(Worker::new(context.clone(), assignments.clone(), arrival).run());
        match AssertUnwindSafe(work).catch_unwind().await {
            Ok(End::Gone) => return,
            Ok(End::StartAgain) => {}
            Err(_) => {
                let pod = context.pod().describe();
                tracing::error!(?pod, "a pod's worker panicked; a new one will adopt the pod");
                context.node.config.metrics.worker_panics.add(&[], 1.0);
                tokio::time::sleep(PAUSE_AFTER_PANIC).await;
            }
        }
        arrival = adopt(&context, &assignments.borrow());
    }
}
