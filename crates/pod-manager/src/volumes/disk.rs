//! Blocking file work: where it runs, and how its errors read.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use tokio::{sync::Mutex as Turn, task::spawn_blocking, time::timeout};

use crate::files::is_missing;

/// How long a caller waits before it hears of a stall. The work itself cannot be cancelled.
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs `work` on a pod's folder, off the async threads and after all earlier work on it.
///
/// Work goes on when its caller is dropped. Taking turns keeps it from racing with the cleanup
/// that follows, and lets a dead file server hold one thread for each pod, however many retries.
pub(crate) async fn in_turn<T: Send + 'static>(
    pod_dir: PathBuf,
    work: impl FnOnce(&Path) -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    let run = async {
        let turn = turn_of(&pod_dir).lock_owned().await;
        let task = spawn_blocking(move || {
            let _turn = turn;
            work(&pod_dir)
        });
        task.await.map_err(|error| error.to_string())?
    };
    timeout(PATIENCE, run).await.map_err(|_| "timed out waiting for the file system")?
}

fn turn_of(pod_dir: &Path) -> Arc<Turn<()>> {
    static TURNS: Mutex<BTreeMap<PathBuf, Weak<Turn<()>>>> = Mutex::new(BTreeMap::new());
    let mut turns = TURNS.lock().unwrap_or_else(PoisonError::into_inner);
    turns.retain(|_, turn| turn.strong_count() > 0);
    turns.get(pod_dir).and_then(Weak::upgrade).unwrap_or_else(|| {
        let turn = Arc::default();
        turns.insert(pod_dir.to_owned(), Arc::downgrade(&turn));
        turn
    })
}

pub(super) trait At<T> {
    /// Words an error as the kubelet does: `mkdir /data: read-only file system`.
    fn at(self, operation: &str, path: &Path) -> Result<T, String>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, operation: &str, path: &Path) -> Result<T, String> {
        self.map_err(|error| describe(operation, path, &error.into()))
    }
}

fn describe(operation: &str, path: &Path, error: &io::Error) -> String {
    let mut cause = error.to_string();
    cause.truncate(cause.find(" (os error").unwrap_or(cause.len()));
    if let Some(initial) = cause.get_mut(..1) {
        initial.make_ascii_lowercase();
    }
    format!("{operation} {}: {cause}", path.display())
}

/// Turns "not found" into `None`. So is a name that is too long for anything to have.
pub(super) fn found<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidFilename) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// Creates what is missing of a path, with `mode` less the umask.
pub(super) fn make_dirs(path: &Path, mode: u32) -> Result<(), String> {
    DirBuilder::new().recursive(true).mode(mode).create(path).at("mkdir", path)
}

pub(super) fn set_mode(path: &Path, mode: u32) -> Result<(), String> {
    fs::set_permissions(path, Permissions::from_mode(mode)).at("chmod", path)
}

/// The paths in a folder. One that is missing, or is no folder, has none.
pub(super) fn children(dir: &Path) -> Result<Vec<PathBuf>, String> {
    let entries = match fs::read_dir(dir) {
        Err(error) if is_missing(&error) => return Ok(Vec::new()),
        entries => entries.at("open", dir)?,
    };
    entries.map(|entry| Ok(entry.at("readdir", dir)?.path())).collect()
}
