//! Connections to a container, with errors in the words that the kubelet's users know.

use std::{fmt, io};

use rustix::io::Errno;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, lookup_host},
};

use crate::HandlerError;

/// The node is out of descriptors, memory or ports, which says nothing about a container.
const SHORTAGES: [Errno; 6] =
    [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::NOBUFS, Errno::NOSPC, Errno::ADDRNOTAVAIL];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Address {
    /// A name or an IP address, without brackets.
    pub(super) host: String,
    pub(super) port: u16,
}

impl Address {
    /// Of a name with several addresses, the error is that of the first.
    pub(super) async fn connect(&self) -> Result<TcpStream, HandlerError> {
        let explain = |error: io::Error| {
            let message = format!("dial tcp {self}: connect: {}", plain_words(&error));
            match Errno::from_io_error(&error) {
                Some(errno) if SHORTAGES.contains(&errno) => HandlerError::Unavailable(message),
                _ => HandlerError::Failed(message),
            }
        };
        let mut first_error = None;
        for address in lookup_host((self.host.as_str(), self.port)).await.map_err(explain)? {
            match TcpStream::connect(address).await {
                Ok(stream) => return stream.set_nodelay(true).map(|()| stream).map_err(explain),
                Err(error) => drop(first_error.get_or_insert(error)),
            }
        }
        Err(explain(first_error.unwrap_or_else(|| io::Error::other("no such host"))))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// `connection refused` for `Connection refused (os error 111)`.
pub(super) fn plain_words(error: &io::Error) -> String {
    let text = error.to_string();
    text.split_once(" (os error").map_or_else(|| text.clone(), |(words, _)| words.to_lowercase())
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}
