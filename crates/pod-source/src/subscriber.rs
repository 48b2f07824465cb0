//! Both ends of one subscription.

use std::{
    collections::HashSet,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll},
};

use tokio::sync::{Notify, mpsc, watch};
use tokio_stream::{Stream, StreamExt, wrappers::ReceiverStream};

use crate::{Op, PodEntry, PodUpdate, Source, UnreadablePod, backlog::Backlog, lock};

/// One subscriber's [`PodUpdate`]s: a bounded channel that is also a `Stream`.
///
/// It ends when the source stops. Dropping it ends the subscription.
#[derive(Debug)]
pub struct Updates(ReceiverStream<PodUpdate>);

impl Updates {
    /// The next message, or `None` once the source has stopped. Safe to use in `select!`.
    pub async fn recv(&mut self) -> Option<PodUpdate> {
        self.0.next().await
    }

    /// The plain channel.
    pub fn into_receiver(self) -> mpsc::Receiver<PodUpdate> {
        self.0.into_inner()
    }
}

impl Stream for Updates {
    type Item = PodUpdate;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<PodUpdate>> {
        Pin::new(&mut self.0).poll_next(cx)
    }
}

/// The sending end. No method but `deliver` ever waits.
pub(crate) struct Subscriber {
    channel: mpsc::Sender<PodUpdate>,
    state: Mutex<State>,
    has_backlog: Notify,
    /// Keeps the source running.
    _interest: watch::Receiver<()>,
}

#[derive(Default)]
struct State {
    backlog: Backlog,
    /// The UIDs that were named as unreadable, and have been neither added nor removed since.
    left_alone: HashSet<String>,
}

impl Subscriber {
    pub(crate) fn new(capacity: usize, interest: watch::Receiver<()>) -> (Arc<Self>, Updates) {
        let (channel, receiver) = mpsc::channel(capacity);
        let subscriber = Self {
            channel,
            state: Mutex::default(),
            has_backlog: Notify::new(),
            _interest: interest,
        };
        (Arc::new(subscriber), Updates(receiver.into()))
    }

    /// The messages in the channel and the entries behind it.
    pub(crate) fn depth(&self) -> usize {
        self.channel.max_capacity() - self.channel.capacity() + lock(&self.state).backlog.len()
    }

    pub(crate) fn send_first(&self, update: PodUpdate) {
        let mut state = lock(&self.state);
        state.left_alone.extend(update.unreadable.iter().map(|pod| pod.uid.clone()));
        state.backlog.push_whole(update);
        self.flush(&mut state.backlog);
    }

    pub(crate) fn send(&self, op: Op, source: Source, pod: PodEntry) {
        let mut state = lock(&self.state);
        if state.left_alone.remove(pod.uid()) {
            // The subscriber knows of this pod, so its ADD must not cancel out with its REMOVE.
            state.backlog.push_whole(PodUpdate::new(op, source, [pod]));
        } else {
            state.backlog.push(op, source, pod);
        }
        self.flush(&mut state.backlog);
    }

    pub(crate) fn send_unreadable_gone(&self, source: Source, pod: &UnreadablePod) {
        let mut state = lock(&self.state);
        if state.left_alone.remove(&pod.uid) {
            let gone = PodUpdate::new(Op::Remove, source, None::<PodEntry>);
            state.backlog.push_whole(PodUpdate { unreadable: vec![pod.clone()], ..gone });
            self.flush(&mut state.backlog);
        }
    }

    fn flush(&self, backlog: &mut Backlog) {
        while !backlog.is_empty() {
            let Ok(room) = self.channel.try_reserve() else { return self.has_backlog.notify_one() };
            if let Some(update) = backlog.pop() {
                room.send(update);
            }
        }
    }

    /// Moves the backlog into the channel as room appears, until the receiver is dropped.
    pub(crate) async fn deliver(self: Arc<Self>) -> Arc<Self> {
        loop {
            tokio::select! {
                biased;
                () = self.channel.closed() => break,
                () = self.has_backlog.notified() => {}
            }
            let Ok(room) = self.channel.reserve().await else { break };
            let backlog = &mut lock(&self.state).backlog;
            if let Some(update) = backlog.pop() {
                room.send(update);
            }
            self.flush(backlog);
        }
        self
    }
}
