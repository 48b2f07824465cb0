//! Working through the queues.

use std::{cell::Cell, sync::Mutex, time::Duration};

use podwright_core::backoff::Backoff;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tracing::{debug, warn};

use super::{
    hook::Hook,
    process::Failure,
    queues::{Queues, Run},
};
use crate::{Settings, lock};

const RETRY: Backoff = Backoff::from_secs(1, 30);
/// How long a binding that cannot be listed keeps the others from starting.
const PATIENCE_FOR_LISTS: Duration = Duration::from_secs(10);

pub(super) struct Engine {
    pub(super) hooks: Vec<Hook>,
    queues: Mutex<Queues>,
    changed: watch::Sender<()>,
    settings: watch::Receiver<Settings>,
}

impl Engine {
    pub(super) fn new(
        hooks: Vec<Hook>,
        queues: Queues,
        settings: watch::Receiver<Settings>,
    ) -> Self {
        Self { hooks, queues: Mutex::new(queues), changed: watch::Sender::new(()), settings }
    }

    pub(super) fn edit(&self, edit: impl FnOnce(&mut Queues)) {
        edit(&mut lock(&self.queues));
        self.changed.send_replace(());
    }

    /// Ends when every hook has had its first runs, or would have but for a pause.
    pub(super) async fn start(&self) {
        let listed = self.until(|queues, _| queues.is_listed().then_some(()));
        if timeout(PATIENCE_FOR_LISTS, listed).await.is_err() {
            for (hook, binding) in lock(&self.queues).unlisted() {
                let hook = &self.hooks[hook].program.name;
                warn!("the binding {binding:?} of {hook} cannot be listed yet; others start first");
            }
        }
        self.edit(Queues::open);
        self.until(|queues, paused| {
            (queues.starts_left() == 0 || (paused && queues.is_listed())).then_some(())
        })
        .await;
    }

    /// Runs the tasks of one queue, one at a time, for ever.
    pub(super) async fn work(&self, queue: usize) {
        let mut failures = 0_u32;
        loop {
            let runs = self.next(queue).await;
            let Run { hook, allow_failure, ref context, .. } = runs[0];
            let hook @ Hook { program, metrics, .. } = &self.hooks[hook];
            let (run, started) = (format!("{} for {context}", program.name), Instant::now());
            debug!("running the hook {run}");
            let (tasks, contexts): (Vec<_>, _) =
                runs.into_iter().map(|it| (it.task, it.context)).unzip();
            let outcome = hook.run(contexts).await;
            metrics.seconds.inc_by(started.elapsed().as_secs_f64());
            match &outcome {
                Ok(()) => metrics.succeeded.inc(),
                Err(Failure::Timeout(_)) => metrics.timed_out.inc(),
                Err(_) => metrics.failed.inc(),
            };
            match outcome {
                Ok(()) => {}
                // A hook that could not be started has not seen its context, and is always retried.
                Err(failure @ (Failure::Exit(_) | Failure::Timeout(_) | Failure::Patch(_)))
                    if allow_failure =>
                {
                    warn!("the hook {run} failed, which it may: {failure}");
                }
                Err(failure) => {
                    failures = failures.saturating_add(1);
                    // Every node may be failing on the same service.
                    let wait = RETRY.after(failures).mul_f64(0.75 + fastrand::f64() / 2.0);
                    warn!("the hook {run} failed: {failure}; it runs again in {wait:.1?}");
                    self.edit(|queues| {
                        tasks.into_iter().rev().for_each(|task| queues.retry(queue, task))
                    });
                    sleep(wait).await;
                    continue;
                }
            }
            failures = 0;
            self.edit(|queues| tasks.iter().for_each(|task| queues.finish(task)));
        }
    }

    /// The contexts of the next run. A hook that is over its rate holds up the queue.
    async fn next(&self, queue: usize) -> Vec<Run> {
        loop {
            let next = self.until(|queues, paused| {
                let wait = Cell::new(None);
                let may_run = |hook: usize| {
                    wait.set(self.hooks[hook].take_turn().err());
                    wait.get().is_none()
                };
                match (!paused).then(|| queues.take(queue, may_run))? {
                    Some(run) if self.hooks[run.hook].rate.is_some() => {
                        Some(Ok(queues.batch(queue, run)))
                    }
                    Some(run) => Some(Ok(vec![run])),
                    None => wait.get().map(Err),
                }
            });
            match next.await {
                Ok(runs) => {
                    // Events that need not wait for this Synchronization can run now.
                    self.changed.send_replace(());
                    return runs;
                }
                Err(wait) => sleep(wait).await,
            }
        }
    }

    /// Asks `check`, with whether hooks are paused, after every change until it has an answer.
    async fn until<T>(&self, check: impl Fn(&mut Queues, bool) -> Option<T>) -> T {
        let (mut changed, mut settings) = (self.changed.subscribe(), self.settings.clone());
        loop {
            let paused = settings.borrow_and_update().hooks_paused;
            let (answer, has_progressed) = {
                let mut queues = lock(&self.queues);
                let before = queues.starts_left();
                (check(&mut queues, paused), queues.starts_left() != before)
            };
            // Taking a task can start a binding that has no first run, which others wait for.
            if has_progressed {
                self.changed.send_replace(());
            }
            if let Some(answer) = answer {
                return answer;
            }
            tokio::select! {
                _ = changed.changed() => {}
                Ok(()) = settings.changed() => {}
            }
        }
    }
}
