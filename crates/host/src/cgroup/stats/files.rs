//! Reads a cgroup's small files cheaply. A scrape of a full node reads thousands.

use std::{fs::File, io::Read, os::fd::OwnedFd};

use rustix::fs::{Mode, OFlags, open, openat};

use super::Cgroup;

/// Holds all but the `memory.stat` of a future kernel, and the lists of very many devices.
const USUAL_SIZE: usize = 4096;

/// The files of one cgroup. Read those of one controller together, so its folder is opened once.
pub(super) struct Files<'a> {
    cgroup: &'a Cgroup,
    folder: Option<(&'static str, Option<OwnedFd>)>,
    buffer: Vec<u8>,
}

impl<'a> Files<'a> {
    pub(super) fn of(cgroup: &'a Cgroup) -> Self {
        Self { cgroup, folder: None, buffer: vec![0; USUAL_SIZE] }
    }

    /// Not for `cgroup.procs`, which the kernel gives in pieces.
    pub(super) fn read(&mut self, name: &'static str) -> Option<&str> {
        let controller = if self.cgroup.is_v2() { "" } else { name.split('.').next()? };
        if self.folder.as_ref().is_none_or(|(opened, _)| *opened != controller) {
            let path = self.cgroup.hierarchy.folder(controller, &self.cgroup.path);
            let folder = open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
            self.folder = Some((controller, folder.ok()));
        }
        let folder = self.folder.as_ref()?.1.as_ref()?;
        let mut file = File::from(openat(folder, name, OFlags::CLOEXEC, Mode::empty()).ok()?);
        let mut length = file.read(&mut self.buffer).ok()?;
        if length == self.buffer.len() {
            length += file.read_to_end(&mut self.buffer).ok()?;
        }
        str::from_utf8(&self.buffer[..length]).ok()
    }
}
