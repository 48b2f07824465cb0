//! A bounded cache of answers, which asks each question once however many are waiting for it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::Instant;

use crate::lock;

/// How long an answer is believed by default.
pub(super) const FRESH: Duration = Duration::from_secs(300);
/// How long a question that got no answer rests.
pub(super) const REST: Duration = Duration::from_secs(30);

pub(super) struct Memo<K, V> {
    capacity: usize,
    fresh: Duration,
    slots: Mutex<Slots<K, V>>,
}

struct Slots<K, V> {
    /// Each with the `clock` of its last use.
    by_key: BTreeMap<K, (u64, Arc<Slot<V>>)>,
    clock: u64,
}

struct Slot<V> {
    answer: Mutex<Option<V>>,
    /// Held while asking.
    expires: tokio::sync::Mutex<Instant>,
}

impl<K: Ord + Clone, V: Clone> Memo<K, V> {
    pub(super) fn new(capacity: usize) -> Self {
        let slots = Mutex::new(Slots { by_key: BTreeMap::new(), clock: 0 });
        Self { capacity, fresh: FRESH, slots }
    }

    pub(super) fn fresh_for(self, fresh: Duration) -> Self {
        Self { fresh, ..self }
    }

    /// The last answer, however old.
    pub(super) fn peek(&self, key: &K) -> Option<V> {
        lock(&lock(&self.slots).by_key.get(key)?.1.answer).clone()
    }

    /// Awaits `ask` unless the answer is fresh. If it yields nothing, the last answer stands.
    pub(super) async fn get(&self, key: K, ask: impl Future<Output = Option<V>>) -> Option<V> {
        let slot = self.slot(key);
        let mut expires = slot.expires.lock().await;
        if *expires <= Instant::now() {
            let answer = ask.await;
            *expires = Instant::now() + if answer.is_some() { self.fresh } else { REST };
            if answer.is_some() {
                *lock(&slot.answer) = answer;
            }
        }
        lock(&slot.answer).clone()
    }

    fn slot(&self, key: K) -> Arc<Slot<V>> {
        let Slots { by_key, clock } = &mut *lock(&self.slots);
        if by_key.len() >= self.capacity && !by_key.contains_key(&key) {
            let oldest = by_key.values().map(|(used, _)| *used).min();
            by_key.retain(|_, (used, _)| Some(*used) != oldest);
        }
        let empty = || Slot { answer: Mutex::new(None), expires: Instant::now().into() };
        let (used, slot) = by_key.entry(key).or_insert_with(|| (0, Arc::new(empty())));
        *clock += 1;
        *used = *clock;
        slot.clone()
    }
}
