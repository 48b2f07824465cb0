//! Tells whether a plugin is there. One that is killed leaves its sockets behind, and tonic does not
//! say when a connection ends, so this keeps one that carries no calls.

use std::{io, path::Path, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy, sink},
    net::UnixStream,
    time::Instant,
};

/// HTTP/2's preface and an empty SETTINGS frame. A server hangs up on a client that sends none.
const GREETING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const GOAWAY: u8 = 7;
/// A server that hangs up sooner is taken to be broken.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);

pub(super) struct Connection<'a> {
    endpoint: &'a Path,
    stream: UnixStream,
    opened_at: Instant,
}

impl<'a> Connection<'a> {
    pub(super) async fn open(endpoint: &'a Path) -> io::Result<Self> {
        let mut stream = UnixStream::connect(endpoint).await?;
        stream.write_all(GREETING).await?;
        Ok(Self { endpoint, stream, opened_at: Instant::now() })
    }

    /// Returns once the plugin has gone. One that only closes idle connections has not.
    pub(super) async fn lost(mut self) {
        loop {
            let _either_way = self.await_goaway().await;
            if self.opened_at.elapsed() < SHORTEST_LIFE {
                return;
            }
            let Ok(next) = Self::open(self.endpoint).await else { return };
            self = next;
        }
    }

    /// A server that stops gracefully waits for its clients to heed this frame.
    async fn await_goaway(&mut self) -> io::Result<()> {
        let mut header = [0; 9];
        loop {
            self.stream.read_exact(&mut header).await?;
            let [high, middle, low, kind, ..] = header;
            if kind == GOAWAY {
                return Ok(());
            }
            let length = u32::from_be_bytes([0, high, middle, low]);
            copy(&mut (&mut self.stream).take(length.into()), &mut sink()).await?;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::UnixListener;

    use super::*;

    #[tokio::test]
    async fn a_goaway_is_heeded_and_ends_nothing_while_the_plugin_listens() {
        // The payload of the first frame looks like the header of a GOAWAY.
        const FRAMES: &[u8] = b"\0\0\x09\x04\0\0\0\0\0\0\0\0\x07\0\0\0\0\0";
        const GO: &[u8] = b"\0\0\0\x07\0\0\0\0\0";
        let folder = tempfile::tempdir().unwrap();
        let endpoint = folder.path().join("dra.sock");
        let listener = UnixListener::bind(&endpoint).unwrap();
        let mut connection = Connection::open(&endpoint).await.unwrap();
        connection.opened_at -= SHORTEST_LIFE;
        let server = async {
            let (mut first, _) = listener.accept().await.unwrap();
            first.write_all(&[FRAMES, GO].concat()).await.unwrap();
            let (mut second, _) = listener.accept().await.unwrap();
            drop(listener);
            second.write_all(GO).await.unwrap();
            for mut stream in [first, second] {
                let mut heard = Vec::new();
                stream.read_to_end(&mut heard).await.unwrap();
                assert_eq!(heard, GREETING);
            }
        };
        let both = async { tokio::join!(connection.lost(), server) };
        tokio::time::timeout(Duration::from_secs(60), both).await.unwrap();
    }
}
