//! Which folder holds a node's state, and the lock on it.

use std::{
    env,
    fs::{DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use tracing::warn;

/// The absolute path of `--root-dir`, or its default: the kubelet's folder for root, and the state
/// folder of any other user.
pub(crate) fn resolve(flag: Option<&Path>) -> Result<PathBuf> {
    if let Some(given) = flag {
        return path::absolute(given).context("--root-dir");
    }
    if nix::unistd::geteuid().is_root() {
        return Ok("/var/lib/kubelet".into());
    }
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
    let state = state.context("this user has no home folder; set --root-dir")?;
    Ok(path::absolute(state.join("podwright"))?)
}

/// Keeps a second agent out of the root folder for as long as the file is open.
pub(crate) fn lock(root_dir: &Path) -> Result<File> {
    let path = root_dir.display();
    let created = DirBuilder::new().recursive(true).mode(0o750).create(root_dir);
    let folder = created.and_then(|()| File::open(root_dir)).map_err(|error| {
        anyhow!("cannot open the root folder {path}: {error}; run as root, or change --root-dir")
    })?;
    match folder.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            bail!("another podwright is using {path}; stop it, or change --root-dir")
        }
        Err(TryLockError::Error(error)) => warn!("cannot lock {path}: {error}"),
    }
    Ok(folder)
}
