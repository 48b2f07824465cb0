//! Carries a session between a client's connection and the runtime's.

#[cfg(test)]
mod tests;

use std::{pin::pin, time::Duration};

use futures_util::{
    Sink, SinkExt, Stream, StreamExt,
    future::{Either, select},
};
use pod_manager::runtime::{StreamRequest, Streams};
use tokio::{
    io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    time::timeout,
};

use super::{
    channels::{Channels, Input},
    remote_command::{self, Channel},
    spdy::{self, Frame, Frames},
    websocket::{self, Message},
};

/// How long one direction may go on after the other has ended.
const LINGER: Duration = Duration::from_secs(30);
const OPENING_TIME: Duration = Duration::from_secs(30);

/// From a WebSocket protocol of Kubernetes 1.30 and later, to the SPDY that runtimes speak.
#[derive(Clone, Copy)]
pub(super) enum Bridge {
    Translation(Streams),
    /// The messages hold SPDY as it is.
    Tunnel,
}

impl Bridge {
    pub(super) fn of(session: &StreamRequest) -> Self {
        match session {
            StreamRequest::Exec { streams, .. } | StreamRequest::Attach { streams, .. } => {
                Self::Translation(*streams)
            }
            _ => Self::Tunnel,
        }
    }

    /// What the client speaks, and what the runtime.
    pub(super) fn protocols(self) -> (&'static str, &'static str) {
        match self {
            Self::Translation(_) => (remote_command::V5, remote_command::V4),
            Self::Tunnel => (websocket::TUNNEL, spdy::PORT_FORWARD),
        }
    }

    pub(super) async fn run(
        self,
        client: impl AsyncRead + AsyncWrite + Unpin,
        runtime: impl AsyncRead + AsyncWrite,
    ) {
        let (mut to_client, from_client) = websocket::open(client).await.split();
        let (from_runtime, mut to_runtime) = io::split(runtime);
        let mut from_runtime = Frames::new(BufReader::new(from_runtime));
        let streams = match self {
            Self::Translation(streams) => Some(SpdyStreams::new(streams)),
            Self::Tunnel => None,
        };
        if let Some(streams) = &streams {
            let opening = streams.open(&mut from_runtime, &mut to_runtime);
            if !matches!(timeout(OPENING_TIME, opening).await, Ok(Ok(()))) {
                let why = "the container runtime did not accept the session's streams";
                for message in [failure(why), websocket::CLOSE] {
                    let _gone = timeout(LINGER, to_client.send(message)).await;
                }
                return;
            }
        }
        let output = async {
            let _gone = match &streams {
                Some(streams) => streams.send_output(from_runtime, &mut to_client).await,
                None => send_bytes(from_runtime.bytes, &mut to_client).await,
            };
            let _gone = timeout(LINGER, to_client.send(websocket::CLOSE)).await;
        };
        both_ways(send_input(from_client, to_runtime, streams.as_ref()), output).await;
    }
}

/// The SPDY stream that carries each channel of a command.
struct SpdyStreams(Vec<(u32, Channel)>);

impl SpdyStreams {
    fn new(streams: Streams) -> Self {
        Self(spdy::stream_ids().zip(Channel::all(streams)).collect())
    }

    /// The runtime starts the command once it has accepted them all.
    async fn open(
        &self,
        from_runtime: &mut Frames<impl AsyncRead + Unpin>,
        to_runtime: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        let open = |(id, it): &(u32, Channel)| spdy::open(*id, spdy::STREAM_TYPE, it.name());
        to_runtime.write_all(&Vec::from_iter(self.0.iter().flat_map(open))).await?;
        let mut pending = self.0.len();
        while pending > 0 {
            match from_runtime.next().await? {
                Frame::Accepted(_) => pending -= 1,
                Frame::Other | Frame::Ping(_) => {}
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
        Ok(())
    }

    /// The frames for a client's message. What is for no channel of the session is dropped.
    fn encode(&self, message: Message) -> Option<Vec<u8>> {
        let inputs = || self.0.iter().filter(|it| matches!(it.1, Channel::Stdin | Channel::Resize));
        let id = |channel| inputs().find(|it| it.1 as u8 == channel).map(|it| it.0);
        Some(match Channels::V5.decode(message)? {
            Input::End(channel) => spdy::end(id(channel)?),
            Input::Data(channel, data) => {
                let id = id(channel)?;
                Vec::from_iter(data.chunks(spdy::MAX_DATA).map(|it| spdy::data(id, it))).concat()
            }
        })
    }

    async fn send_output<E>(
        &self,
        mut from: Frames<impl AsyncRead + Unpin>,
        to: &mut (impl Sink<Message, Error = E> + Unpin),
    ) -> Result<(), E> {
        to.send(Channels::V5.encode(self.0[0].1 as u8, &[])).await?;
        let mut has_status = false;
        while let Ok(frame) = from.next().await {
            if let Frame::Data { stream, data, .. } = frame
                && let Some((_, channel)) = self.0.iter().find(|it| it.0 == stream)
                && !data.is_empty()
            {
                has_status |= *channel == Channel::Status;
                to.send(Channels::V5.encode(*channel as u8, &data)).await?;
            }
        }
        if has_status { Ok(()) } else { to.send(failure(remote_command::NO_STATUS)).await }
    }
}

fn failure(why: &str) -> Message {
    Channels::V5.encode(Channel::Status as u8, remote_command::failure(why).to_string().as_bytes())
}

async fn send_bytes<E>(
    mut from: impl AsyncRead + Unpin,
    to: &mut (impl Sink<Message, Error = E> + Unpin),
) -> Result<(), E> {
    let mut buffer = Vec::with_capacity(16 << 10);
    while from.read_buf(&mut buffer).await.is_ok_and(|length| length > 0) {
        to.send(Message::binary(buffer.clone())).await?;
        buffer.clear();
    }
    Ok(())
}

/// Reads to the client's end even if the runtime has gone, so that its pings are answered while it
/// takes the rest of the output.
async fn send_input<E>(
    mut from: impl Stream<Item = Result<Message, E>> + Unpin,
    mut to: impl AsyncWrite + Unpin,
    streams: Option<&SpdyStreams>,
) {
    while let Some(Ok(message)) = from.next().await {
        let bytes = match (message, streams) {
            (Message::Close(_), _) => break,
            (Message::Binary(bytes), None) => bytes,
            // Or else the runtime would end the session for being idle.
            (Message::Ping(_), Some(_)) => spdy::ping(1).into(),
            (message, Some(streams)) => streams.encode(message).unwrap_or_default().into(),
            _ => continue,
        };
        let _gone = to.write_all(&bytes).await;
    }
    let _closed = timeout(LINGER, to.shutdown()).await;
}

/// Copies both ways, however long both are quiet, until one side ends.
pub(crate) async fn relay(
    client: impl AsyncRead + AsyncWrite,
    runtime: impl AsyncRead + AsyncWrite,
) {
    let (from_client, to_client) = io::split(client);
    let (from_runtime, to_runtime) = io::split(runtime);
    both_ways(pump(from_client, to_runtime), pump(from_runtime, to_client)).await;
}

async fn both_ways(input: impl Future<Output = ()>, output: impl Future<Output = ()>) {
    // Closing at once could reset the connection under the last bytes, which hold the exit code.
    let _cut_off = match select(pin!(input), pin!(output)).await {
        Either::Left(((), output)) => timeout(LINGER, output).await,
        Either::Right(((), input)) => timeout(LINGER, input).await,
    };
}

/// Either side may break off, and the other then sees an ordinary end.
async fn pump(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let _broken = io::copy(&mut from, &mut to).await;
    let _closed = timeout(LINGER, to.shutdown()).await;
}
