//! One named queue, and its bounds.

use std::{collections::VecDeque, sync::Arc};

use crate::hooks::{config::Change, metrics::QueueMetrics, object::Item};

/// From this many waiting runs on, an object's Modified events merge.
pub(super) const MERGE_FROM: usize = 100;
pub(super) const MAX_LENGTH: usize = 1000;
pub(super) const MAX_BYTES: usize = 16 << 20;

/// A run that is due. Hooks and bindings go by their index.
pub(in crate::hooks) enum Task {
    Startup {
        hook: usize,
    },
    /// A binding's first Synchronization, even if the hook does not want it.
    Start {
        binding: usize,
    },
    /// In place of the events that overflowed.
    Synchronization {
        binding: usize,
    },
    /// For a schedule or a group, which bring nothing but snapshots.
    Trigger {
        binding: usize,
    },
    Event {
        binding: usize,
        change: Change,
        item: Arc<Item>,
    },
}

impl Task {
    /// The binding that must have started before this can run.
    pub(super) fn follows_start_of(&self) -> Option<usize> {
        match *self {
            Self::Synchronization { binding }
            | Self::Trigger { binding }
            | Self::Event { binding, .. } => Some(binding),
            Self::Startup { .. } | Self::Start { .. } => None,
        }
    }
}

pub(super) struct Queue {
    pub(super) name: String,
    /// Without the one that is running.
    tasks: VecDeque<Task>,
    metrics: QueueMetrics,
}

impl Queue {
    pub(super) fn new(name: String, metrics: QueueMetrics) -> Self {
        Self { name, tasks: VecDeque::new(), metrics }
    }

    pub(super) fn edit<T>(&mut self, edit: impl FnOnce(&mut VecDeque<Task>) -> T) -> T {
        let outcome = edit(&mut self.tasks);
        if self.tasks.is_empty() {
            self.tasks.shrink_to(4);
        }
        self.metrics.length.set(self.tasks.len() as i64);
        outcome
    }

    /// Returns the bindings whose events were replaced by a Synchronization, if it overflowed.
    pub(super) fn push_event(
        &mut self,
        binding: usize,
        change: Change,
        item: Arc<Item>,
    ) -> Vec<usize> {
        if change == Change::Modified
            && self.tasks.len() >= MERGE_FROM
            && let Some((Change::Modified, waiting)) = self.last_event(binding, &item)
        {
            *waiting = item;
            self.metrics.merged.inc();
        } else {
            self.edit(|tasks| tasks.push_back(Task::Event { binding, change, item }));
        }
        let bytes = self.tasks.iter().map(|task| match task {
            Task::Event { item, .. } => item.bytes(),
            _ => 0,
        });
        if self.tasks.len() > MAX_LENGTH || bytes.sum::<usize>() > MAX_BYTES {
            self.overflow()
        } else {
            Vec::new()
        }
    }

    fn last_event(&mut self, of: usize, about: &Item) -> Option<(Change, &mut Arc<Item>)> {
        self.tasks.iter_mut().rev().find_map(|task| match task {
            Task::Event { binding, change, item } if *binding == of && item.id == about.id => {
                Some((*change, item))
            }
            _ => None,
        })
    }

    fn overflow(&mut self) -> Vec<usize> {
        let (mut bindings, mut events) = (Vec::new(), 0);
        self.edit(|tasks| {
            tasks.retain(|task| {
                let Task::Event { binding, .. } = task else { return true };
                if !bindings.contains(binding) {
                    bindings.push(*binding);
                }
                events += 1;
                false
            });
            tasks.extend(bindings.iter().map(|&binding| Task::Synchronization { binding }));
        });
        self.metrics.overflows.inc();
        tracing::warn!(
            "the hooks' queue {:?} is full: its {events} events are replaced by one Synchronization \
             for each of their bindings",
            self.name
        );
        bindings
    }
}
