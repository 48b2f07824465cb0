//! Bounds the pods that set up their volumes and sandbox at once.
//!
//! In a burst the first pods are then ready early. And every mount on the node slows the start of
//! every container, so a pod's volumes should not be mounted long before it can use them.

use std::{future::pending, pin::Pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep_until},
};

/// A start that takes longer than this is stuck rather than busy, and makes way for the next.
const LONGEST: Duration = Duration::from_secs(2);

/// One pod's place in the queue.
#[derive(Default)]
pub(super) struct Turn {
    state: State,
    /// Whether the pod's latest start had to wait.
    was_queued: bool,
}

#[derive(Default)]
enum State {
    #[default]
    None,
    Queued(Pin<Box<dyn Future<Output = Option<OwnedSemaphorePermit>> + Send + Sync>>),
    Held {
        _slot: Option<OwnedSemaphorePermit>,
        until: Instant,
    },
}

impl Turn {
    /// Takes a slot or joins the queue for a step that is about to begin, unless it has done so.
    pub(super) fn ask(&mut self, slots: &Arc<Semaphore>) {
        if let State::None = self.state {
            let slot = slots.clone().try_acquire_owned().ok();
            self.was_queued = slot.is_none();
            self.state = match slot {
                Some(slot) => State::held(Some(slot)),
                None => State::Queued(Box::pin(slots.clone().acquire_owned().map(Result::ok))),
            };
        }
    }

    pub(super) fn give_up(&mut self) {
        self.state = State::None;
    }

    pub(super) fn is_queued(&self) -> bool {
        matches!(self.state, State::Queued(_))
    }

    pub(super) fn was_queued(&self) -> bool {
        self.was_queued
    }

    /// Resolves when the turn has come, or its time is up. Cancel-safe.
    pub(super) async fn changed(&mut self) {
        self.state = match &mut self.state {
            State::Queued(slot) => State::held(slot.await),
            State::Held { until, .. } => Box::pin(sleep_until(*until)).map(|()| State::None).await,
            State::None => pending().await,
        };
    }
}

impl State {
    fn held(slot: Option<OwnedSemaphorePermit>) -> Self {
        Self::Held { _slot: slot, until: Instant::now() + LONGEST }
    }
}
