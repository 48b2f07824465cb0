//! Work that pods share, without one run that hangs holding up all who come later.

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, WeakShared},
};
use podwright_core::sync::lock;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

/// How long a run may take before those who joined it late start another beside it.
const PATIENCE: Duration = Duration::from_secs(10);

type Run<T, E> = BoxFuture<'static, Result<T, E>>;
/// Weak, so that a run ends when the last pod that waits for it is deleted.
type Begun<T, E> = (Instant, WeakShared<Run<T, E>>);

/// A slow run cannot be told from a hung one, so none is cut short: the first success serves all.
pub(crate) struct SingleFlight<K, T, E>(Mutex<Vec<Weak<Flight<K, T, E>>>>);

struct Flight<K, T, E> {
    key: K,
    newest: Mutex<Option<Begun<T, E>>>,
    success: watch::Sender<Option<T>>,
}

impl<K, T, E> Default for SingleFlight<K, T, E> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: PartialEq, T: Clone, E: Clone> SingleFlight<K, T, E> {
    /// The outcome of a run for `key`, which `start` makes if none is fit to be joined.
    pub(crate) async fn run(&self, key: K, start: impl FnOnce() -> Run<T, E>) -> Result<T, E> {
        let (flight, asked) = (self.flight(key), Instant::now());
        let mut successes = flight.success.subscribe();
        let own = async {
            if let Some((began, run)) = flight.under_way().filter(|(began, _)| *began < asked)
                && let Ok(outcome) = timeout_at(began + PATIENCE, run).await
            {
                return outcome;
            }
            let fresh = flight.under_way().filter(|(began, _)| *began >= asked);
            fresh.map_or_else(|| flight.begin(start()), |(_, run)| run).await
        };
        let anothers = async {
            successes.changed().await.ok()?;
            successes.borrow().clone()
        };
        tokio::select! {
            biased;
            Some(value) = anothers => Ok(value),
            outcome = own => outcome.inspect(|it| drop(flight.success.send_replace(Some(it.clone())))),
        }
    }

    fn flight(&self, key: K) -> Arc<Flight<K, T, E>> {
        let mut flights = lock(&self.0);
        flights.retain(|flight| flight.strong_count() > 0);
        let known = flights.iter().filter_map(Weak::upgrade).find(|flight| flight.key == key);
        known.unwrap_or_else(|| {
            let success = watch::Sender::new(None);
            let flight = Arc::new(Flight { key, newest: Mutex::default(), success });
            flights.push(Arc::downgrade(&flight));
            flight
        })
    }
}

impl<K, T: Clone, E: Clone> Flight<K, T, E> {
    fn under_way(&self) -> Option<(Instant, Shared<Run<T, E>>)> {
        let newest = lock(&self.newest);
        let (began, run) = newest.as_ref()?;
        Some((*began, run.upgrade().filter(|run| run.peek().is_none())?))
    }

    fn begin(&self, run: Run<T, E>) -> Shared<Run<T, E>> {
        let run = run.shared();
        *lock(&self.newest) = run.downgrade().map(|weak| (Instant::now(), weak));
        run
    }
}
