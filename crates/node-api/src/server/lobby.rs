//! Bounds the connections that have yet to make an authorized request.
//!
//! When there are too many, the oldest gives way, so that strangers who merely hold connections
//! open cannot lock the API server out.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    task::AbortHandle,
    time::{Instant, sleep},
};

const CAPACITY: usize = 256;
/// Every connection has at least this long, so that a burst of honest ones only queues.
const MIN_STAY: Duration = Duration::from_secs(5);
const RECHECK: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Lobby(VecDeque<Guest>);

struct Guest {
    ticket: Ticket,
    task: AbortHandle,
    since: Instant,
}

/// A connection's way out of the lobby.
#[derive(Clone, Default)]
pub(super) struct Ticket(Arc<AtomicBool>);

impl Ticket {
    pub(super) fn admit(&self) {
        self.0.store(true, Relaxed);
    }
}

impl Lobby {
    pub(super) async fn make_room(&mut self) {
        loop {
            self.0.retain(|guest| !guest.ticket.0.load(Relaxed) && !guest.task.is_finished());
            if self.0.len() < CAPACITY {
                return;
            }
            match self.0.pop_front_if(|oldest| oldest.since.elapsed() >= MIN_STAY) {
                Some(oldest) => oldest.task.abort(),
                None => sleep(RECHECK).await,
            }
        }
    }

    pub(super) fn enter(&mut self, spawn: impl FnOnce(Ticket) -> AbortHandle) {
        let ticket = Ticket::default();
        self.0.push_back(Guest { task: spawn(ticket.clone()), ticket, since: Instant::now() });
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_oldest_stranger_gives_way_and_an_admitted_caller_never() {
        let (mut lobby, mut tasks, start) = (Lobby::default(), Vec::new(), Instant::now());
        for index in 0..CAPACITY + 2 {
            lobby.make_room().await;
            tasks.push(tokio::spawn(pending::<()>()));
            lobby.enter(|ticket| {
                if index == 0 {
                    ticket.admit();
                }
                tasks[index].abort_handle()
            });
        }
        assert!(start.elapsed() >= MIN_STAY);
        sleep(RECHECK).await;
        let ended: Vec<_> = (0..tasks.len()).filter(|&index| tasks[index].is_finished()).collect();
        assert_eq!(ended, [1]);
    }
}
