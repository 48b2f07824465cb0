//! Turns CPU times into rates, by comparing one request's readings with an earlier one's.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

/// Requests that come closer together share the reading that they are compared with.
const MIN_WINDOW: Duration = Duration::from_secs(5);
/// An average over more than this says little about the present.
const MAX_WINDOW: Duration = Duration::from_secs(150);

/// The CPU times of containers by ID, of pods by UID, and of the node and its parts by name.
pub(super) struct Reading {
    pub(super) taken: Instant,
    pub(super) cpu_times: HashMap<String, Duration>,
}

#[derive(Default)]
pub(super) struct History {
    older: Option<Reading>,
    newer: Option<Reading>,
}

impl History {
    /// Whether the next reading has nothing to be compared with.
    pub(super) fn is_stale(&self) -> bool {
        self.newer.as_ref().is_none_or(|newer| newer.taken.elapsed() > MAX_WINDOW)
    }

    pub(super) fn restart(&mut self, first: Reading) {
        *self = Self { older: None, newer: Some(first) };
    }

    /// The billionths of a core that each has used lately. What is new has no rate.
    pub(super) fn rates(&mut self, now: Reading) -> HashMap<String, u64> {
        let is_due = self.newer.as_ref().is_none_or(|it| now.taken - it.taken >= MIN_WINDOW);
        let base =
            if is_due { self.newer.as_ref() } else { self.older.as_ref().or(self.newer.as_ref()) };
        let rate = |(key, time): (&String, &Duration)| {
            let used = time.checked_sub(*base?.cpu_times.get(key)?)?;
            let window = (now.taken - base?.taken).as_nanos();
            Some((
                key.clone(),
                (used.as_nanos() * 1_000_000_000).checked_div(window)?.try_into().ok()?,
            ))
        };
        let rates = now.cpu_times.iter().filter_map(rate).collect();
        if is_due {
            self.older = self.newer.replace(now);
        }
        rates
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_rate_is_taken_over_at_least_some_seconds_once_that_is_possible() {
        let (mut history, start) = (History::default(), Instant::now());
        let reading = |second, cpu_millis| Reading {
            taken: start + Duration::from_secs(second),
            cpu_times: [("a".into(), Duration::from_millis(cpu_millis))].into(),
        };
        assert!(history.is_stale());
        history.restart(reading(0, 0));
        let millicores =
            [(1, 500), (10, 1000), (11, 2200), (20, 1000), (30, 10)].map(|(second, cpu)| {
                history.rates(reading(second, cpu)).get("a").map(|it| it / 1_000_000)
            });
        assert_eq!(millicores, [Some(500), Some(100), Some(200), Some(0), None]);
        assert!(!history.is_stale());
        tokio::time::advance(MAX_WINDOW * 2).await;
        assert!(history.is_stale());
    }
}
