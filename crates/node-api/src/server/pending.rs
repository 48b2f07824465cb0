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
pub(super) struct PendingConnections(Vec<Connection>);

struct Connection {
    authorized: AuthorizedFlag,
    task: AbortHandle,
    from: IpAddr,
}

/// Set at a connection's first authorized request, after which it is no longer pending.
#[derive(Clone, Default)]
pub(super) struct AuthorizedFlag(Arc<AtomicBool>);

impl AuthorizedFlag {
    pub(super) fn set(&self) {
        self.0.store(true, Relaxed);
    }
}

impl PendingConnections {
    pub(super) fn insert(
        &mut self,
        from: IpAddr,
        spawn: impl FnOnce(AuthorizedFlag) -> AbortHandle,
    ) {
        self.0.retain(|it| !it.authorized.0.load(Relaxed) && !it.task.is_finished());
        let authorized = AuthorizedFlag::default();
        self.0.push(Connection { task: spawn(authorized.clone()), authorized, from });
        if self.0.len() > CAPACITY {
            self.evict();
        }
    }

    fn evict(&mut self) {
        let mut counts = HashMap::<IpAddr, usize>::new();
        self.0.iter().for_each(|it| *counts.entry(it.from).or_default() += 1);
        let most = counts.values().max();
        if let Some(oldest) = self.0.iter().position(|it| counts.get(&it.from) == most) {
            self.0.remove(oldest).task.abort();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, time::Duration};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_busiest_address_gives_way_and_an_authorized_caller_never() {
        let (mut connections, mut tasks) = (PendingConnections::default(), Vec::new());
        let (trusted, honest) = (0, [1, CAPACITY + 2]);
        for index in 0..CAPACITY + 3 {
            tasks.push(tokio::spawn(pending::<()>()));
            let host = if honest.contains(&index) { 1 } else { 2 };
            connections.insert([192, 0, 2, host].into(), |authorized| {
                if index == trusted {
                    authorized.set();
                }
                tasks[index].abort_handle()
            });
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
        let ended: Vec<_> = (0..tasks.len()).filter(|&index| tasks[index].is_finished()).collect();
        assert_eq!(ended, [2, 3]);
    }
}
