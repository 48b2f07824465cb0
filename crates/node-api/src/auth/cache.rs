//! Remembers verdicts for a while, in bounded memory and with no timer.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use podwright_core::sync::lock;
use tokio::time::Instant;

const MAX_ENTRIES: usize = 256;
/// Tokens are about a kilobyte. Far longer ones are reviewed each time.
const MAX_KEY: usize = 4 << 10;

#[derive(Default)]
pub(super) struct Cache<T>(Mutex<HashMap<String, Entry<T>>>);

struct Entry<T> {
    verdict: T,
    made: Instant,
    ttl: Duration,
}

impl<T> Entry<T> {
    fn time_left(&self) -> Duration {
        self.ttl.saturating_sub(self.made.elapsed())
    }
}

impl<T: Clone> Cache<T> {
    pub(super) fn get(&self, key: &str) -> Option<T> {
        let entries = lock(&self.0);
        let entry = entries.get(key).filter(|entry| !entry.time_left().is_zero())?;
        Some(entry.verdict.clone())
    }

    pub(super) fn put(&self, key: &str, verdict: T, ttl: Duration) {
        if key.len() > MAX_KEY {
            return;
        }
        let mut entries = lock(&self.0);
        entries.retain(|_, entry| !entry.time_left().is_zero());
        if entries.len() >= MAX_ENTRIES {
            let soonest = entries.iter().min_by_key(|(_, entry)| entry.time_left());
            if let Some(key) = soonest.map(|(key, _)| key.clone()) {
                entries.remove(&key);
            }
        }
        entries.insert(key.to_owned(), Entry { verdict, made: Instant::now(), ttl });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_short_lived_verdicts_stays_bounded_and_spares_the_others() {
        let cache = Cache::default();
        cache.put("good", true, Duration::MAX);
        for index in 0..2 * MAX_ENTRIES {
            cache.put(&index.to_string(), false, Duration::from_secs(600));
        }
        assert_eq!(cache.0.lock().unwrap().len(), MAX_ENTRIES);
        assert_eq!(cache.get("good"), Some(true));
    }
}
