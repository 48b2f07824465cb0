//! Which key runs next. It takes the time as an argument, and does no waiting.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{QueueStats, Retry};

/// Longer delays are cut to this, so that they can be added to an `Instant`.
const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// When a key is due, and a serial number that keeps the order of arrival.
type Place = (Instant, u64);

#[derive(Clone, Copy)]
struct Turn {
    place: Place,
    is_retry: bool,
}

#[derive(Default)]
struct Entry {
    /// While the key runs, its next turn is in no line.
    turn: Option<Turn>,
    running: bool,
    failures: u32,
}

pub(super) enum Next<K> {
    Run { key: K, failures: u32 },
    At(Instant),
    Idle,
}

pub(super) struct Schedule<K> {
    pub(super) retry: Retry,
    /// Only keys that wait or run.
    entries: BTreeMap<K, Entry>,
    /// The keys that were added, then those that failed.
    lines: [BTreeMap<Place, K>; 2],
    serial: u64,
    /// When the retries so far would be over, had they kept to the steady rate.
    paid_until: Option<Instant>,
    succeeded: u64,
    failed: u64,
}

impl<K: Ord + Clone> Schedule<K> {
    pub(super) fn new(retry: Retry) -> Self {
        Self {
            retry,
            entries: BTreeMap::new(),
            lines: Default::default(),
            serial: 0,
            paid_until: None,
            succeeded: 0,
            failed: 0,
        }
    }

    /// Gives `key` a turn, unless it has an earlier one.
    pub(super) fn add(&mut self, key: K, now: Instant, delay: Duration, is_retry: bool) {
        let due = now + delay.min(FOREVER);
        let entry = self.entries.entry(key.clone()).or_default();
        if let Some(old) = entry.turn {
            // Even a retry that is overdue may be waiting for the rate limit, which a change must not.
            let overtakes = old.is_retry && delay.is_zero();
            if old.place.0 <= due && !overtakes {
                return;
            }
            self.lines[usize::from(old.is_retry)].remove(&old.place);
        }
        self.serial += 1;
        let place = (due, self.serial);
        entry.turn = Some(Turn { place, is_retry });
        if !entry.running {
            self.lines[usize::from(is_retry)].insert(place, key);
        }
    }

    /// Takes away the turn of a key that is not running.
    pub(super) fn cancel(&mut self, key: &K) {
        if let Some(Entry { turn: Some(turn), running: false, .. }) = self.entries.get(key) {
            self.lines[usize::from(turn.is_retry)].remove(&turn.place);
            self.entries.remove(key);
        }
    }

    pub(super) fn take(&mut self, now: Instant) -> Next<K> {
        let credit = self.retry.interval * (self.retry.burst - 1);
        let allowed = self.paid_until.map_or(now, |paid| now + (paid - now).saturating_sub(credit));
        let head = |line: usize, not_before: Instant| {
            let (&place, _) = self.lines[line].first_key_value()?;
            Some((place.0.max(not_before), place, line))
        };
        let Some((start, place, line)) = head(0, now).into_iter().chain(head(1, allowed)).min()
        else {
            return Next::Idle;
        };
        if start > now {
            return Next::At(start);
        }
        if line == 1 {
            self.paid_until = Some(self.paid_until.unwrap_or(now).max(now) + self.retry.interval);
        }
        let key = self.lines[line].remove(&place).expect("it is the head of this line");
        let entry = self.entries.entry(key.clone()).or_default();
        (entry.turn, entry.running) = (None, true);
        Next::Run { key, failures: entry.failures }
    }

    pub(super) fn finish(&mut self, key: &K, succeeded: bool, now: Instant) {
        let Some(Entry { turn, failures, .. }) = self.entries.remove(key) else { return };
        if let Some(turn) = turn {
            self.lines[usize::from(turn.is_retry)].insert(turn.place, key.clone());
        }
        if succeeded {
            self.succeeded += 1;
            if turn.is_some() {
                self.entries.insert(key.clone(), Entry { turn, ..Entry::default() });
            }
        } else {
            self.failed += 1;
            let entry = Entry { turn, running: false, failures: failures.saturating_add(1) };
            self.entries.insert(key.clone(), entry);
            self.add(key.clone(), now, self.retry.wait(failures), true);
        }
    }

    pub(super) fn stats(&self) -> QueueStats {
        let waiting = self.lines[0].len() + self.lines[1].len();
        let running = self.entries.len() - waiting;
        QueueStats { waiting, running, succeeded: self.succeeded, failed: self.failed }
    }
}
