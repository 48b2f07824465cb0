//! What a subscriber has not yet had room for, merged by UID.
//!
//! A UID has at most one REMOVE here, of a pod that the subscriber was given, and after that at
//! most one ADD or UPDATE. So the size follows the number of pods, not of events.

use std::collections::{BTreeMap, HashMap};

use crate::{Op, Source, UnreadablePod, record::Cached};

/// The most pods that are taken into one message. What is in the channel can no longer merge.
const BATCH: usize = 64;

/// A [`PodUpdate`](crate::PodUpdate) whose pods are still as the cache holds them.
pub(crate) struct Message {
    pub(crate) op: Op,
    pub(crate) source: Source,
    pub(crate) pods: Vec<Cached>,
    pub(crate) unreadable: Vec<UnreadablePod>,
}

impl Message {
    pub(crate) fn of(op: Op, pod: Cached) -> Self {
        Self { op, source: pod.source, pods: vec![pod], unreadable: Vec::new() }
    }
}

enum Item {
    Pod(Op, Cached),
    /// Delivered as it is. Its pods count as given.
    Whole(Message),
}

#[derive(Default)]
pub(crate) struct Backlog {
    /// In order of arrival, which keeps a name's REMOVE ahead of its next ADD.
    queue: BTreeMap<u64, Item>,
    arrivals: u64,
    /// Where each UID's ADD or UPDATE is in `queue`.
    mergeable: HashMap<String, u64>,
}

impl Backlog {
    pub(crate) fn len(&self) -> usize {
        self.queue.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(crate) fn push_whole(&mut self, update: Message) {
        self.append(Item::Whole(update));
    }

    pub(crate) fn push(&mut self, op: Op, mut pod: Cached) {
        if op == Op::Remove {
            let pending = self.mergeable.remove(pod.uid()).and_then(|at| self.queue.remove(&at));
            if !matches!(pending, Some(Item::Pod(Op::Add, ..))) {
                self.append(Item::Pod(op, pod));
            }
        } else if let Some(Item::Pod(pending_op, pending)) =
            self.mergeable.get(pod.uid()).and_then(|at| self.queue.get_mut(at))
        {
            match pending_op {
                Op::Update => pod.changes |= pending.changes,
                _ => pod.changes = pending.changes,
            }
            *pending = pod;
        } else {
            self.mergeable.insert(pod.uid().to_owned(), self.arrivals);
            self.append(Item::Pod(op, pod));
        }
    }

    fn append(&mut self, item: Item) {
        self.queue.insert(self.arrivals, item);
        self.arrivals += 1;
    }

    /// The oldest items that have the same operation and source, as one message.
    pub(crate) fn pop(&mut self) -> Option<Message> {
        let mut update = match self.queue.pop_first()?.1 {
            Item::Whole(update) => return Some(update),
            Item::Pod(op, pod) => Message::of(op, pod),
        };
        while update.pods.len() < BATCH
            && let Some(next) = self.queue.first_entry()
            && matches!(next.get(), Item::Pod(op, pod) if (*op, pod.source) == (update.op, update.source))
            && let Item::Pod(.., pod) = next.remove()
        {
            update.pods.push(pod);
        }
        if update.op != Op::Remove {
            for pod in &update.pods {
                self.mergeable.remove(pod.uid());
            }
        }
        Some(update)
    }
}
