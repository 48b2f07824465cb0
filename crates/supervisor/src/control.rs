//! The socket between the agent and a supervisor.
//!
//! The agent binds it and hands it over, so it takes connections for exactly as long as the
//! supervisor lives. That, and not a PID, tells whether one does.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::{fd::AsFd, unix::net},
    path::{Path, PathBuf},
};

use podwright_core::file::{at, found};
use podwright_host::mount::fd_path;
use podwright_runtime::Streams;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

use crate::record;

const SOCKET: &str = "control";

/// One for each connection, as a line in the format of the records.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// The connection closes once the container has started.
    AwaitStart,
    /// The connection closes once the container's end is recorded.
    AwaitEnd,
    /// The same, and the stop goes on if the agent hangs up.
    Stop { grace_millis: u64 },
    /// Answered by an [`ExecResult`] and the output. Hanging up kills the command.
    Exec { command: Vec<String> },
    /// Frames follow, both ways. With no command, it attaches to the first process.
    Session {
        command: Option<Vec<String>>,
        #[serde(with = "StreamsFormat")]
        streams: Streams,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Streams")]
struct StreamsFormat {
    stdin: bool,
    stdout: bool,
    stderr: bool,
    tty: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ExecResult {
    Exited(i32),
    Failed(String),
}

/// A socket's path has at most 107 bytes, so it is named through an open folder.
fn address(folder: &Path) -> io::Result<(File, PathBuf)> {
    let folder = File::open(folder)?;
    let path = fd_path(folder.as_fd()).join(SOCKET);
    Ok((folder, path))
}

pub(crate) fn listen(folder: &Path) -> io::Result<net::UnixListener> {
    let (_folder, path) = address(folder).map_err(at(folder))?;
    found(fs::remove_file(&path)).map_err(at(&folder.join(SOCKET)))?;
    net::UnixListener::bind(path).map_err(at(&folder.join(SOCKET)))
}

pub(crate) fn is_supervised(folder: &Path) -> io::Result<bool> {
    match address(folder).and_then(|(_folder, path)| net::UnixStream::connect(path)) {
        Ok(_) => Ok(true),
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
        {
            Ok(false)
        }
        Err(error) => Err(at(&folder.join(SOCKET))(error)),
    }
}

pub(crate) async fn send(folder: &Path, request: &Request) -> io::Result<UnixStream> {
    let mut stream = {
        let (_folder, path) = address(folder)?;
        UnixStream::connect(path).await?
    };
    stream.write_all(&record::encode(request)?).await?;
    Ok(stream)
}

/// All that the supervisor answers, up to the end of the connection.
pub(crate) async fn ask(folder: &Path, request: &Request) -> io::Result<Vec<u8>> {
    let mut answer = Vec::new();
    send(folder, request).await?.read_to_end(&mut answer).await?;
    Ok(answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_supervisor_is_spoken_to_in_its_own_words() {
        for (request, data) in [
            (Request::AwaitStart, r#""await_start""#),
            (Request::AwaitEnd, r#""await_end""#),
            (Request::Stop { grace_millis: 5 }, r#"{"stop":{"grace_millis":5}}"#),
            (Request::Exec { command: vec!["a".into()] }, r#"{"exec":{"command":["a"]}}"#),
        ] {
            let line = format!("{{\"version\":1,\"data\":{data}}}\n");
            assert_eq!(record::encode(&request).unwrap(), line.as_bytes());
        }
    }
}
