//! Amounts of memory and disk space in use.

use std::{iter::Sum, ops::Add};

/// The memory of a container, a pod or the node. Amounts are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// All of `usage` but the cached files that have not been read lately.
    pub working_set: u64,
    /// All that is charged to it, cached files included.
    pub usage: u64,
    /// Anonymous memory.
    pub rss: u64,
    /// Its limit less its working set, if it has a limit.
    pub available: Option<u64>,
    /// All page faults since its start.
    pub page_faults: u64,
    /// Those that had to wait for a disk.
    pub major_page_faults: u64,
}

impl Add for Memory {
    type Output = Self;

    /// The sum has no limit.
    fn add(self, other: Self) -> Self {
        Self {
            working_set: self.working_set.saturating_add(other.working_set),
            usage: self.usage.saturating_add(other.usage),
            rss: self.rss.saturating_add(other.rss),
            available: None,
            page_faults: self.page_faults.saturating_add(other.page_faults),
            major_page_faults: self.major_page_faults.saturating_add(other.major_page_faults),
        }
    }
}

/// What some files take of a file system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FsUsage {
    /// The size of their blocks.
    pub bytes: u64,
    /// Their number.
    pub inodes: u64,
}

impl Add for FsUsage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            inodes: self.inodes.saturating_add(other.inodes),
        }
    }
}

impl Sum for FsUsage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Self::add)
    }
}
