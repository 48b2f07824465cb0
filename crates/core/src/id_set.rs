//! Sets of CPUs or NUMA nodes, which Linux writes as `0-3,8`.

use std::{collections::BTreeSet, num::ParseIntError};

/// A set of CPUs or of NUMA nodes.
pub type IdSet = BTreeSet<u32>;

/// Linux allows 8,192 CPUs.
const MAX_ID: u32 = 1 << 16;

/// Why a text is no list of IDs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// One of its parts is no number.
    #[error("it is not a list such as 0-3,8: {0}")]
    Number(#[from] ParseIntError),
    /// A range runs backwards, or too far.
    #[error("{0}-{1} is not a range of IDs up to {MAX_ID}")]
    Range(u32, u32),
}

/// Reads a list such as `0-3,8`. It may be empty.
pub fn parse(text: &str) -> Result<IdSet, Error> {
    let mut ids = IdSet::new();
    for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (first.parse()?, last.parse()?);
        if first > last || last > MAX_ID {
            return Err(Error::Range(first, last));
        }
        ids.extend(first..=last);
    }
    Ok(ids)
}

/// Writes the shortest list.
pub fn format(ids: &IdSet) -> String {
    let ids = Vec::from_iter(ids.iter().copied());
    let ranges = ids.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(ranges).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_written_as_linux_writes_it() {
        for (text, shortest) in [("", ""), ("3, 0-1,1\n", "0-1,3"), ("7", "7"), ("0,1,2", "0-2")] {
            assert_eq!(format(&parse(text).unwrap()), shortest);
        }
        for bad in ["a", "3-1", "-1", "0-4000000000"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
