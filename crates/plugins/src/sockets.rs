//! The sockets in a folder and below it.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use inotify::{WatchMask, Watches};
use podwright_core::file::{at, is_missing};

const MAX_DEPTH: usize = 8;

/// A socket that is made again at the same path is another. The oldest sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Socket {
    made_at: (i64, i64),
    inode: u64,
    pub(crate) path: PathBuf,
}

/// Blocks. Makes the folder if need be, and watches each folder before it is read.
pub(crate) fn watch(dir: &Path, mut watches: Watches) -> io::Result<Vec<Socket>> {
    DirBuilder::new().recursive(true).mode(0o750).create(dir).map_err(at(dir))?;
    let changes = WatchMask::CREATE | WatchMask::DELETE | WatchMask::MOVE;
    let changes = changes | WatchMask::DELETE_SELF | WatchMask::MOVE_SELF;
    scan(dir, &mut |dir| watches.add(dir, changes).map(drop))
}

/// Is told of each folder before it is read.
type Enter<'a> = &'a mut dyn FnMut(&Path) -> io::Result<()>;

/// Blocks.
pub(crate) fn scan(dir: &Path, enter: Enter<'_>) -> io::Result<Vec<Socket>> {
    let mut sockets = Vec::new();
    visit(dir, MAX_DEPTH, enter, &mut sockets)?;
    sockets.sort_unstable();
    Ok(sockets)
}

fn visit(dir: &Path, depth: usize, enter: Enter<'_>, found: &mut Vec<Socket>) -> io::Result<()> {
    enter(dir).map_err(at(dir))?;
    for entry in fs::read_dir(dir).map_err(at(dir))? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        let path = entry.path();
        let visited = fs::metadata(&path).and_then(|it| {
            if it.file_type().is_socket() {
                found.push(Socket {
                    made_at: (it.mtime(), it.mtime_nsec()),
                    inode: it.ino(),
                    path,
                });
            } else if depth > 0 && entry.file_type()?.is_dir() {
                visit(&path, depth - 1, enter, found)?;
            }
            Ok(())
        });
        // What has just been deleted is told of by an event of its own.
        visited.or_else(|error| if is_missing(&error) { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}
