//! The IDs that ranges are cut from.

use std::{fmt, ops::Range};

use podwright_core::hash::fnv1a;

use crate::runtime::IdRange;

/// Slots of one length, each at a multiple of that length, which is all that a kubelet takes over.
#[derive(Debug)]
pub(crate) struct Pool {
    slots: Range<u64>,
    length: u32,
}

impl Pool {
    /// The first slot has the node's own users, and the last has the ID that stands for none.
    pub(super) fn new(set_aside: Option<Range<u64>>, ids_per_pod: u32) -> Self {
        let length = ids_per_pod.max(1 << 16);
        let (ids, step) = (set_aside.unwrap_or(0..u64::MAX), u64::from(length));
        Self { slots: ids.start.div_ceil(step).max(1)..ids.end.min(u32::MAX.into()) / step, length }
    }

    /// One that overlaps none of those `taken`, whatever their length.
    ///
    /// The search starts anywhere, since the lowest IDs are the likeliest to have other uses.
    pub(super) fn free_range(&self, uid: &str, taken: &[IdRange]) -> Option<IdRange> {
        let Range { start, end } = self.slots;
        let first = start + u64::from(fnv1a(uid.bytes())).checked_rem(end.checked_sub(start)?)?;
        let ids =
            |it: &IdRange| u64::from(it.host_id)..u64::from(it.host_id) + u64::from(it.length);
        (first..end).chain(start..first).find_map(|slot| {
            let host_id = (slot * u64::from(self.length)).try_into().ok()?;
            let range = IdRange { host_id, length: self.length };
            let own = ids(&range);
            taken
                .iter()
                .map(ids)
                .all(|it| it.end <= own.start || own.end <= it.start)
                .then_some(range)
        })
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.slots.end.saturating_sub(self.slots.start);
        write!(f, "the node's {count} ranges of {} IDs", self.length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIT: u32 = 1 << 16;

    /// The starts of all the ranges that can be had besides those `taken`, in units.
    fn drain(pool: &Pool, mut taken: Vec<IdRange>) -> Vec<u32> {
        let before = taken.len();
        while let Some(range) = pool.free_range(&taken.len().to_string(), &taken) {
            taken.push(range);
        }
        let mut starts = Vec::from_iter(taken[before..].iter().map(|it| it.host_id / UNIT));
        starts.sort_unstable();
        starts
    }

    #[test]
    fn ranges_are_aligned_and_leave_out_the_first_and_the_last() {
        assert_eq!(drain(&Pool::new(None, 1 << 30), Vec::new()), [1 << 14, 2 << 14]);
        assert_eq!(drain(&Pool::new(Some(100_000..300_000), UNIT), Vec::new()), [2, 3]);
        assert_eq!(drain(&Pool::new(Some(0..131_072), UNIT), Vec::new()), [1]);
        assert_eq!(drain(&Pool::new(Some(100_000..100_001), UNIT), Vec::new()), [0; 0]);
    }

    #[test]
    fn a_range_from_before_a_change_of_length_is_kept_clear() {
        let range = |start, length| IdRange { host_id: start * UNIT, length: length * UNIT };
        let ids = Some(0..u64::from(8 * UNIT));
        assert_eq!(drain(&Pool::new(ids.clone(), 2 * UNIT), vec![range(5, 1)]), [2, 6]);
        assert_eq!(drain(&Pool::new(ids, UNIT), vec![range(4, 4)]), [1, 2, 3]);
    }
}
