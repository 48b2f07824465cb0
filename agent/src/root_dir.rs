//! Which folder holds a node's state.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result};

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
