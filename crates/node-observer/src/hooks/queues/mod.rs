//! What runs next, and with which binding context. No I/O and no clock.

mod queue;
mod take;
#[cfg(test)]
mod tests;
mod view;

use std::sync::Arc;

pub(super) use self::queue::Task;
use self::{
    queue::Queue,
    view::{Event, View},
};
use super::{
    config::{Binding, Config, MAIN_QUEUE},
    context::BindingContext,
    metrics::Metrics,
    object::{Id, Item},
};

const MAIN: usize = 0;

pub(super) struct Queues {
    queues: Vec<Queue>,
    bindings: Vec<Tracked>,
    /// The `Startup` and `Start` tasks that have not finished, queued or not.
    starts_left: usize,
    /// Until then no binding starts, so that they do so in order.
    is_open: bool,
}

struct Tracked {
    config: Arc<Binding>,
    hook: usize,
    queue: usize,
    snapshots: Vec<usize>,
    view: View,
    /// How many of its objects and its namespaces have yet to be listed.
    lists_left: u8,
    phase: Phase,
    /// Whether its `Start` runs the hook.
    runs_at_start: bool,
    /// A Synchronization is to come, and will tell what events would.
    is_covered: bool,
}

#[derive(PartialEq)]
enum Phase {
    Listing,
    Starting,
    Started,
}

/// A task that was taken from its queue. Hand it back to `finish` or `retry`.
pub(super) struct Run {
    pub(super) task: Task,
    pub(super) hook: usize,
    pub(super) context: BindingContext,
    pub(super) allow_failure: bool,
}

impl Queues {
    /// Hooks are numbered as in `hooks`, and bindings through all of them.
    pub(super) fn new(hooks: Vec<Config>, metrics: &Metrics) -> Self {
        let new_queue = |name: &str| Queue::new(name.into(), metrics.of_queue(name));
        let (mut queues, mut bindings) = (vec![new_queue(MAIN_QUEUE)], Vec::new());
        let mut at_startup = Vec::new();
        for (hook, config) in hooks.into_iter().enumerate() {
            at_startup.extend(config.on_startup.map(|order| (order, hook)));
            let first = bindings.len();
            let configs: Vec<_> = config.bindings.into_iter().map(Arc::new).collect();
            for config in &configs {
                let known = queues.iter().position(|queue| queue.name == config.queue);
                let queue = known.unwrap_or_else(|| {
                    queues.push(new_queue(&config.queue));
                    queues.len() - 1
                });
                let snapshots =
                    (0..configs.len()).filter(|&at| config.gets_snapshot_of(&configs[at]));
                let selects_namespaces = config.selection.namespace_labels.is_some();
                bindings.push(Tracked {
                    hook,
                    queue,
                    snapshots: snapshots.map(|at| first + at).collect(),
                    view: View::new(selects_namespaces),
                    lists_left: u8::from(config.has_objects()) + u8::from(selects_namespaces),
                    phase: Phase::Listing,
                    runs_at_start: config.on_synchronization,
                    is_covered: config.on_synchronization,
                    config: config.clone(),
                });
            }
        }
        at_startup.sort_unstable();
        let starts_left = at_startup.len() + bindings.len();
        let at_startup = at_startup.into_iter().map(|(_, hook)| Task::Startup { hook });
        queues[MAIN].edit(|tasks| tasks.extend(at_startup));
        Self { queues, bindings, starts_left, is_open: false }
    }

    pub(super) fn count(&self) -> usize {
        self.queues.len()
    }

    /// Each binding, after the index of its hook.
    pub(super) fn bindings(&self) -> impl Iterator<Item = (usize, Arc<Binding>)> {
        self.bindings.iter().map(|binding| (binding.hook, binding.config.clone()))
    }

    pub(super) fn is_listed(&self) -> bool {
        self.unlisted().next().is_none()
    }

    /// The name of each binding that is not listed, after the index of its hook.
    pub(super) fn unlisted(&self) -> impl Iterator<Item = (usize, &str)> {
        let unlisted = self.bindings.iter().filter(|binding| binding.lists_left > 0);
        unlisted.map(|binding| (binding.hook, &*binding.config.name))
    }

    pub(super) fn starts_left(&self) -> usize {
        self.starts_left
    }

    /// Starts the bindings that are listed, in order, and from now on each as soon as it is.
    pub(super) fn open(&mut self) {
        self.is_open = true;
        for binding in 0..self.bindings.len() {
            let Tracked { phase, snapshots, .. } = &self.bindings[binding];
            let is_listed = |it: &usize| self.bindings[*it].lists_left == 0;
            if *phase == Phase::Listing && is_listed(&binding) && snapshots.iter().all(is_listed) {
                self.bindings[binding].phase = Phase::Starting;
                self.queues[MAIN].edit(|tasks| tasks.push_back(Task::Start { binding }));
            }
        }
    }

    /// The first list of the binding's objects, or of its namespaces, is complete.
    pub(super) fn listed(&mut self, binding: usize) {
        self.bindings[binding].lists_left -= 1;
        if self.is_open {
            self.open();
        }
    }

    pub(super) fn put(&mut self, binding: usize, item: Item) {
        let event = self.bindings[binding].view.put(Arc::new(item));
        self.push(binding, event);
    }

    pub(super) fn remove(&mut self, binding: usize, id: &Id, last: Option<Item>) {
        let event = self.bindings[binding].view.remove(id, last.map(Arc::new));
        self.push(binding, event);
    }

    pub(super) fn set_namespace(&mut self, binding: usize, name: &str, matches: bool) {
        for event in self.bindings[binding].view.set_namespace(name, matches) {
            self.push(binding, Some(event));
        }
    }

    fn push(&mut self, binding: usize, event: Option<Event>) {
        let Tracked { config, queue, lists_left, is_covered, .. } = &self.bindings[binding];
        if let Some((change, item)) = event
            && *lists_left == 0
            && !is_covered
            && config.on_events.contains(&change)
        {
            if config.group.is_some() {
                return self.trigger(binding);
            }
            for overflowed in self.queues[*queue].push_event(binding, change, item) {
                self.bindings[overflowed].is_covered = true;
            }
        }
    }

    /// Asks for a run of a schedule or a group. One that waits already will do, since its snapshots
    /// are yet to be taken.
    pub(super) fn trigger(&mut self, binding: usize) {
        let peers = self.peers(binding);
        self.queues[self.bindings[binding].queue].edit(|tasks| {
            let will_do =
                |task: &Task| matches!(task, Task::Trigger { binding } if peers.contains(binding));
            if !tasks.iter().any(will_do) {
                tasks.push_back(Task::Trigger { binding });
            }
        });
    }

    /// The binding, and the others of its group.
    fn peers(&self, binding: usize) -> Vec<usize> {
        let Tracked { hook, config, .. } = &self.bindings[binding];
        let is_peer = |it: &Tracked| it.hook == *hook && it.config.shares_group_with(config);
        (0..self.bindings.len())
            .filter(|&at| at == binding || is_peer(&self.bindings[at]))
            .collect()
    }

    pub(super) fn finish(&mut self, task: &Task) {
        if let Task::Start { binding } = *task {
            self.bindings[binding].phase = Phase::Started;
        }
        self.starts_left -= usize::from(task.follows_start_of().is_none());
    }

    /// Puts a failed task back at the head, unless the queue overflowed while it ran.
    pub(super) fn retry(&mut self, queue: usize, task: Task) {
        if !task.follows_start_of().is_some_and(|binding| self.bindings[binding].is_covered) {
            self.queues[queue].edit(|tasks| tasks.push_front(task));
        }
    }
}
