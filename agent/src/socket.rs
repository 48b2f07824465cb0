//! The Unix socket through which `podwright pods` and `podwright logs` reach the agent.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use podwright_config::private_dir;
use tokio::net::{UnixListener, UnixStream};

const NAME: &str = "agent.sock";

pub(crate) fn create_private_dir(root_dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(private_dir(root_dir))
}

/// The caller holds the root folder's lock, so a socket that is there is a dead agent's.
pub(crate) fn listen(root_dir: &Path) -> io::Result<UnixListener> {
    create_private_dir(root_dir)?;
    let folder = File::open(private_dir(root_dir))?;
    // The folder guards the socket from its first instant, whatever the umask.
    folder.set_permissions(Permissions::from_mode(0o700))?;
    let address = address_in(&folder);
    let _absent = fs::remove_file(&address);
    let listener = UnixListener::bind(&address)?;
    fs::set_permissions(address, Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub(crate) async fn connect(root_dir: &Path) -> io::Result<UnixStream> {
    let folder = File::open(private_dir(root_dir))?;
    UnixStream::connect(address_in(&folder)).await
}

/// A socket's address has room for 107 bytes, and a root folder's path may be longer.
fn address_in(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/{NAME}", folder.as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_socket_is_private_and_takes_a_dead_ones_place_however_long_its_path() {
        let scratch = tempfile::tempdir().unwrap();
        let root_dir = scratch.path().join("long".repeat(40));
        let folder = private_dir(&root_dir);
        drop(listen(&root_dir).unwrap());
        assert_eq!(connect(&root_dir).await.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);

        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        let _listener = listen(&root_dir).unwrap();
        connect(&root_dir).await.unwrap();
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(&folder), mode(&folder.join(NAME))), (0o700, 0o600));
    }
}
