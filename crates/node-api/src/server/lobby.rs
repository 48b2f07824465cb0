//! Bounds the connections that have yet to make an authorized request.
//!
//! When there are too many, the address that has the most loses its oldest, so that strangers who
//! merely hold connections open cannot lock the API server out.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use tokio::task::AbortHandle;

const CAPACITY: usize = 256;

/// Oldest first.
#[derive(Default)]
pub(super) struct Lobby(Vec<Guest>);

struct Guest {
    ticket: Ticket,
    task: AbortHandle,
    from: IpAddr,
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
    pub(super) fn enter(&mut self, from: IpAddr, spawn: impl FnOnce(Ticket) -> AbortHandle) {
        self.0.retain(|guest| !guest.ticket.0.load(Relaxed) && !guest.task.is_finished());
        let ticket = Ticket::default();
        self.0.push(Guest { task: spawn(ticket.clone()), ticket, from });
        if self.0.len() > CAPACITY {
            self.evict();
        }
    }

    fn evict(&mut self) {
        let mut counts = HashMap::<IpAddr, usize>::new();
        self.0.iter().for_each(|guest| *counts.entry(guest.from).or_default() += 1);
        let most = counts.values().max();
        if let Some(oldest) = self.0.iter().position(|guest| counts.get(&guest.from) == most) {
            self.0.remove(oldest).task.abort();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, time::Duration};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_busiest_address_gives_way_and_an_admitted_caller_never() {
        let (mut lobby, mut tasks) = (Lobby::default(), Vec::new());
        let (admitted, honest) = (0, [1, CAPACITY + 2]);
        for index in 0..CAPACITY + 3 {
            tasks.push(tokio::spawn(pending::<()>()));
            let host = if honest.contains(&index) { 1 } else { 2 };
            lobby.enter([192, 0, 2, host].into(), |ticket| {
                if index == admitted {
                    ticket.admit();
                }
                tasks[index].abort_handle()
            });
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
        let ended: Vec<_> = (0..tasks.len()).filter(|&index| tasks[index].is_finished()).collect();
        assert_eq!(ended, [2, 3]);
    }
}
