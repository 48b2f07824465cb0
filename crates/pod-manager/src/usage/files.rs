//! What a pod's single files take on the node. It all blocks.

use std::{
    collections::HashMap,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::Path,
};

use podwright_core::usage::FsUsage;
use podwright_volumes::is_mounted;

/// How many of a pod's processes are looked through before a file is taken not to be there.
const MAX_TRIES: usize = 16;

fn fs_usage(file: Metadata) -> FsUsage {
    FsUsage { bytes: file.blocks() * 512, inodes: 1 }
}

pub(super) fn of_file(path: &Path) -> FsUsage {
    fs::symlink_metadata(path).map(fs_usage).unwrap_or_default()
}

/// For a folder that has one folder of files for each container.
pub(super) fn by_container(parent: &Path) -> HashMap<String, FsUsage> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries(parent).map(|folder| {
        let files = entries(&folder.path()).filter_map(|file| file.metadata().ok());
        (folder.file_name().to_string_lossy().into_owned(), files.map(fs_usage).sum())
    });
    folders.collect()
}

/// The files that a runtime keeps for a sandbox and mounts, writable, in all its containers. CRI
/// does not tell where they are, so they are found through the processes of those containers.
pub(super) fn of_sandbox(processes: &[u32]) -> FsUsage {
    let mounted = |name| {
        let paths = processes.iter().take(MAX_TRIES).map(|pid| format!("/proc/{pid}/root/{name}"));
        let mut paths = paths.filter(|path| is_mounted(path.as_ref()).unwrap_or(false));
        paths.next().map(|path| of_file(path.as_ref()))
    };
    ["etc/resolv.conf", "etc/hostname"].into_iter().filter_map(mounted).sum()
}
