//! The Unix sockets that the agent serves, and through which its commands reach it.

use std::{
    ffi::OsStr,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind},
    os::{
        fd::AsFd,
        unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use nix::sys::stat::{Mode, fchmod};
use podwright_config::private_dir;
use podwright_host::mount::fd_path;
use tokio::net::{UnixListener, UnixSocket, UnixStream};

const NAME: &str = "agent.sock";
pub(crate) const OWNER_ONLY: u32 = 0o600;

pub(crate) fn create_private_dir(root_dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(private_dir(root_dir))
}

/// The socket of `podwright pods` and `logs`.
pub(crate) fn agents(root_dir: &Path) -> PathBuf {
    private_dir(root_dir).join(NAME)
}

/// The caller holds the root folder's lock, so a socket that is there is a dead agent's.
pub(crate) fn listen(root_dir: &Path) -> io::Result<UnixListener> {
    create_private_dir(root_dir)?;
    fs::set_permissions(private_dir(root_dir), Permissions::from_mode(0o700))?;
    replace(&agents(root_dir), OWNER_ONLY)
}

/// Opens a socket, in the place of none but a dead one. One that is served is `AddrInUse`.
pub(crate) async fn claim(path: &Path, mode: u32) -> io::Result<UnixListener> {
    DirBuilder::new().recursive(true).mode(0o755).create(split(path)?.0)?;
    if let Ok(there) = fs::symlink_metadata(path) {
        if !there.file_type().is_socket() {
            return Err(io::Error::new(ErrorKind::AlreadyExists, "what is there is no socket"));
        }
        match connect(path).await {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {}
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => return Err(io::Error::new(ErrorKind::AddrInUse, "another program serves it")),
        }
    }
    replace(path, mode)
}

fn replace(path: &Path, mode: u32) -> io::Result<UnixListener> {
    let ((_folder, address), socket) = (short_address(path)?, UnixSocket::new_stream()?);
    // Linux gives the file this mode from its first instant, whatever the umask.
    fchmod(&socket, Mode::from_bits_truncate(OWNER_ONLY))?;
    let _absent = fs::remove_file(&address);
    socket.bind(&address)?;
    fs::set_permissions(address, Permissions::from_mode(mode))?;
    socket.listen(1024)
}

pub(crate) async fn connect(path: &Path) -> io::Result<UnixStream> {
    let (_folder, address) = short_address(path)?;
    UnixStream::connect(address).await
}

/// A socket's address has room for 107 bytes, and a path may be longer. This one is good for as
/// long as the folder is open.
fn short_address(path: &Path) -> io::Result<(File, PathBuf)> {
    let (folder, name) = split(path)?;
    let folder = File::open(folder)?;
    let address = fd_path(folder.as_fd()).join(name);
    Ok((folder, address))
}

fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
    Ok((folder, path.file_name().ok_or(ErrorKind::InvalidFilename)?))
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
        assert_eq!(
            connect(&agents(&root_dir)).await.unwrap_err().kind(),
            ErrorKind::ConnectionRefused
        );

        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        let _listener = listen(&root_dir).unwrap();
        connect(&agents(&root_dir)).await.unwrap();
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(&folder), mode(&folder.join(NAME))), (0o700, 0o600));
    }

    #[tokio::test]
    async fn only_a_dead_socket_is_replaced() {
        let scratch = tempfile::tempdir().unwrap();
        let (path, file) = (scratch.path().join("new/pods.sock"), scratch.path().join("notes"));
        let first = claim(&path, OWNER_ONLY).await.unwrap();
        assert_eq!(claim(&path, OWNER_ONLY).await.unwrap_err().kind(), ErrorKind::AddrInUse);
        connect(&path).await.unwrap();
        drop(first);
        claim(&path, 0o660).await.unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o660);

        fs::write(&file, "kept").unwrap();
        assert_eq!(claim(&file, OWNER_ONLY).await.unwrap_err().kind(), ErrorKind::AlreadyExists);
        assert_eq!(fs::read_to_string(file).unwrap(), "kept");
    }
}
