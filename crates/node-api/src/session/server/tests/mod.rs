//! A runtime in memory, and a client that compresses its headers as Go's does.

mod commands;
mod handshakes;
mod ports;

use std::{io, sync::Mutex, time::Duration};

use async_trait::async_trait;
use flate2::{Compress, Compression, FlushCompress};
use futures_util::{SinkExt, StreamExt, sink, stream};
use pod_manager::runtime::{RuntimeError, Session, SessionInput, SessionOutput};
use podwright_core::sync::lock;
use tokio::{
    io::{AsyncWriteExt, DuplexStream, duplex},
    sync::mpsc,
    task::JoinHandle,
    time::{Instant, timeout},
};
use tokio_tungstenite::{WebSocketStream, tungstenite::protocol::Role};

use super::*;
use crate::session::{
    channels::Channels,
    spdy::{self, Frame, Frames, headers},
    websocket::{self, Message},
};

const ALL: Streams = Streams { stdin: true, stdout: true, stderr: true, tty: false };
const TERMINAL: Streams = Streams { stdin: true, stdout: true, stderr: false, tty: true };
const CAPACITY: usize = 64 << 10;

struct OneSession(Mutex<Option<Session>>);

#[async_trait]
impl Sessions for OneSession {
    async fn exec_session(
        &self,
        id: &str,
        _: &[String],
        streams: Streams,
    ) -> Result<Session, RuntimeError> {
        self.attach(id, streams).await
    }

    async fn attach(&self, id: &str, _: Streams) -> Result<Session, RuntimeError> {
        let session = lock(&self.0).take().filter(|_| id == "running");
        session.ok_or_else(|| RuntimeError::Failed("no such container".into()))
    }

    async fn connect(&self, id: &str, port: u16) -> Result<std::net::TcpStream, RuntimeError> {
        if id == "gone" {
            return Err(RuntimeError::Failed("no such sandbox".into()));
        }
        let socket = tokio::net::TcpStream::connect(("127.0.0.1", port)).await;
        socket.and_then(|it| it.into_std()).map_err(|it| RuntimeError::Failed(it.to_string()))
    }
}

/// The far end of the session.
struct Process {
    input: mpsc::Receiver<SessionInput>,
    output: mpsc::Sender<SessionOutput>,
    server: JoinHandle<()>,
}

fn exec(streams: Streams) -> StreamRequest {
    StreamRequest::exec("running".into(), vec!["sh".into()], streams)
}

fn start(wanted: StreamRequest, asked: Streams, protocol: Protocol) -> (DuplexStream, Process) {
    let ((to_process, input), (output, mut from_process)) = (mpsc::channel(1), mpsc::channel(1));
    let session = Session {
        input: Box::pin(sink::unfold(to_process, |to, item| async {
            to.send(item).await.map(|()| to).map_err(|_| io::ErrorKind::BrokenPipe.into())
        })),
        output: stream::poll_fn(move |context| from_process.poll_recv(context)).boxed(),
    };
    let (client, near) = duplex(CAPACITY);
    let server = tokio::spawn(async move {
        serve(&OneSession(Mutex::new(Some(session))), &wanted, asked, protocol, near).await;
    });
    (client, Process { input, output, server })
}

async fn web(connection: DuplexStream) -> WebSocketStream<DuplexStream> {
    WebSocketStream::from_raw_socket(connection, Role::Client, None).await
}

struct Spdy {
    frames: Frames<DuplexStream>,
    zlib: Compress,
    last_stream: u32,
}

impl Spdy {
    fn new(connection: DuplexStream) -> Self {
        let mut zlib = Compress::new(Compression::best(), true);
        zlib.set_dictionary(headers::DICTIONARY).unwrap();
        Self { frames: Frames::new(connection), zlib, last_stream: u32::MAX }
    }

    async fn send(&mut self, frame: Vec<u8>) {
        self.frames.bytes.write_all(&frame).await.unwrap();
    }

    async fn next(&mut self) -> Frame {
        self.frames.next().await.unwrap()
    }

    fn opening(&mut self, headers: &[(&str, &str)]) -> Vec<u8> {
        let mut block = Vec::with_capacity(1 << 10);
        self.zlib.compress_vec(&headers::encode(headers), &mut block, FlushCompress::Sync).unwrap();
        self.last_stream = self.last_stream.wrapping_add(2);
        spdy::open_with(self.last_stream, &block)
    }

    /// The stream, unless it is refused.
    async fn open(&mut self, headers: &[(&str, &str)]) -> Option<u32> {
        let frame = self.opening(headers);
        self.send(frame).await;
        match self.next().await {
            Frame::Accepted(stream) if stream == self.last_stream => Some(stream),
            Frame::Reset(stream) if stream == self.last_stream => None,
            other => panic!("{other:?}"),
        }
    }

    /// What comes on the first of these streams until they have all ended.
    async fn rest(&mut self, streams: &[u32]) -> Vec<u8> {
        let (mut open, mut all) = (streams.to_vec(), Vec::new());
        while !open.is_empty() {
            let Frame::Data { stream, data, is_last } = self.next().await else { continue };
            assert!(open.contains(&stream) && (stream == streams[0] || data.is_empty()));
            all.extend(data);
            open.retain(|it| !(is_last && *it == stream));
        }
        all
    }

    /// Writes to a stream until the server takes no more, and tells how much that was.
    async fn fill(&mut self, stream: u32) -> usize {
        let (frame, mut sent) = (spdy::data(stream, &[7; spdy::MAX_DATA]), 0);
        while timeout(Duration::from_millis(200), self.send(frame.clone())).await.is_ok() {
            sent += spdy::MAX_DATA;
            assert!(sent < 64 << 20, "no back pressure");
        }
        sent
    }
}

fn data(stream: u32, data: &[u8]) -> Frame {
    Frame::Data { stream, data: data.into(), is_last: false }
}

#[tokio::test(start_paused = true)]
async fn garbage_ends_in_no_panic_and_no_leak() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (wanted, kinds) = match seed % 2 {
            0 => (exec(TERMINAL), ["error", "stdin", "stdout", "resize"]),
            _ => (
                StreamRequest::port_forward("gone".into(), vec![1]),
                ["error", "data", "data", "error"],
            ),
        };
        let base64 = Protocol::Channels(Channels { version: 4, is_base64: true });
        let protocol = match random.u8(..6) {
            0 => Protocol::Tunnel,
            1 => Protocol::Channels(Channels::V5),
            2 => base64,
            _ => Protocol::Spdy,
        };
        let (connection, Process { input, output, server }) = start(wanted, TERMINAL, protocol);
        drop(input);
        let mut client = Spdy::new(connection);
        let mut open =
            |kind| client.opening(&[("streamtype", kind), ("port", "1"), ("requestid", "0")]);
        let mut frames = Vec::from(kinds.map(&mut open));
        for _ in 0..12 {
            let stream = random.u32(..10);
            frames.push(match random.u8(..7) {
                0 => open(kinds[0]),
                1 => spdy::end(stream),
                2 => spdy::ping(stream),
                3 => spdy::data(stream, br#"{"Width":-1,"Height":1e9}}{"#),
                4 => vec![0x80, 3, 0, random.u8(..10), random.u8(..), 0, 0, 4, 0, 0, 0, 3],
                5 => vec![[0, 4, b'0', b'4', 255][random.usize(..5)], random.u8(..), b'=', b'}'],
                _ => spdy::data(stream, &vec![0; random.usize(..99)]),
            });
        }
        for _ in 0..random.u8(..4) {
            let frame = &mut frames[random.usize(..16)];
            let index = random.usize(..frame.len());
            frame[index] = random.u8(..);
        }
        let mut connection = client.frames.bytes;
        if protocol == Protocol::Spdy {
            let _ended = connection.write_all(&frames.concat()).await;
            let _ended = connection.shutdown().await;
        } else {
            let mut client =
                WebSocketStream::from_raw_socket(&mut connection, Role::Client, None).await;
            for frame in frames {
                let _ended = client.send(Message::binary(frame)).await;
            }
            let _ended = connection.shutdown().await;
        }
        let end = timeout(Duration::from_secs(1), server).await;
        assert!(matches!(end, Ok(Ok(()))) && output.is_closed(), "seed {seed}: {end:?}");
    }
}
