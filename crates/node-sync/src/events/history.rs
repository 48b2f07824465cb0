//! Counts repeated events, combines similar ones and drops floods, with the kubelet's limits.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use pod_manager::Severity;
use podwright_core::rate::{Bucket, Rate};
use tokio::time::Instant;

use super::{Occurrence, Series};

/// For each object and severity.
const FLOOD_LIMIT: Rate = Rate { interval: Duration::from_secs(300), burst: 25 };
/// From this many messages with one reason, they are combined into one event.
const SIMILAR_LIMIT: usize = 10;
/// A reason that was not seen for this long starts afresh.
const SIMILAR_PERIOD: Duration = Duration::from_secs(600);
pub(super) const MAX_OBJECTS: usize = 1024;
const MAX_PER_OBJECT: usize = 64;

/// What was recorded lately, by the UID of its object. Texts are kept as hashes.
#[derive(Default)]
pub(super) struct History {
    objects: HashMap<String, ObjectHistory>,
    hasher: RandomState,
    last_id: u64,
}

struct ObjectHistory {
    last_seen: Instant,
    normal: Bucket,
    warnings: Bucket,
    similar: Recent<Similar>,
    series: Recent<Series>,
}

struct Similar {
    messages: Vec<u64>,
    last_seen: Instant,
}

impl History {
    /// The series that `event` now belongs to, unless it is part of a flood, which is only counted.
    pub(super) fn record(&mut self, event: &mut Occurrence) -> Option<Series> {
        let now = Instant::now();
        let reason_key = self.hasher.hash_one((&event.field_path, event.severity, &event.reason));
        let mut key = self.hasher.hash_one((reason_key, &event.message));
        self.last_id = nanoseconds(event.time).max(self.last_id.wrapping_add(1));
        let fresh = Series { id: self.last_id, count: 0, first_time: event.time };

        let object = self.object(&event.subject.uid, now);
        let similar =
            object.similar.touch(reason_key, Similar { messages: vec![], last_seen: now });
        if now - similar.last_seen > SIMILAR_PERIOD {
            similar.messages.clear();
        }
        similar.last_seen = now;
        if !similar.messages.contains(&key) {
            similar.messages.push(key);
        }
        if similar.messages.len() >= SIMILAR_LIMIT {
            similar.messages.remove(0);
            event.message.insert_str(0, "(combined from similar events): ");
            key = reason_key;
        }

        let series = object.series.touch(key, fresh);
        series.count = series.count.saturating_add(1);
        let bucket = match event.severity {
            Severity::Normal => &mut object.normal,
            Severity::Warning => &mut object.warnings,
        };
        bucket.take(FLOOD_LIMIT, Instant::now().into_std()).ok().map(|()| *series)
    }

    pub(super) fn forget(&mut self, uid: &str) {
        self.objects.remove(uid);
    }

    fn object(&mut self, uid: &str, now: Instant) -> &mut ObjectHistory {
        if self.objects.len() >= MAX_OBJECTS && !self.objects.contains_key(uid) {
            let oldest = self.objects.iter().min_by_key(|(_, object)| object.last_seen);
            if let Some(oldest) = oldest.map(|(uid, _)| uid.clone()) {
                self.forget(&oldest);
            }
        }
        let object = self.objects.entry(uid.to_owned()).or_insert_with(|| ObjectHistory {
            last_seen: now,
            normal: Bucket::default(),
            warnings: Bucket::default(),
            similar: Recent(Vec::new()),
            series: Recent(Vec::new()),
        });
        object.last_seen = now;
        object
    }
}

fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}

/// A short list that drops what was used least recently.
struct Recent<T>(Vec<(u64, T)>);

impl<T> Recent<T> {
    /// The value under `key`, which is `fresh` if there was none.
    fn touch(&mut self, key: u64, fresh: T) -> &mut T {
        let found = self.0.iter().position(|(other, _)| *other == key);
        let entry = found.map_or((key, fresh), |index| self.0.remove(index));
        self.0.truncate(MAX_PER_OBJECT - 1);
        self.0.insert(0, entry);
        &mut self.0[0].1
    }
}
