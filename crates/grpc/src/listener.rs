//! Opens the socket of a server.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use podwright_core::file::at;
use tokio::net::UnixListener;

/// Opens a socket in the place of any that is there. Its folder is made if need be, closed to
/// other users. It blocks.
///
/// # Errors
/// If the socket or its folder cannot be made.
pub fn listen(socket: &Path) -> io::Result<UnixListener> {
    if let Some(folder) = socket.parent() {
        DirBuilder::new().recursive(true).mode(0o750).create(folder).map_err(at(folder))?;
    }
    let _absent = fs::remove_file(socket);
    UnixListener::bind(socket).map_err(at(socket))
}
