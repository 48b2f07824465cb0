//! Keeps each container on the cpuset that the books give it.
//!
//! It goes by the runtime's own list, so it also moves the containers of pods that no source has
//! claimed yet.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use podwright_core::{id_set::IdSet, sync::lock};
use podwright_runtime::{Cpuset, Cpusets, LiveContainer, Runtime, RuntimeError};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use super::books::Books;

/// Each may run a process of the runtime.
const MOVES_AT_ONCE: usize = 16;
/// A container that stays created for longer is not being started.
const START_TIME: Duration = Duration::from_secs(10);
/// Nothing tells of the end of a start whose answer was lost.
const START_POLL: Duration = Duration::from_millis(100);

pub(super) struct Enforcer {
    runtime: Arc<dyn Runtime>,
    books: Arc<Mutex<Books>>,
    changed: Arc<Notify>,
    known: watch::Sender<Known>,
    sweeping: tokio::sync::Mutex<()>,
}

/// By container ID.
#[derive(Default)]
struct Known {
    /// Running containers. Any that is missing may be anywhere.
    applied: BTreeMap<String, Arc<Cpuset>>,
    /// These cannot be moved until their start has ended.
    starting: BTreeMap<String, Arc<Cpuset>>,
    /// Created containers that the runtime may be starting by itself, and since when.
    doubted: BTreeMap<String, Instant>,
    /// Where to let containers run that an earlier policy had confined.
    loosened: Cpuset,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum EnforceError {
    #[error("this container runtime cannot pin containers")]
    Unsupported,
    #[error("cannot list the containers")]
    List(#[source] RuntimeError),
    #[error("cannot change the cpuset of the container {name:?} of the pod {pod_uid:?}")]
    Move { pod_uid: String, name: String, source: RuntimeError },
}

/// A container's start, for whose end the next owner of its CPUs waits.
#[must_use]
pub struct Starting {
    id: String,
    has_succeeded: bool,
    known: watch::Sender<Known>,
    /// Whether the books have moved on from a cpuset.
    is_outdated: Box<dyn Fn(&Cpuset) -> bool + Send + Sync>,
    changed: Arc<Notify>,
}

impl Starting {
    /// The container runs. Without this, it is not known whether it does.
    pub fn succeeded(mut self) {
        self.has_succeeded = true;
    }
}

impl Drop for Starting {
    fn drop(&mut self) {
        self.known.send_modify(|known| {
            let Some((id, cpuset)) = known.starting.remove_entry(&self.id) else { return };
            if !self.has_succeeded || (self.is_outdated)(&cpuset) {
                self.changed.notify_one();
            }
            if self.has_succeeded {
                known.doubted.remove(&id);
                known.applied.insert(id, cpuset);
            } else {
                known.doubted.entry(id).or_insert_with(Instant::now);
            }
        });
    }
}

impl Enforcer {
    pub(super) fn new(
        runtime: Arc<dyn Runtime>,
        books: Arc<Mutex<Books>>,
        changed: Arc<Notify>,
    ) -> Self {
        Self { runtime, books, changed, known: Default::default(), sweeping: Default::default() }
    }

    fn cpusets(&self) -> Result<&dyn Cpusets, EnforceError> {
        self.runtime.cpusets().ok_or(EnforceError::Unsupported)
    }

    /// Whether there is nothing to hold containers to.
    fn is_idle(&self) -> bool {
        !self.is_loosening() && matches!(*lock(&self.books), Books { cpus: None, memory: None, .. })
    }

    pub(super) fn is_loosening(&self) -> bool {
        self.known.borrow().loosened != Cpuset::default()
    }

    pub(super) fn has_doubts(&self) -> bool {
        !self.known.borrow().doubted.is_empty()
    }

    /// Notes the starts that an earlier agent may have begun. If it `reads`, it returns the
    /// cpusets of all containers.
    pub(super) async fn survey(
        &self,
        reads: bool,
        loosened: &Cpuset,
    ) -> Result<Vec<(LiveContainer, Cpuset)>, RuntimeError> {
        self.known.send_modify(|known| known.loosened = loosened.clone());
        let Some(runtime) = self.runtime.cpusets().filter(|_| !self.is_idle()) else {
            return Ok(Vec::new());
        };
        let mut found = Vec::new();
        for container in runtime.live_containers().await? {
            if !container.is_running {
                self.known
                    .send_modify(|it| _ = it.doubted.insert(container.id.clone(), Instant::now()));
            }
            if reads {
                let cpuset = runtime.cpuset(&container.id).await?;
                found.push((container, cpuset));
            }
        }
        Ok(found)
    }

    pub(super) async fn before_start(
        &self,
        uid: &str,
        name: &str,
        id: &str,
        mut actual: Option<Cpuset>,
    ) -> Result<Starting, EnforceError> {
        let exclusive = lock(&self.books).exclusive(uid, name).cloned();
        if let Some(cpus) = exclusive {
            self.clear(&cpus, id).await?;
        }
        let (books, owner) = (self.books.clone(), (uid.to_owned(), name.to_owned()));
        let wanted = move || lock(&books).cpusets()(&owner.0, &owner.1);
        loop {
            let cpuset = wanted();
            if satisfies(actual.as_ref(), &cpuset) {
                if !self.is_idle() {
                    self.known
                        .send_modify(|known| _ = known.starting.insert(id.into(), cpuset.into()));
                }
                return Ok(Starting {
                    id: id.into(),
                    has_succeeded: false,
                    known: self.known.clone(),
                    is_outdated: Box::new(move |given| !satisfies(Some(given), &wanted())),
                    changed: self.changed.clone(),
                });
            }
            self.cpusets()?.set_cpuset(id, &cpuset).await.map_err(move_error(uid, name))?;
            actual = Some(cpuset);
        }
    }

    /// Returns once no container but their owner, `id`, can run on `cpus`.
    async fn clear(&self, cpus: &IdSet, id: &str) -> Result<(), EnforceError> {
        let may_use = |cpuset: &Cpuset| cpuset.cpus.is_empty() || !cpuset.cpus.is_disjoint(cpus);
        let mut known = self.known.subscribe();
        let _sender_is_ours =
            known.wait_for(|it| !it.starting.values().any(|it| may_use(it))).await.is_ok();
        loop {
            let mut stuck = self.move_all().await?.into_iter();
            // One that has failed to grow is in nobody's way.
            let in_the_way = stuck.find(|(was, _)| was.as_deref().is_none_or(may_use));
            in_the_way.map_or(Ok(()), |(_, error)| Err(error))?;
            let is_pending =
                |(other, since): (&String, &Instant)| other != id && since.elapsed() < START_TIME;
            if !self.known.borrow().doubted.iter().any(is_pending) {
                return Ok(());
            }
            sleep(START_POLL).await;
        }
    }

    pub(super) async fn sweep(&self) -> Result<(), EnforceError> {
        if self.is_idle() {
            return Ok(());
        }
        self.move_all().await?.pop().map_or(Ok(()), |(_, error)| Err(error))?;
        self.known.send_modify(|known| {
            if known.doubted.is_empty() {
                known.loosened = Cpuset::default();
            }
        });
        Ok(())
    }

    /// Returns a failure for each container that is not where it should be, with where it was.
    async fn move_all(&self) -> Result<Vec<(Option<Arc<Cpuset>>, EnforceError)>, EnforceError> {
        let (runtime, _sweeping) = (self.cpusets()?, self.sweeping.lock().await);
        let list = async || runtime.live_containers().await.map_err(EnforceError::List);
        let moves = self.plan(Instant::now(), list().await?);
        let moves = Vec::from_iter(moves.into_iter().map(|it| self.carry_out(runtime, it)));
        let outcomes: Vec<_> = stream::iter(moves).buffer_unordered(MOVES_AT_ONCE).collect().await;
        let mut failed = Vec::from_iter(outcomes.into_iter().flatten());
        if !failed.is_empty() {
            // A container that has just exited cannot be moved, and need not be.
            let live = list().await?;
            failed.retain(|(it, _)| live.contains(&it.container));
        }
        let explain = |(Move { container, from, .. }, error)| {
            (from, move_error(&container.pod_uid, &container.name)(error))
        };
        Ok(failed.into_iter().map(explain).collect())
    }

    fn plan(&self, asked_at: Instant, live: Vec<LiveContainer>) -> Vec<Move> {
        let mut moves = Vec::<Move>::new();
        self.known.send_modify(|Known { applied, starting, doubted, loosened }| {
            let books = lock(&self.books);
            let cpusets = books.cpusets();
            doubted.retain(|id, since| {
                let is_created = live.iter().any(|it| it.id == *id && !it.is_running);
                is_created || *since > asked_at || starting.contains_key(id)
            });
            let mut before = std::mem::take(applied);
            for container in live.into_iter().filter(|it| !starting.contains_key(&it.id)) {
                let from = before.remove(&container.id);
                // The list may be older than the end of its start.
                if from.is_none() && !container.is_running {
                    continue;
                }
                let mut to = cpusets(&container.pod_uid, &container.name);
                to.cpus.extend(&loosened.cpus);
                to.memory_nodes.extend(&loosened.memory_nodes);
                if satisfies(from.as_deref(), &to) {
                    applied.extend(from.map(|cpuset| (container.id, cpuset)));
                } else {
                    // Most go to the shared CPUs, of which one copy is enough.
                    let same = moves.iter().find(|it| *it.to == to).map(|it| it.to.clone());
                    moves.push(Move { container, from, to: same.unwrap_or_else(|| to.into()) });
                }
            }
        });
        moves
    }

    async fn carry_out(&self, runtime: &dyn Cpusets, it: Move) -> Option<(Move, RuntimeError)> {
        if let Err(error) = runtime.set_cpuset(&it.container.id, &it.to).await {
            return Some((it, error));
        }
        self.known.send_modify(|known| _ = known.applied.insert(it.container.id, it.to));
        None
    }
}

struct Move {
    container: LiveContainer,
    from: Option<Arc<Cpuset>>,
    to: Arc<Cpuset>,
}

/// An empty part of `wanted` asks for nothing.
fn satisfies(actual: Option<&Cpuset>, wanted: &Cpuset) -> bool {
    let is_met = |part: fn(&Cpuset) -> &IdSet| {
        part(wanted).is_empty() || actual.map(part) == Some(part(wanted))
    };
    is_met(|it| &it.cpus) && is_met(|it| &it.memory_nodes)
}

fn move_error(uid: &str, name: &str) -> impl FnOnce(RuntimeError) -> EnforceError {
    move |source| EnforceError::Move { pod_uid: uid.into(), name: name.into(), source }
}
