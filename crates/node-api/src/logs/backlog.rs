//! What is to be read of a log before its live file.

use std::{collections::VecDeque, io::Read};

use pod_manager::rotated::Part;

/// How much is read at a time.
pub(super) const CHUNK: usize = 64 << 10;

/// Rotated files that are yet to be read. Only one is open at a time.
#[derive(Default)]
pub(super) struct Backlog {
    pub(super) reading: Option<Box<dyn Read + Send>>,
    pub(super) parts: VecDeque<Part>,
}
