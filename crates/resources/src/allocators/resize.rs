//! Changes the share of a pod that is admitted, at once or as soon as there is room.

use std::{cmp::Reverse, mem::discriminant, sync::Arc};

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use podwright_core::{pod::priority, resources::qos_class};
use tokio::sync::watch;

use super::{Allocators, Reservation, State};
use crate::{ReservationId, Unfit};

/// The resizes that have not been granted, in the order in which they get room.
#[derive(Default)]
pub(super) struct Queue(Vec<Waiting>);

struct Waiting {
    change: Change,
    /// The highest priority, then Guaranteed pods, then the longest wait.
    rank: (Reverse<i32>, bool, Timestamp),
    answer: watch::Sender<Result<(), Unfit>>,
}

#[derive(Clone)]
struct Change {
    id: ReservationId,
    from: Arc<Pod>,
    to: Arc<Pod>,
}

/// A request for another size. Once it is granted, the pod's share covers both sizes, until it is
/// [committed](Self::commit). Dropping it takes the request back.
#[must_use]
pub struct Resize {
    allocators: Allocators,
    change: Change,
    answer: watch::Receiver<Result<(), Unfit>>,
    is_committed: bool,
}

impl Reservation {
    /// Asks that the share of the pod `from` become that of `to`, as the pod has wished `since`.
    /// A reservation may have one request at a time.
    pub fn resize(&self, from: Arc<Pod>, to: Arc<Pod>, since: Timestamp) -> Resize {
        let rank = (Reverse(priority(&to)), qos_class(&to) != "Guaranteed", since);
        let change = Change { id: self.id, from, to };
        let mut state = self.allocators.lock();
        let (sender, answer) = watch::channel(state.try_resize(&change));
        if answer.borrow().is_err() {
            let place = state.resizes.0.partition_point(|it| it.rank <= rank);
            state.resizes.0.insert(place, Waiting { change: change.clone(), rank, answer: sender });
        }
        Resize { allocators: self.allocators.clone(), change, answer, is_committed: false }
    }
}

impl Resize {
    /// The pod at the size that is asked for.
    pub fn pod(&self) -> &Pod {
        &self.change.to
    }

    /// Whether it has been granted.
    pub fn answer(&self) -> Result<(), Unfit> {
        self.answer.borrow().clone()
    }

    /// Waits for another answer. It is cancel-safe.
    pub async fn changed(&mut self) {
        if self.answer.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Has all requests considered again, as after a change of the node's capacity. Room that a
    /// pod frees is given out without this.
    pub fn reconsider(&self) {
        self.allocators.lock().grant_resizes();
    }

    /// Gives up the old size, if the new one has been granted.
    pub fn commit(mut self) {
        self.is_committed = true;
    }
}

impl Drop for Resize {
    fn drop(&mut self) {
        let (mut state, Change { id, from, to }) = (self.allocators.lock(), &self.change);
        state.resizes.0.retain(|it| it.change.id != *id);
        if self.answer.borrow().is_ok() {
            state.keep(*id, if self.is_committed { to } else { from });
            state.grant_resizes();
        }
    }
}

impl State {
    /// It runs under the lock that freed the room, so no new pod can come first.
    pub(super) fn grant_resizes(&mut self) {
        let mut queue = std::mem::take(&mut self.resizes.0);
        queue.retain(|waiting| {
            let new = self.try_resize(&waiting.change);
            let waits = new.is_err();
            // Other figures in the message are not worth a new status.
            let kind = |it: &Result<(), Unfit>| it.as_ref().err().map(discriminant);
            if kind(&new) != kind(&waiting.answer.borrow()) {
                waiting.answer.send_modify(|answer| *answer = new);
            }
            waits
        });
        self.resizes.0 = queue;
    }

    fn try_resize(&mut self, Change { id, from, to }: &Change) -> Result<(), Unfit> {
        let mut allowed = self.allocators.iter().map(|it| it.check_resize(from, to));
        allowed.try_for_each(|it| it.map_err(|rejection| Unfit::Infeasible(rejection.message)))?;
        let mut all = self.allocators.iter_mut();
        let granted = all.try_for_each(|it| it.resize(*id, &[from, to]));
        granted.inspect_err(|_| self.keep(*id, from))
    }

    /// Cuts a share to a size that it covers.
    fn keep(&mut self, id: ReservationId, pod: &Pod) {
        for allocator in &mut self.allocators {
            let _nothing_grows = allocator.resize(id, &[pod]);
        }
    }
}
