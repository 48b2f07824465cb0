//! Which folder holds a node's state.

use std::{
    env, io,
    path::{self, Path, PathBuf},
};

/// There is no root folder.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum RootDirError {
    #[error("--root-dir")]
    Relative(#[from] io::Error),
    #[error("this user has no home folder; set --root-dir")]
    NoHome,
}

/// The absolute path of `--root-dir`, or its default: the kubelet's folder for root, and the state
/// folder of any other user.
pub fn resolve_root_dir(flag: Option<&Path>) -> Result<PathBuf, RootDirError> {
    if let Some(given) = flag {
        return Ok(path::absolute(given)?);
    }
    if nix::unistd::geteuid().is_root() {
        return Ok("/var/lib/kubelet".into());
    }
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
    let state = state.ok_or(RootDirError::NoHome)?;
    Ok(path::absolute(state.join("podwright"))?)
}

/// What is podwright's own in a root folder, which is otherwise laid out as the kubelet's.
pub fn private_dir(root_dir: &Path) -> PathBuf {
    root_dir.join("podwright")
}
