//! From the task at the head of a queue to a run, with its binding context.

use std::collections::BTreeMap;

use super::{Phase, Queues, Run, Task, Tracked};
use crate::hooks::context::{BindingContext, Cause};

/// Each context of a batch has its own snapshots.
pub(super) const MAX_BATCH_BYTES: usize = 4 << 20;

impl Queues {
    /// Takes the first task that can run, and goes past those that run no hook.
    fn pop(&mut self, queue: usize, is_wanted: impl Fn(&Task, &[Tracked]) -> bool) -> Option<Task> {
        loop {
            let bindings = &self.bindings;
            let has_started = |binding: usize| bindings[binding].phase == Phase::Started;
            let is_silent = |task: &Task| matches!(task, Task::Start { binding } if !bindings[*binding].runs_at_start);
            let task = self.queues[queue].edit(|tasks| {
                let at =
                    tasks.iter().position(|it| it.follows_start_of().is_none_or(has_started))?;
                (is_silent(&tasks[at]) || is_wanted(&tasks[at], bindings))
                    .then(|| tasks.remove(at))?
            })?;
            if !is_silent(&task) {
                return Some(task);
            }
            self.finish(&task);
        }
    }

    /// The queue's next run, if `may_run` allows its hook. Snapshots are as of now.
    pub(in crate::hooks) fn take(
        &mut self,
        queue: usize,
        may_run: impl Fn(usize) -> bool,
    ) -> Option<Run> {
        let task = self.pop(queue, |task, bindings| match *task {
            Task::Startup { hook } => may_run(hook),
            Task::Start { binding }
            | Task::Synchronization { binding }
            | Task::Trigger { binding }
            | Task::Event { binding, .. } => may_run(bindings[binding].hook),
        })?;
        Some(self.prepare(task))
    }

    /// `first`, and the events, schedules and groups of its hook that come right after it.
    pub(in crate::hooks) fn batch(&mut self, queue: usize, first: Run) -> Vec<Run> {
        let joins = |task: &Task, bindings: &[Tracked]| match *task {
            Task::Event { binding, .. } | Task::Trigger { binding } => {
                let Tracked { hook, config, .. } = &bindings[binding];
                (*hook, config.allow_failure) == (first.hook, first.allow_failure)
            }
            _ => false,
        };
        let (mut rest, mut bytes) = (Vec::new(), first.context.bytes());
        while bytes < MAX_BATCH_BYTES
            && joins(&first.task, &self.bindings)
            && let Some(task) = self.pop(queue, joins)
        {
            let run = self.prepare(task);
            bytes += run.context.bytes();
            rest.push(run);
        }
        [first].into_iter().chain(rest).collect()
    }

    fn prepare(&mut self, task: Task) -> Run {
        let (binding, cause) = match task {
            Task::Startup { hook } => {
                let (binding, snapshots) = ("onStartup".into(), BTreeMap::new());
                let context = BindingContext { binding, cause: None, snapshots };
                return Run { task, hook, context, allow_failure: false };
            }
            Task::Start { binding } => (binding, self.start(binding)),
            Task::Synchronization { binding } => (binding, self.synchronize(binding)),
            Task::Trigger { binding } => (binding, Cause::Schedule),
            Task::Event { binding, change, ref item } => {
                (binding, Cause::Event { change, item: item.clone() })
            }
        };
        let Tracked { config, hook, snapshots: sources, .. } = &self.bindings[binding];
        // The bindings of a group need no names, and so may share one.
        let mut snapshots = BTreeMap::<_, Vec<_>>::new();
        for Tracked { config, view, .. } in sources.iter().map(|&source| &self.bindings[source]) {
            snapshots.entry(config.name.clone()).or_default().extend(view.snapshot());
        }
        let cause = Some(config.group.clone().map_or(cause, |name| Cause::Group { name }));
        let context = BindingContext { binding: config.name.clone(), cause, snapshots };
        Run { task, hook: *hook, context, allow_failure: config.allow_failure }
    }

    /// One run starts a whole group.
    fn start(&mut self, binding: usize) -> Cause {
        for peer in self.peers(binding) {
            let Tracked { phase, runs_at_start, is_covered, config, .. } = &mut self.bindings[peer];
            if *phase == Phase::Starting {
                (*runs_at_start, *is_covered) = (peer == binding, false);
                if !config.waits_for_synchronization {
                    *phase = Phase::Started;
                }
            }
        }
        self.synchronize(binding)
    }

    /// What waits for the binding is older than this snapshot, so it goes.
    fn synchronize(&mut self, binding: usize) -> Cause {
        let Tracked { queue, view, is_covered, .. } = &mut self.bindings[binding];
        *is_covered = false;
        self.queues[*queue].edit(|tasks| tasks.retain(|it| it.follows_start_of() != Some(binding)));
        Cause::Synchronization { objects: view.snapshot() }
    }
}
