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

use super::Worker;
use crate::plan::Action;

/// A start that takes longer than this is stuck rather than busy, and makes way for the next.
const LONGEST: Duration = Duration::from_secs(2);

impl Worker {
    /// Leaves out what must wait for the pod's turn.
    pub(super) fn permitted(&mut self, mut wanted: Vec<Action>) -> Vec<Action> {
        let Self { context, history, observed, start_permit, .. } = self;
        let is_first_sync = !history.has_mounted && observed.ready_sandbox().is_none();
        let takes_turn = |action: &Action| {
            *action == Action::StartSandbox || (*action == Action::SyncVolumes && is_first_sync)
        };
        let awaits_turn = |action: &Action| takes_turn(action) && !history.busy.contains(action);
        // A critical pod may be what all others wait for. One without its network would waste a turn.
        if !wanted.iter().any(takes_turn)
            || context.is_critical()
            || context.network_fault().is_some()
        {
            start_permit.give_up();
        } else if wanted.iter().any(awaits_turn) {
            start_permit.ask(&context.node.start_slots);
        }
        if start_permit.is_queued() {
            wanted.retain(|action| !awaits_turn(action));
        }
        wanted
    }
}

/// One pod's place in the queue.
#[derive(Default)]
pub(super) struct StartPermit {
    state: State,
    /// Whether the pod's latest start had to wait.
    pub(super) was_queued: bool,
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

impl StartPermit {
    /// Takes a slot or joins the queue for a step that is about to begin, unless it has done so.
    fn ask(&mut self, slots: &Arc<Semaphore>) {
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
