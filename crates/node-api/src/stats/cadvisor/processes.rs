//! What `/proc` tells of a container's processes and their network. It all blocks.

use std::{fs, mem::MaybeUninit, sync::Arc};

use rustix::fs::{Mode, OFlags, RawDir, open, readlinkat_raw};

use crate::stats::{exposition::labels, proc};

/// Each open file takes a system call to tell whether it is a socket. A container with more must
/// not make a scrape as slow as it likes.
const MAX_INSPECTED_FILES: u64 = 10_000;
/// Listing them is far cheaper, but not free.
const MAX_LISTED_FILES: u64 = 250_000;

pub(super) struct Processes {
    pub(super) count: u64,
    /// `None` past [`MAX_LISTED_FILES`].
    pub(super) open_files: Option<u64>,
    /// `None` past [`MAX_INSPECTED_FILES`].
    pub(super) sockets: Option<u64>,
    /// The first process's soft limit.
    pub(super) max_open_files: Option<u64>,
}

impl Processes {
    pub(super) fn of(members: &[u32]) -> Self {
        let (mut open_files, mut sockets) = (0, 0);
        let mut buffer = [MaybeUninit::uninit(); 8192];
        for pid in members {
            let folder = open(format!("/proc/{pid}/fd"), OFlags::CLOEXEC, Mode::empty());
            let Ok(folder) = folder else { continue };
            let mut entries = RawDir::new(&folder, &mut buffer);
            while open_files <= MAX_LISTED_FILES
                && let Some(Ok(entry)) = entries.next()
            {
                if entry.file_name().to_bytes().starts_with(b".") {
                    continue;
                }
                open_files += 1;
                let mut target = [0; b"socket:".len()];
                let is_read = open_files <= MAX_INSPECTED_FILES
                    && readlinkat_raw(&folder, entry.file_name(), &mut target[..]).is_ok();
                sockets += u64::from(is_read && target == *b"socket:");
            }
        }
        let limits = |pid| proc::numbers(&format!("/proc/{pid}/limits"), "Max open files");
        Self {
            count: members.len() as u64,
            open_files: (open_files <= MAX_LISTED_FILES).then_some(open_files),
            sockets: (open_files <= MAX_INSPECTED_FILES).then_some(sockets),
            max_open_files: members.first().and_then(|pid| limits(pid).first().copied()),
        }
    }
}

pub(super) struct Interface {
    pub(super) label: Box<str>,
    /// Bytes, packets, errors and drops: those received, then those sent.
    pub(super) counts: [u64; 8],
}

/// As a process sees them.
pub(super) fn interfaces(process: &str) -> Arc<[Interface]> {
    let table = fs::read_to_string(format!("/proc/{process}/net/dev")).unwrap_or_default();
    let interface = |line: &str| {
        let (name, counts) = line.trim_start().rsplit_once(':')?;
        if proc::IGNORED_INTERFACES.iter().any(|prefix| name.starts_with(prefix)) {
            return None;
        }
        let all = Vec::from_iter(counts.split_whitespace().map_while(|it| it.parse().ok()));
        let counts = [all.get(..4)?, all.get(8..12)?].concat().try_into().ok()?;
        Some(Interface { label: labels(&[("interface", name)]).as_str().into(), counts })
    };
    table.lines().filter_map(interface).collect()
}
