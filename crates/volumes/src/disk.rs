//! Blocking file work: where it runs, and how its errors read.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

pub(crate) use podwright_core::file::found;
use podwright_core::{file::is_missing, sync::lock};
use tokio::{sync::Mutex as AsyncMutex, task::spawn_blocking, time::timeout};

use crate::error::Error;

/// How long a caller waits before it hears of a stall. The work itself cannot be cancelled.
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs `work` on a pod's folder, off the async threads and after all earlier work on it.
///
/// Work goes on when its caller is dropped. Taking turns keeps it from racing with the cleanup
/// that follows, and lets a dead file server hold one thread for each pod, however many retries.
pub async fn in_turn<T: Send + 'static>(
    pod_dir: PathBuf,
    work: impl FnOnce(&Path) -> T + Send + 'static,
) -> Result<T, Error> {
    let run = async {
        let turn = turn_of(&pod_dir).lock_owned().await;
        let task = spawn_blocking(move || {
            let _turn = turn;
            work(&pod_dir)
        });
        task.await.map_err(|error| Error::Panicked(error.into()))
    };
    timeout(PATIENCE, run).await.map_err(|_| Error::TimedOut)?
}

fn turn_of(pod_dir: &Path) -> Arc<AsyncMutex<()>> {
    static TURNS: Mutex<BTreeMap<PathBuf, Weak<AsyncMutex<()>>>> = Mutex::new(BTreeMap::new());
    let mut turns = lock(&TURNS);
    turns.retain(|_, turn| turn.strong_count() > 0);
    turns.get(pod_dir).and_then(Weak::upgrade).unwrap_or_else(|| {
        let turn = Arc::default();
        turns.insert(pod_dir.to_owned(), Arc::downgrade(&turn));
        turn
    })
}

pub(crate) trait At<T> {
    /// Says what was being done, and to which path.
    fn at(self, operation: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, operation: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|error| Error::Io {
            operation,
            path: path.into(),
            source: Arc::new(error.into()),
        })
    }
}

/// Creates what is missing of a path, with `mode` less the umask.
pub(crate) fn make_dirs(path: &Path, mode: u32) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(mode).create(path).at("mkdir", path)
}

pub(crate) fn set_mode(path: &Path, mode: u32) -> Result<(), Error> {
    fs::set_permissions(path, Permissions::from_mode(mode)).at("chmod", path)
}

/// The paths in a folder. One that is missing, or is no folder, has none.
pub(crate) fn children(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = match fs::read_dir(dir) {
        Err(error) if is_missing(&error) => return Ok(Vec::new()),
        entries => entries.at("open", dir)?,
    };
    entries.map(|entry| Ok(entry.at("readdir", dir)?.path())).collect()
}
