//! Interactive sessions, for a runtime that has no streaming server of its own.

use std::{io, pin::Pin};

use async_trait::async_trait;
use futures_util::{Sink, stream::BoxStream};

use crate::{RuntimeError, Streams};

/// A runtime that hands over the streams of a session, and leaves the protocols to its caller.
#[async_trait]
pub trait Sessions: Sync {
    /// Starts a process in a running container. Dropping the session kills the process.
    async fn exec_session(
        &self,
        container: &str,
        command: &[String],
        streams: Streams,
    ) -> Result<Session, RuntimeError>;

    /// Joins the first process of a running container. Dropping the session leaves it running.
    async fn attach(&self, container: &str, streams: Streams) -> Result<Session, RuntimeError>;

    /// Connects to a TCP port of a sandbox's loopback address. The socket does not block.
    async fn connect(&self, sandbox: &str, port: u16) -> Result<std::net::TcpStream, RuntimeError>;
}

/// The two directions of a session with a process. Each waits while the other end is slow.
pub struct Session {
    /// It fails once the process has ended, and may not be used after that.
    pub input: Pin<Box<dyn Sink<SessionInput, Error = io::Error> + Send>>,
    /// It ends after an `Exited` or a `Failed`. If it ends without either, the session was lost.
    pub output: BoxStream<'static, SessionOutput>,
}

/// What a client sends to a process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SessionInput {
    /// At most 64 KiB of standard input.
    Stdin(Vec<u8>),
    /// The end of standard input.
    CloseStdin,
    /// The size of the client's terminal, in characters.
    Resize {
        /// Columns.
        width: u16,
        /// Rows.
        height: u16,
    },
}

/// What a process sends to a client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SessionOutput {
    /// Standard output, or all that a terminal shows.
    Stdout(Vec<u8>),
    /// Standard error.
    Stderr(Vec<u8>),
    /// The exit code of a command. An attached session ends with 0.
    Exited(i32),
    /// Why the command could not start.
    Failed(String),
}
