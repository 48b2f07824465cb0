//! A client's connection as numbered streams, whichever protocol carries them.

use std::{convert::Infallible, future::pending, mem, sync::Arc, time::Duration};

use futures_util::{
    FutureExt, SinkExt, StreamExt,
    future::{BoxFuture, ready},
    stream::BoxStream,
};
use hyper::body::Bytes;
use tokio::{
    io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    sync::{Notify, mpsc},
    time::timeout,
};
use tokio_util::io::StreamReader;

use super::handshake::Protocol;
use crate::session::{
    channels::{Channels, Input},
    spdy::{self, Frame, Frames, headers::Headers},
    websocket::{self, Message},
};

/// For a client to open all the streams that belong together. As in the kubelet.
pub(super) const OPENING_TIME: Duration = Duration::from_secs(30);
/// With no traffic either way. As in the kubelet.
pub(super) const IDLE_TIME: Duration = Duration::from_secs(4 * 3600);
pub(super) const PROBE_PERIOD: Duration = Duration::from_secs(5);

pub(super) enum Event {
    /// Only in SPDY. It needs an [`answer`](Client::answer).
    Open(u32, Headers),
    /// At most [`spdy::MAX_DATA`] bytes, and at least one.
    Data(u32, Vec<u8>),
    End(u32),
    Reset(u32),
}

enum Source {
    Frames(Frames<Box<dyn AsyncRead + Send + Unpin>>),
    Messages(BoxStream<'static, Message>, Channels),
}

pub(super) struct Client {
    pub(super) writer: Writer,
    /// Whether it has closed its WebSocket in good order.
    pub(super) has_closed: bool,
    source: Source,
    /// What has been read and not yet handed on: a stream's data, and whether its end follows.
    unread: (u32, Bytes, bool),
    last_opened: u32,
    last_accepted: u32,
}

/// Each write waits while the client is slow. Once it has gone, they do nothing.
#[derive(Clone)]
pub(super) struct Writer {
    /// `None` for SPDY.
    pub(super) channels: Option<Channels>,
    is_websocket: bool,
    outbox: mpsc::Sender<Message>,
    traffic: Arc<Notify>,
}

/// The future does the writing, and must be polled for as long as the client is in use.
pub(super) async fn open(
    connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    protocol: Protocol,
) -> (Client, impl Future<Output = Infallible>) {
    let (outbox, mut queue) = mpsc::channel::<Message>(2);
    let channels = if let Protocol::Channels(it) = protocol { Some(it) } else { None };
    let is_websocket = protocol != Protocol::Spdy;
    let (source, write): (_, BoxFuture<()>) = if is_websocket {
        let (mut to, from) = websocket::open(connection).await.split();
        let messages = from.filter_map(|it| ready(it.ok()));
        let bytes =
            |it| io::Result::Ok(if let Message::Binary(it) = it { it } else { Bytes::new() });
        let source = match channels {
            Some(channels) => Source::Messages(messages.boxed(), channels),
            None => Source::Frames(Frames::new(Box::new(StreamReader::new(messages.map(bytes))))),
        };
        let write = async move {
            while let Some(message) = queue.recv().await
                && to.send(message).await.is_ok()
            {}
        };
        (source, write.boxed())
    } else {
        let (from, mut to) = io::split(connection);
        let write = async move {
            while let Some(message) = queue.recv().await
                && to.write_all(&message.into_data()).await.is_ok()
                && to.flush().await.is_ok()
            {}
        };
        (Source::Frames(Frames::new(Box::new(BufReader::new(from)))), write.boxed())
    };
    let traffic = Arc::new(Notify::new());
    let writer = Writer { channels, is_websocket, outbox, traffic: traffic.clone() };
    let writing = async move {
        let idle = async { while timeout(IDLE_TIME, traffic.notified()).await.is_ok() {} };
        // Either drops the queue, which tells the others that the client has gone.
        tokio::select! {
            () = write => {}
            () = idle => {}
        }
        pending().await
    };
    let unread = Default::default();
    let client =
        Client { writer, has_closed: false, source, unread, last_opened: 0, last_accepted: 0 };
    (client, writing)
}

impl Client {
    /// `None` if the client has gone, is idle or breaks the protocol. After a call that was
    /// cancelled, only [`finish`](Self::finish) may follow.
    pub(super) async fn next(&mut self) -> Option<Event> {
        let outbox = self.writer.outbox.clone();
        tokio::select! {
            biased;
            event = self.read() => event,
            () = outbox.closed() => None,
        }
    }

    async fn read(&mut self) -> Option<Event> {
        loop {
            self.writer.traffic.notify_one();
            let (stream, data, is_last) = &mut self.unread;
            if !data.is_empty() {
                let piece = data.split_to(data.len().min(spdy::MAX_DATA));
                return Some(Event::Data(*stream, piece.into()));
            }
            if mem::take(is_last) {
                return Some(Event::End(*stream));
            }
            match &mut self.source {
                Source::Messages(messages, channels) => {
                    let message = messages.next().await?;
                    self.has_closed |= message.is_close();
                    self.unread = match channels.decode(message) {
                        Some(Input::Data(channel, data)) => (channel.into(), data, false),
                        Some(Input::End(channel)) => return Some(Event::End(channel.into())),
                        None => continue,
                    };
                }
                Source::Frames(frames) => match frames.next().await.ok()? {
                    Frame::Data { stream, data, is_last } => {
                        self.unread = (stream, data.into(), is_last);
                    }
                    Frame::Open { stream, headers, is_last } => {
                        let is_new = stream > mem::replace(&mut self.last_opened, stream);
                        self.unread = (stream, Bytes::new(), is_last);
                        return is_new.then_some(Event::Open(stream, headers));
                    }
                    Frame::Reset(stream) => return Some(Event::Reset(stream)),
                    Frame::Ping(id) if id % 2 == 1 => self.writer.frame(spdy::ping(id)).await,
                    Frame::GoAway => return None,
                    _ => {}
                },
            }
        }
    }

    pub(super) async fn answer(&mut self, stream: u32, accepts: bool) {
        let frame = match accepts {
            true => spdy::accept(stream, mem::replace(&mut self.last_accepted, stream) == 0),
            false => spdy::refuse(stream),
        };
        self.writer.frame(frame).await;
    }

    /// Says goodbye after `last`, and discards what the client sends until it hangs up. If the node
    /// closed first, a late ping would reset the connection under output that is still on its way.
    pub(super) async fn finish(self, last: impl Future<Output = ()>) {
        let Self { writer, source, last_accepted, .. } = self;
        let goodbye = async {
            last.await;
            if writer.channels.is_none() {
                writer.frame(spdy::go_away(last_accepted)).await;
            }
            if writer.is_websocket {
                writer.send(websocket::CLOSE).await;
            }
            writer.outbox.closed().await;
        };
        let discard = async {
            match source {
                Source::Messages(mut messages, _) => while messages.next().await.is_some() {},
                Source::Frames(Frames { mut bytes, .. }) => {
                    let mut buffer = vec![0; spdy::MAX_DATA];
                    while bytes.read(&mut buffer).await.is_ok_and(|length| length > 0) {}
                }
            }
        };
        tokio::select! {
            () = goodbye => {}
            () = discard => {}
        }
    }
}

impl Writer {
    pub(super) async fn data(&self, stream: u32, data: &[u8]) {
        for piece in data.chunks(spdy::MAX_DATA) {
            self.piece(stream, piece).await;
        }
    }

    /// One frame or message, even if it is empty.
    pub(super) async fn piece(&self, stream: u32, data: &[u8]) {
        match self.channels {
            Some(channels) => self.send(channels.encode(stream as u8, data)).await,
            None => self.frame(spdy::data(stream, data)).await,
        }
    }

    /// A channel ends only with its WebSocket.
    pub(super) async fn end(&self, stream: u32) {
        if self.channels.is_none() {
            self.frame(spdy::end(stream)).await;
        }
    }

    pub(super) async fn frame(&self, frame: Vec<u8>) {
        self.send(Message::binary(frame)).await;
    }

    async fn send(&self, message: Message) {
        let _gone = self.outbox.send(message).await;
        self.traffic.notify_one();
    }

    /// Waits for something while the client is not read, unless it goes away. Its hang-up is behind
    /// its data then, so only a write can find it. That must need no answer: Go's client would stop
    /// reading until it could send one.
    pub(super) async fn unless_gone<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let probe = async {
            while timeout(PROBE_PERIOD, self.outbox.closed()).await.is_err() {
                let _writing_anyway = self.outbox.try_send(match self.is_websocket {
                    true => Message::Pong(Bytes::new()),
                    false => Message::binary(spdy::no_settings()),
                });
            }
        };
        tokio::select! {
            biased;
            done = work => Some(done),
            () = probe => None,
        }
    }
}
