//! Pins containers to CPUs and NUMA nodes: keeps the books, on disk too, and the runtime in step.

mod allocator;
mod books;
mod config;
mod enforce;
mod store;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::{backoff::Backoff, error::chain, pod::PodExt, sync::lock};
use podwright_runtime::{Cpuset, Runtime};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::warn;

use self::{books::Books, enforce::Enforcer, store::Store};
pub use self::{config::PinningConfig, enforce::Starting};
use crate::{ReservationId, Warning, topology::TopologyManager};

const REASON: &str = "FailedPinning";
const BACKOFF: Backoff = Backoff::from_secs(1, 60);

impl PinningConfig {
    /// Whether containers may still be pinned by an earlier policy. A [`Pinning`] with no policy
    /// sets them free. It blocks.
    pub fn is_left_over(root_dir: &Path) -> bool {
        store::is_left_over(root_dir)
    }
}

/// The [`Allocator`](crate::Allocator) of exclusive CPUs and of memory on NUMA nodes. Clones share it.
///
/// A pod manager calls [`recover`](Self::recover) once, then keeps [`run`](Self::run) going, and
/// calls [`before_start`](Self::before_start) for each container.
#[derive(Clone)]
pub struct Pinning(Arc<Shared>);

struct Shared {
    books: Arc<Mutex<Books>>,
    /// The pods' UIDs.
    reservations: Mutex<BTreeMap<ReservationId, String>>,
    /// The runtime or the disk may be behind the books.
    changed: Arc<Notify>,
    enforcer: Enforcer,
    store: Store,
    /// All CPUs and memory nodes.
    everywhere: Cpuset,
}

impl Pinning {
    /// It keeps the kubelet's checkpoints in `root_dir`.
    pub fn new(
        config: &PinningConfig,
        root_dir: impl Into<PathBuf>,
        runtime: Arc<dyn Runtime>,
    ) -> Self {
        let machine = &config.machine;
        let books = Arc::new(Mutex::new(Books::new(config)));
        let changed = Arc::new(Notify::new());
        Self(Arc::new(Shared {
            enforcer: Enforcer::new(runtime, books.clone(), changed.clone()),
            store: Store::new(root_dir.into()),
            reservations: Mutex::default(),
            everywhere: Cpuset { cpus: machine.cpu_ids(), memory_nodes: machine.memory_node_ids() },
            books,
            changed,
        }))
    }

    /// Finds out what an earlier agent or a kubelet gave out: from the checkpoints or, if these are
    /// of no use, from the runtime, for which it waits.
    pub async fn recover(self) {
        let Shared { books, enforcer, store, everywhere, .. } = &*self.0;
        let lost = store.load(books).await;
        let mut loosened = Cpuset::default();
        if lost.cpus && self.books().cpus.is_none() {
            loosened.cpus = everywhere.cpus.clone();
        }
        if lost.memory && self.books().memory.is_none() {
            loosened.memory_nodes = everywhere.memory_nodes.clone();
        }
        for failures in 1.. {
            match enforcer.survey(lost.cpus || lost.memory, &loosened).await {
                Ok(running) => {
                    self.books().recall_cpus(if lost.cpus { &running } else { &[] });
                    return self.books().recall_memory(if lost.memory { &running } else { &[] });
                }
                Err(error) if failures == 1 => warn!("cannot tell which CPUs are taken: {error}"),
                Err(_) => {}
            }
            sleep(BACKOFF.after(failures)).await;
        }
    }

    /// Brings the checkpoints and the running containers in line after each change.
    pub async fn run(self) -> Infallible {
        let Shared { books, enforcer, store, changed, .. } = &*self.0;
        let mut tries = 0_u32;
        loop {
            let swept = enforcer.sweep().await;
            // Until all containers are set free, the old checkpoint is the reminder to do it.
            let saved = if enforcer.is_loosening() { Ok(()) } else { store.save(books).await };
            let trouble = swept.err().map(|it| chain(&it)).or(saved.err().map(|it| chain(&it)));
            if let Some(trouble) = trouble.as_ref().filter(|_| tries == 0) {
                warn!("{trouble}; will keep trying");
            }
            if trouble.is_none() && !enforcer.has_doubts() {
                tries = 0;
                changed.notified().await;
            } else {
                tries = tries.saturating_add(1);
                let _unchanged = timeout(BACKOFF.after(tries), changed.notified()).await;
            }
        }
    }

    /// Moves all other containers off the CPUs that this one has to itself, and this one to its
    /// cpuset if that is not the one that it was `created_with`.
    pub async fn before_start(
        &self,
        pod: &Pod,
        name: &str,
        id: &str,
        created_with: Option<Cpuset>,
    ) -> Result<Starting, Warning> {
        let starting = self.0.enforcer.before_start(pod.uid(), name, id, created_with).await;
        starting.map_err(|error| Warning::new(REASON, chain(&error)))
    }

    /// Frees what was recovered for a pod that is not going to be restored.
    pub fn forget(&self, uid: &str) {
        if self.books().release(uid) {
            self.0.changed.notify_one();
        }
    }

    /// The pod's containers that need no CPU quota, since their CPUs are their limit.
    pub fn unthrottled(&self, pod: &Pod) -> Vec<String> {
        let books = self.books();
        let cpus = books.cpus.as_ref().filter(|cpus| !cpus.config.keeps_quota);
        let is_pinned =
            |name: &&String| cpus.is_some_and(|it| it.exclusive(pod.uid(), name).is_some());
        pod.all_containers().map(|container| &container.name).filter(is_pinned).cloned().collect()
    }

    pub(crate) fn topology(&self) -> Arc<TopologyManager> {
        self.books().topology.clone()
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        lock(&self.0.books)
    }
}

impl fmt::Debug for Pinning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pinning").finish_non_exhaustive()
    }
}
