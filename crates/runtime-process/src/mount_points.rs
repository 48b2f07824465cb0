//! The mount points that are made on the host for containers, and go with the last of them.
//!
//! Removing one detaches its mounts in every namespace, and any supervisor of any agent may be
//! using it. So each bears a mark that only root can set, and its users hold a shared lock on it.
//! It all blocks.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use podwright_core::file::found;
use rustix::fs::{CWD, RenameFlags, XattrFlags, fsetxattr, getxattr, removexattr, renameat_with};

const MARK: &str = "trusted.podwright.mount-point";
const TRIES: usize = 200;
const PAUSE: Duration = Duration::from_millis(10);

/// The mount points that one container uses. Drop it before [`remove_unused`].
#[derive(Default)]
pub(crate) struct Held(Vec<File>);

impl Held {
    /// Makes what is missing of `target`, and keeps others from removing it.
    pub(crate) fn take(&mut self, target: &Path, is_dir: bool) -> io::Result<()> {
        let paths = Vec::from_iter(target.ancestors());
        for path in paths.into_iter().rev() {
            self.0.extend(hold(path, is_dir || path != target)?);
        }
        Ok(())
    }
}

impl Drop for Held {
    /// A child that has yet to run its program shares the descriptors, so closing is not enough.
    fn drop(&mut self) {
        self.0.iter().for_each(|file| drop(file.unlock()));
    }
}

/// `None` for what is the host's own.
fn hold(path: &Path, is_dir: bool) -> io::Result<Option<File>> {
    for _ in 0..TRIES {
        let attempt = match found(fs::metadata(path))? {
            None => make(path, is_dir),
            Some(_) if is_marked(path) => lock(path, File::try_lock_shared),
            Some(_) if path.exists() => return Ok(None),
            Some(_) => continue,
        };
        match attempt.as_ref().map_err(io::Error::kind) {
            // Another container is making it, or removing it.
            Err(ErrorKind::AlreadyExists | ErrorKind::NotFound | ErrorKind::WouldBlock) => {
                thread::sleep(PAUSE);
            }
            _ => return attempt.map(Some),
        }
    }
    Err(io::Error::other(format!("{path:?} is locked, or is a link that leads nowhere")))
}

/// Under another name first, so that nobody finds it without its mark.
fn make(path: &Path, is_dir: bool) -> io::Result<File> {
    let draft = path.with_file_name(format!(".podwright-{:016x}", fastrand::u64(..)));
    let place = || {
        let file = match is_dir {
            true => fs::create_dir(&draft).and_then(|()| File::open(&draft))?,
            false => File::create_new(&draft)?,
        };
        // On a file system without extended attributes, it stays.
        let _unmarked = fsetxattr(&file, MARK, b"", XattrFlags::empty());
        file.try_lock_shared()?;
        match renameat_with(CWD, &draft, CWD, path, RenameFlags::NOREPLACE) {
            // NFS lacks the flag.
            Err(rustix::io::Errno::INVAL) if !path.exists() => fs::rename(&draft, path)?,
            renamed => renamed?,
        }
        Ok(file)
    };
    place().inspect_err(|_| drop(remove(&draft, is_dir)))
}

fn is_marked(path: &Path) -> bool {
    getxattr(path, MARK, &mut [0_u8; 1]).is_ok()
}

/// Fails if the path has come to lead elsewhere by the time that the lock is held.
fn lock(path: &Path, how: fn(&File) -> Result<(), TryLockError>) -> io::Result<File> {
    let file = File::open(path)?;
    how(&file)?;
    let [held, present] = [file.metadata()?, fs::metadata(path)?].map(|it| (it.dev(), it.ino()));
    if held == present { Ok(file) } else { Err(ErrorKind::NotFound.into()) }
}

fn remove(path: &Path, is_dir: bool) -> io::Result<()> {
    if is_dir { fs::remove_dir(path) } else { fs::remove_file(path) }
}

/// A mount point that a pod takes as its host path is no longer ours to remove.
pub(crate) fn give_up(path: &Path) {
    let _unmarked = removexattr(path, MARK);
}

/// Removes what was made for these targets, unless it is in use or the host has put data in it.
pub(crate) fn remove_unused(targets: &[PathBuf]) {
    let real = |path: &Path| fs::canonicalize(path).ok().filter(|path| is_marked(path));
    for path in targets.iter().flat_map(|target| target.ancestors()).filter_map(real) {
        if let Ok(locked) = lock(&path, File::try_lock)
            && let Ok(entry) = locked.metadata()
            && (entry.is_dir() || entry.len() == 0)
        {
            let _not_empty = remove(&path, entry.is_dir());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs root: run scripts/test"]
    fn what_was_made_goes_with_its_last_user_unless_it_holds_data() {
        let folder = tempfile::tempdir().unwrap();
        let at = |path: &str| folder.path().join(path);
        fs::create_dir(at("own")).unwrap();
        let targets = ["own/a/file", "own/a/folder", "filled", "written", "taken"].map(at);
        let [first, second] = [(); 2].map(|()| {
            let mut held = Held::default();
            for (target, is_dir) in targets.iter().zip([false, true, true, false, true]) {
                held.take(target, is_dir).unwrap();
            }
            held
        });
        drop(first);
        remove_unused(&targets);
        assert!(at("own/a/file").is_file() && at("own/a/folder").is_dir());

        ["filled/data", "written"].into_iter().for_each(|it| fs::write(at(it), "data").unwrap());
        give_up(&at("taken"));
        drop(second);
        remove_unused(&targets);
        let left = ["own/a", "own", "filled", "written", "taken"].map(|it| at(it).exists());
        assert_eq!(left, [false, true, true, true, true]);
    }
}
