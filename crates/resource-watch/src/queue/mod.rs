//! A queue of keys that need a fresh look.

mod retry;
mod schedule;

use std::{
    fmt,
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

pub use self::retry::Retry;
pub(crate) use self::retry::jittered;
use self::schedule::{Next, Schedule};
use crate::lock;

/// A queue of keys to work on, first come first served. Cheap to clone.
///
/// - A key that is added many times while it waits runs once.
/// - A key never runs twice at once. If it is added while it runs, it runs again afterwards.
/// - A key that fails is retried, as [`Retry`] says, until it succeeds. Adding it runs it at once.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let queue = resource_watch::WorkQueue::new();
/// queue.add("web");
/// queue.add("web");
/// queue.next().await.succeed();
/// assert_eq!(queue.stats().waiting, 0);
/// # }
/// ```
#[derive(Clone)]
pub struct WorkQueue<K>(Arc<Shared<K>>);

struct Shared<K> {
    schedule: Mutex<Schedule<K>>,
    changed: Notify,
}

/// A snapshot of a [`WorkQueue`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// Keys that wait for a worker, a delay or a retry.
    pub waiting: usize,
    /// Keys that are being worked on.
    pub running: usize,
    /// Runs that succeeded.
    pub succeeded: u64,
    /// Runs that failed, panicked or were abandoned.
    pub failed: u64,
}

pub(crate) type Attempt<'a> = BoxFuture<'a, Result<(), String>>;

impl<K: Ord + Clone> WorkQueue<K> {
    /// An empty queue with the default [`Retry`].
    pub fn new() -> Self {
        Self::with_retry(Retry::default())
    }

    /// An empty queue.
    pub fn with_retry(retry: Retry) -> Self {
        let schedule = Mutex::new(Schedule::new(retry));
        Self(Arc::new(Shared { schedule, changed: Notify::new() }))
    }

    /// Runs `key` as soon as a worker is free.
    pub fn add(&self, key: K) {
        self.add_after(key, Duration::ZERO);
    }

    /// Runs `key` after `delay` at the latest. A run that starts sooner takes the place of this one.
    pub fn add_after(&self, key: K, delay: Duration) {
        lock(&self.0.schedule).add(key, Instant::now(), delay, false);
        self.0.changed.notify_waiters();
    }

    /// Waits for a key to be due. Nothing is lost if this future is dropped, as in `select!`.
    pub async fn next(&self) -> Work<K> {
        loop {
            let changed = self.0.changed.notified();
            let next = lock(&self.0.schedule).take(Instant::now());
            match next {
                Next::Run { key, failures } => {
                    return Work { queue: self.clone(), key, failures, succeeded: false };
                }
                Next::At(due) => timeout_at(due, changed).await.unwrap_or(()),
                Next::Idle => changed.await,
            }
        }
    }

    /// The depth and the counters as of now.
    pub fn stats(&self) -> QueueStats {
        lock(&self.0.schedule).stats()
    }

    pub(crate) fn cancel(&self, key: &K) {
        lock(&self.0.schedule).cancel(key);
    }

    pub(crate) fn set_retry(&self, retry: Retry) {
        lock(&self.0.schedule).retry = retry;
    }
}

impl<K: Ord + Clone + fmt::Display + Send + Sync> WorkQueue<K> {
    /// Gives each key to `handle`, up to `workers` of them at once, for as long as it is polled.
    /// An error or a panic is logged under `name`, and the key is retried.
    pub async fn run<F, E>(&self, name: &str, workers: usize, handle: impl Fn(K) -> F + Sync)
    where
        F: Future<Output = Result<(), E>> + Send,
        E: fmt::Display,
    {
        self.drive(name, workers, &|key| attempt(handle(key))).await;
    }

    pub(crate) async fn drive<'a>(
        &self,
        name: &str,
        workers: usize,
        handle: &(dyn Fn(K) -> Attempt<'a> + Sync),
    ) {
        let perform = |work: Work<K>| async move {
            let attempt = AssertUnwindSafe(async { handle(work.key.clone()).await });
            match attempt.catch_unwind().await.unwrap_or_else(|_| Err("it panicked".into())) {
                Ok(()) => work.succeed(),
                Err(error) => log_failure(name, &work.key, work.failures, &error),
            }
        };
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(()) = running.next() => {}
                work = self.next(), if running.len() < workers.max(1) => running.push(perform(work)),
            }
            // A handler that never waits, on a queue that never empties, must not keep the thread.
            tokio::task::yield_now().await;
        }
    }
}

pub(crate) fn attempt<'a, E: fmt::Display>(
    run: impl Future<Output = Result<(), E>> + Send + 'a,
) -> Attempt<'a> {
    Box::pin(run.map(|outcome| outcome.map_err(|error| format!("{error:#}"))))
}

/// A key that keeps failing is warned of ever more rarely.
fn log_failure(name: &str, key: &dyn fmt::Display, earlier_failures: u32, error: &str) {
    let attempt = u64::from(earlier_failures) + 1;
    let message =
        format!("handler {name} failed on {key}, attempt {attempt}: {error} (will retry)");
    if attempt.is_power_of_two() {
        tracing::warn!("{message}");
    } else {
        tracing::debug!("{message}");
    }
}

impl<K: Ord + Clone> Default for WorkQueue<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Ord + Clone> fmt::Debug for WorkQueue<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WorkQueue").field(&self.stats()).finish()
    }
}

/// The sole right to work on a key. Dropping it without [`succeed`](Self::succeed) is a failure,
/// so an early return, a panic or a cancelled task leads to a retry.
#[derive(Debug)]
#[must_use = "dropped work counts as failed"]
pub struct Work<K: Ord + Clone> {
    queue: WorkQueue<K>,
    key: K,
    failures: u32,
    succeeded: bool,
}

impl<K: Ord + Clone> Work<K> {
    /// What to work on.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// How often this key has failed since it last succeeded.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Ends the work, and resets the key's back-off.
    pub fn succeed(mut self) {
        self.succeeded = true;
    }
}

impl<K: Ord + Clone> Drop for Work<K> {
    fn drop(&mut self) {
        lock(&self.queue.0.schedule).finish(&self.key, self.succeeded, Instant::now());
        self.queue.0.changed.notify_waiters();
    }
}
