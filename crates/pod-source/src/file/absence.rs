//! Gives a missing file the time to come back.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, Instant},
};

/// Editors and deployment tools move a file or folder away just before they put the new one there.
pub(super) const ABSENCE: Duration = Duration::from_millis(250);

/// When each file was first missed.
#[derive(Default)]
pub(super) struct Absences(BTreeMap<PathBuf, Instant>);

impl Absences {
    /// Takes in all that is missing now, and returns the files that it is too early to give up.
    pub(super) fn recent(&mut self, missing: Vec<PathBuf>, now: Instant) -> Vec<PathBuf> {
        self.0.retain(|file, _| missing.contains(file));
        let is_recent = |file: &PathBuf| now < *self.0.entry(file.clone()).or_insert(now) + ABSENCE;
        missing.into_iter().filter(is_recent).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_file_has_a_wait_of_its_own_each_time_that_it_goes() {
        let (mut absences, start) = (Absences::default(), Instant::now());
        let paths = |names: &str| names.split_whitespace().map(PathBuf::from).collect::<Vec<_>>();
        for (millis, missing, recent) in
            [(0, "a", "a"), (250, "a b", "b"), (499, "b", "b"), (500, "a b", "a")]
        {
            let now = start + Duration::from_millis(millis);
            assert_eq!(absences.recent(paths(missing), now), paths(recent), "at {millis} ms");
        }
    }
}
