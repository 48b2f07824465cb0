//! Opens the socket of a server, and takes its connections.

use std::{
    convert::Infallible,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::Path,
    time::Duration,
};

use futures_util::future::BoxFuture;
use podwright_core::file::at;
use tokio::{
    net::{UnixListener, UnixStream},
    task::JoinSet,
    time::sleep,
};

const MAX_CONNECTIONS: usize = 256;
/// After a failed `accept`, as when file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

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

/// Gives each connection a task, whatever its protocol. With 256 open, one more is closed at once.
/// Dropping the future closes them all.
pub async fn accept(
    listener: UnixListener,
    converse: &(dyn Fn(UnixStream) -> BoxFuture<'static, ()> + Sync),
) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            biased;
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, _)) if connections.len() < MAX_CONNECTIONS => {
                connections.spawn(converse(stream));
            }
            Ok(_) => tracing::debug!("a socket has too many connections to take another"),
            Err(error) => {
                tracing::debug!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
