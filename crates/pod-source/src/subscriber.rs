//! Both ends of one subscription.

use std::{
    collections::HashSet,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use k8s_openapi::api::core::v1::Pod;
use tokio::sync::{Notify, mpsc, watch};
use tokio_stream::{Stream, StreamExt, wrappers::ReceiverStream};

use crate::{
    Op, PodUpdate, Shape, Source, UnreadablePod,
    backlog::{Backlog, Message},
    lock,
    record::Cached,
};

/// One subscriber's [`PodUpdate`]s: a bounded channel that is also a `Stream`.
///
/// It ends when the source stops. Dropping it ends the subscription.
#[derive(Debug)]
pub struct Updates<P = Pod>(ReceiverStream<PodUpdate<P>>);

impl<P> Updates<P> {
    /// The next message, or `None` once the source has stopped. Safe to use in `select!`.
    pub async fn recv(&mut self) -> Option<PodUpdate<P>> {
        self.0.next().await
    }

    /// The plain channel.
    pub fn into_receiver(self) -> mpsc::Receiver<PodUpdate<P>> {
        self.0.into_inner()
    }
}

impl<P> Stream for Updates<P> {
    type Item = PodUpdate<P>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<PodUpdate<P>>> {
        Pin::new(&mut self.0).poll_next(cx)
    }
}

/// A subscriber's channel, whatever its [`Shape`].
trait Channel: Send + Sync {
    fn depth(&self) -> usize;
    /// Moves what fits, and returns whether that was all.
    fn fill(&self, backlog: &mut Backlog) -> bool;
    fn room(&self) -> BoxFuture<'_, ()>;
    fn closed(&self) -> BoxFuture<'_, ()>;
}

impl<P: Shape> Channel for mpsc::Sender<PodUpdate<P>> {
    fn depth(&self) -> usize {
        self.max_capacity() - self.capacity()
    }

    fn fill(&self, backlog: &mut Backlog) -> bool {
        while !backlog.is_empty() {
            let Ok(room) = self.try_reserve() else { return false };
            if let Some(Message { op, source, pods, unreadable }) = backlog.pop() {
                let pods = pods.iter().map(|pod| pod.entry_with(P::of(pod))).collect();
                room.send(PodUpdate { op, pods, source, unreadable, is_restored: false });
            }
        }
        true
    }

    fn room(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { drop(self.reserve().await) })
    }

    fn closed(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.closed())
    }
}

/// The sending end. No method but `deliver` ever waits.
pub(crate) struct Subscriber {
    channel: Box<dyn Channel>,
    /// Whether it is told of changes outside the view.
    pub(crate) is_whole: bool,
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
    pub(crate) fn new<P: Shape>(
        capacity: usize,
        interest: watch::Receiver<()>,
    ) -> (Arc<Self>, Updates<P>) {
        let (channel, receiver) = mpsc::channel(capacity);
        let subscriber = Self {
            channel: Box::new(channel),
            is_whole: P::IS_WHOLE,
            state: Mutex::default(),
            has_backlog: Notify::new(),
            _interest: interest,
        };
        (Arc::new(subscriber), Updates(receiver.into()))
    }

    /// The messages in the channel and the entries behind it.
    pub(crate) fn depth(&self) -> usize {
        self.channel.depth() + lock(&self.state).backlog.len()
    }

    pub(crate) fn send_first(&self, update: Message) {
        let mut state = lock(&self.state);
        state.left_alone.extend(update.unreadable.iter().map(|pod| pod.uid.clone()));
        state.backlog.push_whole(update);
        self.flush(&mut state.backlog);
    }

    pub(crate) fn send(&self, op: Op, pod: Cached) {
        let mut state = lock(&self.state);
        if state.left_alone.remove(pod.uid()) {
            // The subscriber knows of this pod, so its ADD must not cancel out with its REMOVE.
            state.backlog.push_whole(Message::of(op, pod));
        } else {
            state.backlog.push(op, pod);
        }
        self.flush(&mut state.backlog);
    }

    pub(crate) fn send_unreadable_gone(&self, source: Source, pod: &UnreadablePod) {
        let mut state = lock(&self.state);
        if state.left_alone.remove(&pod.uid) {
            let (pods, unreadable) = (Vec::new(), vec![pod.clone()]);
            state.backlog.push_whole(Message { op: Op::Remove, source, pods, unreadable });
            self.flush(&mut state.backlog);
        }
    }

    fn flush(&self, backlog: &mut Backlog) {
        if !self.channel.fill(backlog) {
            self.has_backlog.notify_one();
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
            self.channel.room().await;
            self.flush(&mut lock(&self.state).backlog);
        }
        self
    }
}
